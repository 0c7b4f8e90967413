"""The most expensive runs and cases of a period, found without summing them all.

What one has cost in its whole life bounds its cost in any period, so they are tried in that order.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, exists, func, select

from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.buckets import QUARTER
from aisoc_cost.ledger.measures import NOT_FILED
from aisoc_cost.ledger.read import counts
from aisoc_cost.ledger.read.query import Breakdown, Group, Query, breakdown, totals
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.schema.totals import BOUNDED, NO_LABEL, TRUE, case_totals, cost_bounds
from aisoc_cost.ledger.sql import Condition, call_count, const
from aisoc_cost.ledger.tenants import EVERY_TENANT, Tenant

_SPARE_CANDIDATES = (6, 400)
_SCAN_BELOW_CALLS = 2_000
_b, _c, _o = cost_bounds.c, case_totals.c, open_calls.c


class Case(NamedTuple):
    case_id: str
    totals: Totals
    runs: int


class _Top(NamedTuple):
    """The top groups, with what was read to find them."""

    groups: list[Group]
    total: Totals
    tenant: Tenant
    only_in_flight: int
    """How many runs or cases have a call in flight, and none that is filed."""


def _in_period(dimension: str) -> list[Condition]:
    t = (table := BOUNDED[dimension]).c
    during = [t.start >= bindparam("since"), t.start < bindparam("until"), call_count(table) > const(0)]
    return [t.tenant_id == bindparam("tenant"), *during]


def _has_calls(dimension: str, value: Any) -> Condition:
    return exists().where(*_in_period(dimension), BOUNDED[dimension].c[dimension] == value)


_BY_LIFETIME_COST = {
    dimension: select(-_b.rank_nano, -_b.unpriced_count, _b.value)
    .where(_b.tenant_id == bindparam("tenant"), _b.dimension == const(dimension), _has_calls(dimension, _b.value))
    .order_by(_b.rank_nano.desc(), _b.unpriced_count.desc(), _b.value)
    .limit(bindparam("limit"))
    for dimension in BOUNDED
}
# Those that have a call in flight, each with whether it has a filed call too.
_IN_FLIGHT = {
    dimension: select(_o[dimension], _has_calls(dimension, _o[dimension]))
    .where(_o.tenant_id == bindparam("tenant"), _o.started_at >= bindparam("since"), _o.started_at < bindparam("until"))
    .where(_o[dimension].is_not(None), NOT_FILED)
    for dimension in BOUNDED
}
_CASES = select(func.count(_c.case_id.distinct())).where(*_in_period("case_id"))
_RUNS_OF_A_CASE = select(func.count(_c.run_id.distinct())).where(
    *_in_period("case_id"), _c.case_id == bindparam("case"), _c.run_id != const("")
)


def ranked(db: Connection, query: Query, group_by: Sequence[str], limit: int | None) -> Breakdown:
    """The same answer as `breakdown`, and sooner if the groups are runs or cases."""
    top = _by_bounds(db, query, group_by[0], limit) if len(group_by) == 1 and limit else None
    if top is None or _period(top.tenant, query)["since"] < top.tenant.pruned_by_0001 * DAY:
        return breakdown(db, query, group_by, limit)
    (dimension,) = group_by
    without = unlabelled_totals(db, query, dimension)
    unlabelled = [Group({dimension: None}, without)] if without.calls else []
    groups = sorted(unlabelled + top.groups, key=lambda group: group.totals.most_expensive_first)[:limit]
    count = len(unlabelled) + top.only_in_flight + _count_filed(db, top.tenant, query, dimension)
    return Breakdown.of(top.total, groups, count)


def unlabelled_totals(db: Connection, query: Query, dimension: str) -> Totals:
    """The sum of the calls that have no run, or no case. It leaves out the days that schema 0001 pruned."""
    return totals(db, query.where(NO_LABEL[dimension], [TRUE]))


def most_expensive(db: Connection, query: Query, dimension: str, limit: int) -> list[tuple[str, Totals]]:
    """The top values of any label, under any filters."""
    found = _by_bounds(db, query, dimension, limit) or breakdown(db, query, [dimension], limit + 1)
    return [(value, group.totals) for group in found.groups if (value := group.by[dimension])][:limit]


def top_cases(db: Connection, tenant: Tenant, query: Query, limit: int) -> list[Case]:
    return [
        Case(name, sums, db.execute(_RUNS_OF_A_CASE, _period(tenant, query) | {"case": name}).scalar_one())
        for name, sums in most_expensive(db, query, "case_id", limit)
    ]


def _by_bounds(db: Connection, query: Query, dimension: str, limit: int) -> _Top | None:
    """None if the bounds cannot show which are the top ones, or if there are so few calls that a scan is quicker."""
    on_quarters = all(edge and edge % QUARTER == 0 for edge in (query.since, query.until))
    if query.tenant_id is EVERY_TENANT or query.filters or query.budgeted:
        return None
    if dimension not in BOUNDED or not on_quarters:
        return None
    if (total := totals(db, query)).calls < _SCAN_BELOW_CALLS:
        return None
    tenant = tenants.get(db, query.tenant_id)
    period = _period(tenant, query)
    in_flight = dict(db.execute(_IN_FLIGHT[dimension], period).all())
    for count in (limit + spare for spare in _SPARE_CANDIDATES):
        bounds = db.execute(_BY_LIFETIME_COST[dimension], period | {"limit": count}).all()
        tried = query.where(dimension, {*in_flight, *(row.value for row in bounds)})
        top = breakdown(db, tried, [dimension], limit).groups
        # No other can beat one that costs more in the period than the last of those that were tried ever has.
        if len(bounds) < count or (*top[-1].totals.most_expensive_first, top[-1].by[dimension]) <= tuple(bounds[-1]):
            return _Top(top, total, tenant, sum(not has_filed for has_filed in in_flight.values()))
    return None


def _count_filed(db: Connection, tenant: Tenant, query: Query, dimension: str) -> int:
    """How many runs or cases have a filed call in the period."""
    if dimension == "case_id":
        return db.execute(_CASES, _period(tenant, query)).scalar_one()
    return counts.distinct_runs(db, tenant, query).get(counts.ANY_MODEL, counts.Runs()).runs


def _period(tenant: Tenant, query: Query) -> dict[str, int]:
    since, until = counts.edges(tenant, query)
    return {"tenant": tenant.id, "since": since, "until": until}
