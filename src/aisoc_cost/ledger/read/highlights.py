"""What the dashboard needs that is not a sum: distinct runs, and the top cases, runs and steps of a period.

Unless it says otherwise, each takes a query for one tenant's whole period, with no filters.
"""

from collections import Counter
from functools import cache
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import BigInteger, Connection, Dialect, Integer, Table, bindparam, exists, func, select, union_all

from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import buckets, tenants
from aisoc_cost.ledger.read.query import Query, breakdown, by_value, totals
from aisoc_cost.ledger.schema.totals import (
    BOUNDED,
    case_totals,
    cost_bounds,
    old_step_counts,
    run_resumptions,
    run_starts,
)
from aisoc_cost.ledger.sql import Condition, as_list, call_count, const, for_each, given_rows, total
from aisoc_cost.ledger.tenants import Tenant

ANY_MODEL = ""
_SPARE_CANDIDATES = (6, 400)
_SCAN_BELOW_CALLS = 2_000


class Runs(NamedTuple):
    """The runs with a call in a period, and those with a measured call in it."""

    runs: int = 0
    measured: int = 0


class Case(NamedTuple):
    case_id: str
    totals: Totals
    runs: int


def distinct_runs(db: Connection, tenant: Tenant, query: Query) -> dict[str, Runs]:
    """For each requested model, and for ANY_MODEL."""
    since, until = _edges(tenant, query)
    starts = [(tenant.id, *span) for span in buckets.cover(since, until, buckets.LASTING)]
    # A run that resumes after a gap of some length can have had a call before `since` only so long after it.
    resumed = [(tenant.id, gap, since, min(until, since + gap), 1) for gap in buckets.GAPS]
    parameters = {"starts": as_list(starts), "resumed": as_list(resumed)}
    return {model: Runs(*counts) for model, *counts in db.execute(_distinct_runs(db.dialect), parameters)}


@cache
def _distinct_runs(dialect: Dialect) -> Any:
    columns = {"tenant_id": Integer(), **dict.fromkeys(("width", "since", "until", "sign"), BigInteger())}
    parts = []
    for name, table, width in (("starts", run_starts, "width"), ("resumed", run_resumptions, "gap")):
        spans, t = given_rows(dialect, name, columns), table.c
        s = spans.c
        found = select(t.model, (t.runs * s.sign).label("runs"), (t.measured_runs * s.sign).label("measured"))
        found = found.where(t.tenant_id == s.tenant_id, t[width] == s.width, t.start >= s.since, t.start < s.until)
        parts.append(for_each(dialect, spans, found.where(t.previous < s.since) if "previous" in t else found))
    both = union_all(*parts).subquery().c
    return select(both.model, total(both.runs), total(both.measured)).group_by(both.model)


def top_steps(db: Connection, tenant: Tenant, query: Query, limit: int) -> list[tuple[str, int]]:
    """By their number of calls."""
    (since, until), s, counts = _edges(tenant, query), old_step_counts.c, Counter[str]()
    if since < (old_until := tenant.pruned_by_0001 * DAY):
        old = select(s.step, total(s.call_count)).where(s.tenant_id == tenant.id, s.start >= since, s.start < until)
        counts.update(dict(db.execute(old.group_by(s.step)).all()))
    newer = replace(query, since=max(since, old_until))
    for group in breakdown(db, newer, ["step"], None if counts else limit + 1, by_calls=True).groups:
        if step := group.by["step"]:
            counts[step] += group.totals.calls
    return sorted((+counts).items(), key=lambda pair: (-pair[1], pair[0]))[:limit]


def _in_period(table: Table, dimension: str, value: Any) -> list[Condition]:
    t = table.c
    during = [t.start >= bindparam("since"), t.start < bindparam("until"), call_count(table) > const(0)]
    return [t.tenant_id == bindparam("tenant"), t[dimension] == value, *during]


_b, _run_id = cost_bounds.c, case_totals.c.run_id
_BY_LIFETIME_COST = {
    dimension: select(-_b.rank_nano, -_b.unpriced_count, _b.value)
    .where(_b.tenant_id == bindparam("tenant"), _b.dimension == const(dimension))
    .where(exists().where(*_in_period(table, dimension, _b.value)))
    .order_by(_b.rank_nano.desc(), _b.unpriced_count.desc(), _b.value)
    .limit(bindparam("limit"))
    for dimension, table in BOUNDED.items()
}
_RUNS_OF_A_CASE = select(func.count(_run_id.distinct())).where(
    *_in_period(case_totals, "case_id", bindparam("case")), _run_id != const("")
)


def most_expensive(db: Connection, query: Query, dimension: str, limit: int) -> list[tuple[str, Totals]]:
    """The top values of any label, under any filters. Runs and cases are many, so summing them all comes last."""
    is_bounded = dimension in BOUNDED and query.tenant_id and not query.filters
    if is_bounded and totals(db, query).calls >= _SCAN_BELOW_CALLS:
        period = _period(tenants.get(db, query.tenant_id or 0), query)
        # Try those with the highest lifetime cost: no other can beat one that costs more than the last of them did.
        for count in (limit + spare for spare in _SPARE_CANDIDATES):
            bounds = db.execute(_BY_LIFETIME_COST[dimension], period | {"limit": count}).all()
            tried = by_value(db, query.where(dimension, [row.value for row in bounds]), dimension)
            top = [(str(value), sums) for value, sums in tried.items()][:limit]
            if len(bounds) < count or (*top[-1][1].most_expensive_first, top[-1][0]) <= tuple(bounds[-1]):
                return top
    groups = breakdown(db, query, [dimension], limit + 1).groups
    return [(value, group.totals) for group in groups if (value := group.by[dimension])][:limit]


def top_cases(db: Connection, tenant: Tenant, query: Query, limit: int) -> list[Case]:
    return [
        Case(name, sums, db.execute(_RUNS_OF_A_CASE, _period(tenant, query) | {"case": name}).scalar_one())
        for name, sums in most_expensive(db, query, "case_id", limit)
    ]


def _period(tenant: Tenant, query: Query) -> dict[str, int]:
    since, until = _edges(tenant, query)
    return {"tenant": tenant.id, "since": since, "until": until}


def _edges(tenant: Tenant, query: Query) -> tuple[Micros, Micros]:
    assert query.since is not None
    assert query.until is not None
    return tuple(buckets.outside_pruned(edge, tenant.frozen_before) for edge in (query.since, query.until))  # type: ignore[return-value]
