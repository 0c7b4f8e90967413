"""Filters as people type them: known values to suggest, and corrections for stray spaces and letter case."""

from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches

from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.cost.dimensions import LABELS, TAG, Filters, dimension_name
from aisoc_cost.cost.period import Period
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read import calls
from aisoc_cost.ledger.read.counts import has_calls
from aisoc_cost.ledger.read.query import Query, by_value, first_values
from aisoc_cost.ledger.read.tags import tag_names
from aisoc_cost.ledger.tenants import EVERY_TENANT
from aisoc_cost.reports import runs
from aisoc_cost.reports.breakdown import MAX_LIMIT, read_key_names

SUGGESTED_VALUES, SUGGESTED_TAGS, SUGGESTED_RUNS, SUGGESTED_DAYS = 50, 8, 20, 31
LATEST_CALLS = 300


def corrected(who: Principal, period: Period | None, typed: Filters) -> Filters:
    """A value that any call has had is never corrected."""
    everything, found = who.query(period), dict[str, list[str | None]]()
    with who.read_own() as db:
        for dimension, values in typed.items():
            if dimension.startswith(TAG):
                dimension = TAG + _spellings(dimension.removeprefix(TAG), tag_names(db, everything))[0]
            for value in values:
                is_label = dimension in LABELS or dimension.startswith(TAG)
                found.setdefault(dimension, []).extend(
                    _corrected(db, who, everything, dimension, value) if value and is_label else [value]
                )
    return {name: tuple(dict.fromkeys(values)) for name, values in found.items() if values}


def _corrected(db: Connection, who: Principal, everything: Query, dimension: str, typed: str) -> list[str]:
    if dimension == "key":
        names = read_key_names(db, who)
        wanted = _spellings(typed, names.values())
        if named := [key_id for key_id, name in names.items() if name in wanted]:
            return named
    plain = typed.strip()
    try:
        known = by_value(db, everything.where(dimension, [typed, plain, plain.lower(), plain.upper()]), dimension)
        if typed in known or has_calls(db, who.query().where(dimension, [typed])):
            return [typed]
    except UserError:  # Days that were pruned under schema 0001 have no steps.
        return [typed]
    # Runs and cases are too many to look through.
    others = [] if dimension in ("run_id", "case_id") else first_values(db, everything, dimension, MAX_LIMIT)
    return _spellings(typed, [*filter(None, known), *others]) if plain else []


def _spellings(typed: str, known: Iterable[str]) -> list[str]:
    alike = [one for one in known if one.strip().casefold() == typed.strip().casefold()]
    return [typed] if typed in alike else alike or [typed.strip() or typed]


def unmatched(who: Principal, dimension: str, value: str) -> str | None:
    """A warning if no call has ever had this label, with the recent one that is most like it."""
    with who.read_own() as db:
        if has_calls(db, who.query().where(dimension, [value])):
            return None
        recent = first_values(db, who.query(Period.last_days(SUGGESTED_DAYS)), dimension, MAX_LIMIT)
    known = {one.casefold(): one for one in recent}
    guess = "".join(f" Did you mean {known[one]}?" for one in get_close_matches(value.casefold(), known, 1))
    return f"No call so far has the {dimension_name(dimension)} {value}.{guess}"


def suggestions(who: Principal, period: Period) -> dict[str, list[str]]:
    """For each of the form's fields, the values of the period's last month. Runs and cases are the newest."""
    if who.only_user:
        return _of_latest_calls(who, period)
    recent = replace(period, first=max(period.first, period.last - timedelta(days=SUGGESTED_DAYS - 1)))
    everything, found = who.query(recent), dict[str, list[str]]()
    with who.read_own() as db:
        for dimension in ("user", "key", "model", "resolved_model", "provider", "step"):
            found[dimension] = first_values(db, everything, dimension, SUGGESTED_VALUES)
        names, tags = read_key_names(db, who), tag_names(db, everything)
        found["tag"] = [
            f"{name}={value}"
            for name in tags[:SUGGESTED_TAGS]
            for value in first_values(db, everything, TAG + name, SUGGESTED_VALUES)
        ]
    found["key"] = list(dict.fromkeys(names.get(key_id, key_id) for key_id in found["key"]))
    found["tag_dimensions"] = [TAG + name for name in tags]
    return found | ({} if who.reach is EVERY_TENANT else newest(who))


def _of_latest_calls(who: Principal, period: Period) -> dict[str, list[str]]:
    """One user's calls are in no totals, and reading a page of them is quicker than a sum for each field."""
    with who.read_own() as db:
        latest = [call.evidence for call in calls.page(db, who.query(period), LATEST_CALLS)]
        names = read_key_names(db, who)
    fields = ("user", "model", "resolved_model", "provider", "step", "run_id", "case_id")
    found = {name: [getattr(call, name) for call in latest] for name in fields}
    tags = [pair for call in latest for pair in (call.tags or {}).items()]
    found["key"] = [names.get(call.key_id or "", call.key_id) for call in latest]
    found |= {"tag": [f"{name}={value}" for name, value in tags], "tag_dimensions": [TAG + name for name, _ in tags]}
    return {name: list(dict.fromkeys(filter(None, values)))[:SUGGESTED_VALUES] for name, values in found.items()}


def newest(who: Principal) -> dict[str, list[str]]:
    found = runs.page(who, SUGGESTED_RUNS, None).items
    cases = dict.fromkeys(run.case_id for run in found if run.case_id)
    return {"run_id": [run.run_id for run in found], "case_id": list(cases)}
