"""Counts that are not sums of calls: the distinct runs of a period, and its steps.

Each takes a query for one tenant's whole period, with no filters.
"""

from collections import Counter
from functools import cache
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import BigInteger, Connection, Dialect, Integer, select, union_all

from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.ledger import buckets
from aisoc_cost.ledger.read.query import Query, breakdown
from aisoc_cost.ledger.schema.totals import (
    old_step_counts,
    run_resumptions,
    run_starts,
)
from aisoc_cost.ledger.sql import as_list, for_each, given_rows, total
from aisoc_cost.ledger.tenants import Tenant

ANY_MODEL = ""


class Runs(NamedTuple):
    """The runs with a call in a period, and those with a measured call in it."""

    runs: int = 0
    measured: int = 0


def distinct_runs(db: Connection, tenant: Tenant, query: Query) -> dict[str, Runs]:
    """For each requested model, and for ANY_MODEL."""
    since, until = edges(tenant, query)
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
    (since, until), s, counts = edges(tenant, query), old_step_counts.c, Counter[str]()
    if since < (old_until := tenant.pruned_by_0001 * DAY):
        old = select(s.step, total(s.call_count)).where(s.tenant_id == tenant.id, s.start >= since, s.start < until)
        counts.update(dict(db.execute(old.group_by(s.step)).all()))
    newer = replace(query, since=max(since, old_until))
    for group in breakdown(db, newer, ["step"], None if counts else limit + 1, by_calls=True).groups:
        if step := group.by["step"]:
            counts[step] += group.totals.calls
    return sorted((+counts).items(), key=lambda pair: (-pair[1], pair[0]))[:limit]


def edges(tenant: Tenant, query: Query) -> list[Micros]:
    assert query.since is not None
    assert query.until is not None
    return [buckets.outside_pruned(edge, tenant.frozen_before) for edge in (query.since, query.until)]
