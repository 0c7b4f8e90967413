"""Filters as people type them: known values to suggest, and forgiveness for stray spaces and letter case."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.cost.dimensions import LABELS, TAG, Filters
from aisoc_cost.errors import UserError
from aisoc_cost.ledger import runs
from aisoc_cost.ledger.keys import key_names
from aisoc_cost.ledger.read.query import Query, by_value, tag_names
from aisoc_cost.ledger.read.ranking import most_expensive
from aisoc_cost.ledger.tenants import EVERY_TENANT
from aisoc_cost.reports.breakdown import MAX_LIMIT
from aisoc_cost.server.console.views import View

SUGGESTED_VALUES, SUGGESTED_TAGS, SUGGESTED_RUNS, SUGGESTED_DAYS = 50, 8, 20, 31


def filtered(db: Connection, view: View, typed: Filters) -> View:
    """The view with the filters that were meant. A value that some call in the period has is always taken as it is."""
    everything, meant = view.query, dict[str, list[str | None]]()
    for dimension, values in typed.items():
        if dimension.startswith(TAG):
            dimension = TAG + _alike(dimension.removeprefix(TAG), tag_names(db, everything))[0]
        for value in values:
            is_label = dimension in LABELS or dimension.startswith(TAG)
            meant.setdefault(dimension, []).extend(
                _meant(db, everything, dimension, value) if value and is_label else [value]
            )
    return replace(view, filters={name: tuple(dict.fromkeys(values)) for name, values in meant.items() if values})


def _meant(db: Connection, everything: Query, dimension: str, typed: str) -> list[str]:
    if dimension == "key":
        names = key_names(db, everything.tenant_id)
        wanted = _alike(typed, names.values())
        if named := [key_id for key_id, name in names.items() if name in wanted]:
            return named
    plain = typed.strip()
    try:
        known = by_value(db, everything.where(dimension, [typed, plain, plain.lower(), plain.upper()]), dimension)
    except UserError:  # Days that an early version pruned have no steps.
        return [typed]
    if typed in known:
        return [typed]
    # Runs and cases are too many to look through.
    others = [] if dimension in ("run_id", "case_id") else _top_values(db, everything, dimension, MAX_LIMIT)
    return _alike(typed, [*filter(None, known), *others]) if plain else []


def _alike(typed: str, known: Iterable[str]) -> list[str]:
    alike = [one for one in known if one.strip().casefold() == typed.strip().casefold()]
    return [typed] if typed in alike else alike or [typed.strip() or typed]


def _top_values(db: Connection, query: Query, dimension: str, limit: int = SUGGESTED_VALUES) -> list[str]:
    return [value for value, _ in most_expensive(db, query, dimension, limit)]


def suggestions(db: Connection, view: View) -> dict[str, list[str]]:
    """For each of the form's fields, the values of the period's last month. Runs and cases are the newest."""
    period, found = view.days, dict[str, list[str]]()
    recent = replace(period, first=max(period.first, period.last - timedelta(days=SUGGESTED_DAYS - 1)))
    everything = Query.over(view.tenant_id, recent)
    for dimension in ("user", "key", "model", "resolved_model", "provider", "step"):
        with suppress(UserError):  # Days that an early version pruned have no steps.
            found[dimension] = _top_values(db, everything, dimension)
    names = key_names(db, view.tenant_id)
    found["key"] = list(dict.fromkeys(names.get(key_id, key_id) for key_id in found["key"]))
    tags = tag_names(db, everything)
    found["tag_dimensions"] = [TAG + name for name in tags]
    found["tag"] = [
        f"{name}={value}" for name in tags[:SUGGESTED_TAGS] for value in _top_values(db, everything, TAG + name)
    ]
    return found | ({} if view.tenant_id is EVERY_TENANT else newest(db, view.tenant_id))


def newest(db: Connection, tenant_id: int) -> dict[str, list[str]]:
    found = runs.page(db, tenant_id, SUGGESTED_RUNS)
    cases = dict.fromkeys(run.case_id for run in found if run.case_id)
    return {"run_id": [run.run_id for run in found], "case_id": list(cases)}
