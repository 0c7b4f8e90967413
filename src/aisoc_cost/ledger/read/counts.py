"""Counts that are not sums of calls: the distinct runs of a period, and its steps."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection, select

from aisoc_cost.cost.clock import DAY
from aisoc_cost.ledger.columns.duck import literal
from aisoc_cost.ledger.columns.loading import lookup
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.read.calls import page
from aisoc_cost.ledger.read.query import breakdown, totals
from aisoc_cost.ledger.schema.totals import old_step_counts
from aisoc_cost.ledger.selection import Query, extents
from aisoc_cost.ledger.sql import total
from aisoc_cost.ledger.tenants import Tenant

_MODELS_A_PASS = 62


class Runs(NamedTuple):
    """The runs with a filed call in a period, and those with a measured call in it."""

    runs: int = 0
    measured: int = 0


def has_calls(db: Connection, query: Query) -> bool:
    """Where the ledger has an index for them, one is found sooner than all are summed."""
    return bool((lookup(query) and page(db, query, 1)) or totals(db, query).calls)


def distinct_runs(db: Connection, query: Query, models: Sequence[str]) -> tuple[Runs, dict[str, Runs]]:
    """Of all calls, and of the calls for each of these requested models."""
    found: dict[str, Runs] = {}
    with Scan(db, query, in_flight=False) as calls:
        for start in range(0, len(models) or 1, _MODELS_A_PASS):
            some = list(models[start : start + _MODELS_A_PASS])
            # Each run gets a bit for each model that it used, which is far quicker than a group for each. 1 is for any.
            masks = [1 << place for place in range(len(some) + 1)]
            bits = (
                f"coalesce(map({literal(some)}, {literal([1 | mask for mask in masks[1:]])})[model], 1)"
                if some
                else "1"
            )
            counts = (f"coalesce(count_if({used} & {mask} != 0), 0)" for mask in masks for used in ("used", "measured"))
            (row,) = calls.select(f"""
                SELECT {", ".join(counts)} FROM (
                    SELECT bit_or(bits) AS used, bit_or(if(measured_count > 0, bits, 0)) AS measured
                    FROM (SELECT run_id, measured_count, {bits} AS bits FROM calls WHERE run_id IS NOT NULL)
                    GROUP BY run_id
                )
            """)
            overall, *each = map(Runs, row[::2], row[1::2])
            found |= zip(some, each, strict=True)
    return overall, found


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
