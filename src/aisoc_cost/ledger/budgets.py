"""A tenant's own caps, the breaker's last known state, and the history that the webhook is sent from."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, func, insert, select, update

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.cost.states import Reason
from aisoc_cost.ledger.read.query import Query, by_value, totals
from aisoc_cost.ledger.schema.access import tenants
from aisoc_cost.ledger.schema.budgets import budget_events

_e = budget_events.c


class BudgetEvent(Struct, frozen=True):
    id: int
    tenant_id: int
    at: Micros
    kind: str
    message: str
    notify_at: Micros | None
    attempts: int


def save(db: Connection, tenant_id: int, budget: str | None) -> None:
    db.execute(update(tenants).where(tenants.c.id == tenant_id).values(budget=budget))


def move_state(db: Connection, tenant_id: int, state: str) -> None:
    db.execute(update(tenants).where(tenants.c.id == tenant_id).values(budget_state=state))


def add_event(db: Connection, tenant_id: int, at: Micros, kind: str, message: str, *, notify: bool) -> None:
    row = {"tenant_id": tenant_id, "at": at, "kind": kind, "message": message, "notify_at": at if notify else None}
    db.execute(insert(budget_events).values(row))


def history(db: Connection, tenant_id: int, limit: int, before: int | None = None) -> list[BudgetEvent]:
    """Newest first."""
    query = select(budget_events).where(_e.tenant_id == tenant_id).order_by(_e.id.desc()).limit(limit)
    return [BudgetEvent(*row) for row in db.execute(query if before is None else query.where(_e.id < before))]


def next_due(db: Connection, now: Micros) -> BudgetEvent | None:
    row = db.execute(select(budget_events).where(_e.notify_at <= now).order_by(_e.notify_at, _e.id).limit(1)).first()
    return BudgetEvent(*row) if row else None


def claim(db: Connection, event: BudgetEvent, retry_at: Micros) -> bool:
    """Take one attempt at sending an event. Of several replicas, only the one that changes the row goes on."""
    untouched = (_e.id == event.id) & (_e.attempts == event.attempts) & _e.notify_at.is_not(None)
    taken = update(budget_events).where(untouched).values(attempts=event.attempts + 1, notify_at=retry_at)
    return db.execute(taken).rowcount == 1


def reschedule(db: Connection, event: BudgetEvent, retry_at: Micros | None) -> None:
    db.execute(update(budget_events).where(_e.id == event.id).values(notify_at=retry_at))


def newly_unpriced(db: Connection, tenant_ids: Collection[int]) -> dict[int, int]:
    """Today's answered calls with no price, for each tenant that has not been told since its last day without any."""
    reasons, today = (Reason.NO_PUBLISHED_PRICE, Reason.MODEL_UNKNOWN, Reason.NO_USAGE), clock.today()
    counts = {}
    for tenant_id in tenant_ids:
        unpriced = Query(tenant_id, today * DAY, (today + 1) * DAY, {"reason": reasons})
        if count := totals(db, unpriced).calls:
            told = db.scalar(select(func.max(_e.at)).where(_e.tenant_id == tenant_id, _e.kind == "unpriced"))
            if (
                told is None
                or len(by_value(db, replace(unpriced, since=told - told % DAY), "day")) <= today - told // DAY
            ):
                counts[tenant_id] = count
    return counts
