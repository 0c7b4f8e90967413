"""Counts that are not sums of calls: the distinct runs of a period, and its steps."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection, select

from aisoc_cost.cost.clock import DAY
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.read.query import breakdown
from aisoc_cost.ledger.schema.totals import old_step_counts
from aisoc_cost.ledger.selection import Query, extents
from aisoc_cost.ledger.sql import total
from aisoc_cost.ledger.tenants import Tenant

ANY_MODEL = ""


class Runs(NamedTuple):
    """The runs with a filed call in a period, and those with a measured call in it."""

    runs: int = 0
    measured: int = 0


def distinct_runs(db: Connection, tenant: Tenant, query: Query) -> dict[str, Runs]:
    """For each requested model, and for ANY_MODEL."""
    with Scan(db, query, in_flight=False) as calls:
        rows = calls.select("""
            SELECT coalesce(model, ''), count(*), count(*) FILTER (measured) FROM (
                SELECT model, bool_or(measured_count > 0) AS measured FROM calls
                WHERE run_id IS NOT NULL AND model IS NOT NULL
                GROUP BY GROUPING SETS ((run_id, model), (run_id))
            ) GROUP BY model
        """)
    return {model: Runs(runs, measured) for model, runs, measured in rows}


def top_steps(db: Connection, tenant: Tenant, query: Query, limit: int) -> list[tuple[str, int]]:
    """By their number of calls."""
    s, counts, old_until = old_step_counts.c, Counter[str](), tenant.pruned_by_0001 * DAY
    for extent in extents(db, query) if old_until and not query.filters else ():
        since, until = extent.whole_pruned_days
        old = select(s.step, total(s.call_count)).where(s.tenant_id == tenant.id, s.start >= since, s.start < until)
        counts.update(dict(db.execute(old.group_by(s.step)).all()))
    newer = replace(query, since=max(query.since or 0, old_until))
    for group in breakdown(db, newer, ["step"], None if counts else limit + 1, by_calls=True).groups:
        if step := group.by["step"]:
            counts[step] += group.totals.calls
    return sorted((+counts).items(), key=lambda pair: (-pair[1], pair[0]))[:limit]
