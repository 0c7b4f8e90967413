"""What a budget counts: spend since an instant, the holds of calls in flight, and refusals."""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import Connection, bindparam, func, select

from aisoc_cost.cost.clock import DAY, HOUR, MINUTE, SECOND, Micros
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.buckets import QUARTER, floor
from aisoc_cost.ledger.read.query import Query, by_value, totals
from aisoc_cost.ledger.schema.budgets import refusals
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.sql import total, upsert


class Spend(Struct, frozen=True):
    totals: Totals
    hosted_tokens: int
    cut_off: Totals
    """Streams that ended before their usage came, at the list price of the text that passed."""

    @property
    def nano(self) -> NanoUsd:
        """What is set against a cap. It mixes measured and estimated money, so it is never shown."""
        return self.totals.measured_nano + self.totals.estimated_nano + self.cut_off.estimated_nano


def _spend(sums: Totals) -> Spend:
    floors = Totals(estimated_nano=sums.floor_nano, estimated_count=sums.floor_count)
    return Spend(sums, sums.tokens + sums.floor_tokens, floors)


_o = open_calls.c
_HELD = select(total(_o.hold_nano), total(_o.hold_tokens)).where(_o.tenant_id == bindparam("tenant_id"))


def precision(start: Micros, now: Micros) -> Micros:
    """What the start of a window is rounded down to."""
    return SECOND if now - start <= HOUR else MINUTE if now - start <= 32 * DAY else QUARTER


def after(db: Connection, tenant_id: int, start: Micros) -> Spend:
    return _spend(totals(db, Query(tenant_id, start, budgeted=True)))


def since(db: Connection, tenant_id: int, start: Micros, now: Micros) -> tuple[Spend, NanoUsd, int]:
    """The spend from `start`, rounded down to a bucket, and the money and tokens that open calls hold."""
    held_nano, held_tokens = db.execute(_HELD, {"tenant_id": tenant_id}).one()
    return after(db, tenant_id, floor(start, precision(start, now))), held_nano, held_tokens


def open_holds(db: Connection, tenant_id: int) -> int:
    held = select(func.count()).where(open_calls.c.tenant_id == tenant_id, open_calls.c.hold_tokens > 0)
    return db.execute(held).scalar_one()


def of_runs(db: Connection, tenant_id: int, run_ids: Collection[str]) -> tuple[Counter[str], Counter[str]]:
    """What each run has spent, and what its open calls hold."""
    spent = by_value(db, Query(tenant_id, budgeted=True).where("run_id", run_ids), "run_id")
    held = select(_o.run_id, total(_o.hold_nano)).where(_o.tenant_id == tenant_id, _o.run_id.in_(run_ids))
    return (
        Counter({str(run_id): _spend(sums).nano for run_id, sums in spent.items()}),
        Counter(dict(db.execute(held.group_by(_o.run_id)).all())),
    )


def count_refusals(db: Connection, tenant_id: int, causes: Counter[str], now: Micros) -> None:
    insert = upsert(db.dialect, refusals)
    added = {"call_count": refusals.c.call_count + insert.excluded.call_count}
    rows = [{"tenant_id": tenant_id, "minute": now // MINUTE, "cause": c, "call_count": n} for c, n in causes.items()]
    db.execute(insert.on_conflict_do_update(index_elements=list(refusals.primary_key), set_=added), rows)


def refusals_since(db: Connection, tenant_id: int, start: Micros) -> dict[str, int]:
    r = refusals.c
    query = select(r.cause, total(r.call_count)).where(r.tenant_id == tenant_id, r.minute >= start // MINUTE)
    return dict(db.execute(query.group_by(r.cause).order_by(r.cause)).all())
