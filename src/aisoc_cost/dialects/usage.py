"""What reading any usage block takes: its counts, its tier, and the checks that they add up."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from aisoc_cost.cost.evidence import MAX_TOKENS
from aisoc_cost.cost.labels import is_text
from aisoc_cost.cost.usage import KINDS, PART_OF, Usage

Json = dict[str, Any]
# Maps each key of a usage block to the kind that its count is billed as, or to a table for the object under that key.
# None marks a count that is free, or that the API's own code reads.
Known = Mapping[str, "str | Known | None"]

MAX_KINDS = 20
# What a stated total has beyond its parts, where nothing explains that.
UNLISTED = "unlisted_tokens"

_STANDARD_TIERS = frozenset(
    {"", "default", "standard", "standard_only", "auto", "on_demand", "global", "not_available", "unspecified"}
)
_REGIONAL_HOST = re.compile(r"(^|//)[\w-]+\.api\.openai\.com(?![\w.-])")
# From Claude 4.5, Vertex charges more at any location but `global`.
_NEWER_CLAUDE = re.compile(r"claude-(?!3|\w+-4(-1)?(@|-20|$))")
_VERTEX_REGION = re.compile(r"-aiplatform\.googleapis\.com|aiplatform\.\w+\.rep\.|/locations/(?!global/)")
_MONEY_OR_TIME = re.compile(r"^_|_duration$|(^|_)(costs?|price|time|timings?|ms|latency|per_second)(_|$)")
_DEEPEST_COUNT, _LARGEST_COUNT = 4, 2 * MAX_TOKENS
_NOTHING: Json = {}


def name(value: Any) -> str | None:
    """A name from another program, if it is one that the ledger can hold."""
    return value if is_text(value) else None


def kind_name(text: object) -> str:
    """Another program's name for something billed, in the form that an operator can set a rate for."""
    return re.sub(r"^[^a-z]*", "", re.sub(r"[^a-z0-9]", "_", str(text)[:60].lower())) or "unknown"


def part(block: Json, key: str) -> Json:
    value = block.get(key)
    return value if isinstance(value, dict) else _NOTHING


def objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def service_tier(*names: object) -> str | None:
    """None for the standard tier. Two surcharges at once make a name that no price list has."""
    if not any(names):
        return None
    special = [tier for value in names if value and (tier := (name(value) or "").lower()) not in _STANDARD_TIERS]
    return "+".join(dict.fromkeys(special)) or None


def region(url: object, model: object = None) -> str | None:
    """A tier for a host that charges more than the list, which has only the global rate."""
    return "regional" if isinstance(url, str) and _is_regional(url[:500], str(model)[:500]) else None


@lru_cache(maxsize=256)
def _is_regional(url: str, model: str) -> bool:
    return bool(_REGIONAL_HOST.search(url) or (_NEWER_CLAUDE.search(model) and _VERTEX_REGION.search(url)))


def count(block: Json, key: str) -> int:
    """Zero if it is absent. Raises ValueError if it cannot be true."""
    value = block.get(key)
    if value is None:
        return 0
    if (type(value) is int or (type(value) is float and value.is_integer())) and 0 <= value <= _LARGEST_COUNT:
        return int(value)
    raise ValueError(key)


def read_by_name(keys: str) -> dict[str, None]:
    return dict.fromkeys(keys.split())


def kinds(block: Json, known: Known, within: str = "", depth: int = 0) -> dict[str, int]:
    """The counts that have a rate of their own, and those that we do not know, since unknown usage is not free."""
    found: dict[str, int] = {}
    for key, value in block.items():
        if not value or (kind := known.get(key, "")) is None or (not kind and _MONEY_OR_TIME.search(key)):
            continue
        if type(value) is int or type(value) is float:
            if not kind or not isinstance(kind, str):
                kind = kind_name(within + key)
                # Under the name of a kind that we know, it would get that kind's rate.
                kind = f"other_{kind}" if kind in KINDS else kind
            found[kind] = math.ceil(value) if 0 < value < 1_000_000 else count(block, key)
        elif isinstance(kind, dict) and isinstance(value, dict):
            if any(value.values()):
                found |= kinds(value, kind, within, depth)
        elif depth < _DEEPEST_COUNT:
            for inner in objects(value if isinstance(value, list) else [value]):
                found |= kinds(inner, _NOTHING, f"{within}{key}_", depth + 1)
    return found


def checked(usage: Usage) -> Usage | None:
    """None if it counts nothing. Raises ValueError if its counts cannot be true."""
    if not usage.tokens and not usage.other:
        return None
    if usage.input > MAX_TOKENS or (usage.output or 0) > MAX_TOKENS or len(usage.other) > MAX_KINDS:
        raise ValueError("too many")
    if (excess := usage.cache_read + usage.cache_write - usage.input) > 0:
        # Nothing says which of the counts was billed.
        usage.cache_read = min(usage.cache_read, usage.input)
        usage.cache_write = usage.input - usage.cache_read
        usage.other["excess_cached_tokens"] = excess
    if usage.other:
        parts: Counter[str] = Counter()
        for kind in usage.other.keys() & PART_OF.keys():
            parts[PART_OF[kind]] += usage.other[kind]
        if any(total > (getattr(usage, whole) or 0) for whole, total in parts.items()):
            raise ValueError("parts exceed their whole")
    return usage


def in_steps(steps: list[Usage]) -> Usage:
    """A call whose steps are each billed by themselves."""
    return Usage(
        sum(step.input for step in steps),
        sum(step.output or 0 for step in steps),
        sum(step.cache_read for step in steps),
        sum(step.cache_write for step in steps),
        dict(sum((Counter(step.other) for step in steps), Counter())),
        steps=tuple(steps),
    )
