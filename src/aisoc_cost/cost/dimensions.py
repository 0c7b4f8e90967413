"""The dimensions that calls are filtered and grouped by."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, get_args

from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.cost.labels import is_tag_name, is_text
from aisoc_cost.cost.states import Reason, Rule, State
from aisoc_cost.errors import UserError

TAG = "tag:"
# `reason` is why a call is not measured, and `basis` is that or the rule that gave it an amount.
LABELS = ("key", "user", "provider", "model", "resolved_model", "step", "case_id", "run_id")
# A call at the standard tier has no `service_tier`. `error` is the status and the code of a call that failed.
HOW = ("api", "service_tier", "error")
OF_A_CALL = (*LABELS, "state", "source", "reason", "basis", *HOW)
CALENDAR = ("day", "month")
OF_TIME = (*CALENDAR, "hour")
# The values of `hour`, which is the hour of the day.
HOURS = [f"{hour:02}" for hour in range(24)]
DIMENSIONS = (*OF_A_CALL, *OF_TIME, "tenant")
MAX_GROUP_BY = 4
MAX_FILTER_VALUES = 100

SourceName = Literal["trace", "import", "batch", "reply", "callback"]
# For each dimension, the values of which a call must have one. None matches a call without that label.
Filters = Mapping[str, Collection[str | None]]

_CHOICES: dict[str, Collection[str]] = {
    "state": list(State),
    "source": get_args(SourceName),
    "reason": list(Reason),
    "basis": [*Rule, *Reason],
    "hour": HOURS,
}


def check_dimension(name: str, known: Sequence[str] = DIMENSIONS) -> str:
    tag = name.removeprefix(TAG)
    if name in known or (name.startswith(TAG) and is_tag_name(tag)):
        return name
    raise UserError(f"{name[:60]!r} is not a dimension. Use one of {', '.join(known)} or tag:NAME.")


def parse_group_by(names: Iterable[str]) -> tuple[str, ...]:
    """Each item is a dimension, or several with commas between them."""
    found = tuple(dict.fromkeys(check_dimension(name.strip()) for item in names for name in item.split(",")))
    if len(found) > MAX_GROUP_BY:
        raise UserError(f"Group by at most {MAX_GROUP_BY} dimensions, not {len(found)}.")
    return found


def parse_filters(given: Mapping[str, Iterable[str] | None]) -> Filters:
    """Values by dimension. Those under `tag` are written `name=value`, and `without` names the labels to lack."""
    values = dict(given)
    tags, without = values.pop("tag", None), values.pop("without", None)
    pairs: list[tuple[str, str | None]] = [(name, value) for name, some in values.items() for value in some or ()]
    for tag in tags or ():
        name, equals, text = tag.partition("=")
        if not equals:
            raise UserError(f"{tag[:60]!r} is not a tag. Write it as name=value, such as env=prod.")
        pairs.append((TAG + name, text))
    pairs += [(name, None) for name in without or ()]
    if len(pairs) > MAX_FILTER_VALUES:
        raise UserError(f"Filter by at most {MAX_FILTER_VALUES} values, not {len(pairs)}.")
    filters: dict[str, tuple[str | None, ...]] = {}
    for name, value in pairs:
        check_dimension(name, (*OF_A_CALL, "hour"))
        if value is not None and not is_text(value):
            raise UserError(f"{name}: a value has 1 to {MAX_ID_LENGTH} characters. For calls with none, use `without`.")
        if value is not None and value not in _CHOICES.get(name, [value]):
            raise UserError(f"{name}: {value[:60]!r} is not one of {', '.join(_CHOICES[name])}.")
        filters[name] = (*filters.get(name, ()), value)
    return filters


def dimension_name(dimension: str) -> str:
    """As a sentence has it, such as `resolved model` or `tag env`."""
    if dimension.startswith(TAG):
        return f"tag {dimension.removeprefix(TAG)}"
    return "API" if dimension == "api" else dimension.removesuffix("_id").replace("_", " ")


def dimension_title(dimension: str) -> str:
    name = dimension_name(dimension)
    return name[:1].upper() + name[1:]
