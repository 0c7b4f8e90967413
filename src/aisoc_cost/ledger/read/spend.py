"""What a budget counts: spend since an instant, the holds of calls in flight, and refusals."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, Dialect, and_, bindparam, delete, func, select, union_all

from aisoc_cost.cost.clock import MINUTE, Micros
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.schema.budgets import refusals
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.schema.totals import run_totals, spend
from aisoc_cost.ledger.sql import among, as_list, const, total, upsert
from aisoc_cost.ledger.write.rollups import SPEND, SPEND_LEVELS, SPEND_SLACK

_NEVER = 2**62


class Spend(Struct, frozen=True):
    totals: Totals
    hosted_tokens: int
    cut_off: Totals
    """Streams that ended before their usage came, at the list price of the text that passed."""

    @property
    def nano(self) -> NanoUsd:
        """What is set against a cap. It mixes measured and estimated money, so it is never shown."""
        return self.totals.measured_nano + self.totals.estimated_nano + self.cut_off.estimated_nano


def _spend(sums: Any) -> Spend:
    *money, tokens, cut_off_nano, cut_off_count = sums
    return Spend(Totals(*money), tokens, Totals(estimated_nano=cut_off_nano, estimated_count=cut_off_count))


# Fine buckets up to the first edge of a coarser one, and so on: a few hundred rows for any window.
_BUCKETS = union_all(
    *(
        select(spend).where(
            spend.c.tenant_id == bindparam("tenant_id"),
            spend.c.width == const(width),
            spend.c.start >= bindparam(f"from_{width}"),
            spend.c.start < bindparam(f"until_{width}"),
        )
        for width, _ in SPEND_LEVELS
    )
).subquery()
_HOLDS = [
    select(total(column)).where(open_calls.c.tenant_id == bindparam("tenant_id")).scalar_subquery()
    for column in (open_calls.c.hold_nano, open_calls.c.hold_tokens)
]
_SPENT_AND_HELD = select(*_HOLDS, *(total(_BUCKETS.c[column.name]) for column in SPEND.sums))


def _finest(since: Micros, now: Micros) -> int:
    return next((width for width, reach in SPEND_LEVELS if now - since <= reach), SPEND_LEVELS[-1][0])


def since(db: Connection, tenant_id: int, start: Micros, now: Micros) -> tuple[Spend, NanoUsd, int]:
    """The spend from `start`, rounded down to a bucket, and the money and tokens that open calls hold."""
    finest = _finest(start, now)
    edge, parameters = start - start % finest, {"tenant_id": tenant_id}
    for (width, _), coarser in zip(SPEND_LEVELS, [*(width for width, _ in SPEND_LEVELS[1:]), _NEVER], strict=True):
        until = edge if width < finest else -(-edge // coarser) * coarser
        parameters |= {f"from_{width}": edge, f"until_{width}": until}
        edge = until
    held_nano, held_tokens, *sums = db.execute(_SPENT_AND_HELD, parameters).one()
    return _spend(sums), held_nano, held_tokens


def open_holds(db: Connection, tenant_id: int) -> int:
    held = select(func.count()).where(open_calls.c.tenant_id == tenant_id, open_calls.c.hold_tokens > 0)
    return db.execute(held).scalar_one()


def oldest_first(db: Connection, tenant_id: int, start: Micros, now: Micros) -> Iterator[tuple[Micros, Spend]]:
    """Each bucket of a rolling window, with the instant at which it ends."""
    width = _finest(start, now)
    query = select(spend.c.start, *SPEND.sums).where(
        spend.c.tenant_id == tenant_id, spend.c.width == width, spend.c.start >= start - start % width
    )
    with db.execute(query.order_by(spend.c.start)) as rows:
        for bucket, *sums in rows:
            yield bucket + width, _spend(sums)


@cache
def _of_runs(dialect: Dialect) -> Any:
    return union_all(
        *(
            select(table.c.run_id, total(spent), total(held))
            .where(table.c.tenant_id == bindparam("tenant_id"), among(dialect, "runs", table.c.run_id))
            .group_by(table.c.run_id)
            for table, spent, held in (
                (run_totals, run_totals.c.spent_nano, const(0)),
                (open_calls, const(0), open_calls.c.hold_nano),
            )
        )
    )


def of_runs(db: Connection, tenant_id: int, run_ids: Collection[str]) -> tuple[Counter[str], Counter[str]]:
    """What each run has spent, and what its open calls hold."""
    spent: Counter[str] = Counter()
    held: Counter[str] = Counter()
    for run_id, nano, hold in db.execute(_of_runs(db.dialect), {"tenant_id": tenant_id, "runs": as_list(run_ids)}):
        spent[run_id] += nano
        held[run_id] += hold
    return spent, held


def count_refusals(db: Connection, tenant_id: int, causes: Counter[str], now: Micros) -> None:
    insert = upsert(db.dialect, refusals)
    added = {"call_count": refusals.c.call_count + insert.excluded.call_count}
    rows = [{"tenant_id": tenant_id, "minute": now // MINUTE, "cause": c, "call_count": n} for c, n in causes.items()]
    db.execute(insert.on_conflict_do_update(index_elements=list(refusals.primary_key), set_=added), rows)


def refusals_since(db: Connection, tenant_id: int, start: Micros) -> dict[str, int]:
    r = refusals.c
    query = select(r.cause, total(r.call_count)).where(r.tenant_id == tenant_id, r.minute >= start // MINUTE)
    return dict(db.execute(query.group_by(r.cause).order_by(r.cause)).all())


def sweep(db: Connection, tenant_id: int, now: Micros) -> None:
    """Drop the buckets that no window reaches."""
    for width, reach in SPEND_LEVELS:
        old = and_(spend.c.width == width, spend.c.start < now - reach - width - 2 * SPEND_SLACK)
        db.execute(delete(spend).where(spend.c.tenant_id == tenant_id, old))
