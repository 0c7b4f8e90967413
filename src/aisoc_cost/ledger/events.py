"""What a tenant is told: caps that were crossed, and alerts. The console lists these, and webhooks are sent them."""

from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import Connection, delete, func, select, update

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import Micros
from aisoc_cost.ledger.schema.budgets import budget_events, webhooks
from aisoc_cost.ledger.sql import BulkInsert, upsert

TEST = "test"

_e = budget_events.c
_save_webhook = BulkInsert(webhooks, replace=("url",))


class Event(Struct, frozen=True):
    id: int
    at: Micros
    kind: str
    message: str
    link: str | None
    attempts: int
    problem: str | None
    """Why the last attempt to send it failed."""


_EVENTS = select(*(_e[name] for name in Event.__struct_fields__))


def add_event(
    db: Connection,
    tenant_id: int,
    kind: str,
    message: str,
    *,
    link: str | None = None,
    key: str | None = None,
    notify: bool = True,
) -> bool:
    """`link` is a path in the console, percent-encoded. False if the tenant has had an event with this `key`."""
    now = clock.now()
    row = {"tenant_id": tenant_id, "at": now, "kind": kind, "message": message, "link": link, "key": key}
    added = upsert(db.dialect, budget_events).values(**row, notify_at=now if notify else None)
    return db.scalar(added.on_conflict_do_nothing().returning(_e.id)) is not None


def history(
    db: Connection, tenant_id: int, limit: int, before: int | None = None, kinds: Collection[str] = ()
) -> list[Event]:
    """Newest first."""
    query = _EVENTS.where(_e.tenant_id == tenant_id).order_by(_e.id.desc()).limit(limit)
    query = query.where(_e.kind.in_(list(kinds))) if kinds else query
    return [Event(*row) for row in db.execute(query if before is None else query.where(_e.id < before))]


def last_at(db: Connection, tenant_id: int, kind: str) -> Micros | None:
    at: Micros | None = db.scalar(select(func.max(_e.at)).where(_e.tenant_id == tenant_id, _e.kind == kind))
    return at


def tenants_with_due(db: Connection, now: Micros) -> set[int]:
    return set(db.scalars(select(_e.tenant_id).where(_e.notify_at <= now)))


def claim(db: Connection, tenant_id: int, now: Micros, retry_at: Micros) -> Event | None:
    """Take one attempt at sending the tenant's oldest event that is due. Of several replicas, only one gets it."""
    due = _EVENTS.where(_e.tenant_id == tenant_id, _e.notify_at <= now).order_by(_e.notify_at, _e.id).limit(1)
    for row in db.execute(due.with_for_update()).all():
        db.execute(update(budget_events).where(_e.id == row.id).values(attempts=row.attempts + 1, notify_at=retry_at))
        return Event(*row)
    return None


def reschedule(db: Connection, event: Event, retry_at: Micros | None, problem: str | None) -> None:
    db.execute(update(budget_events).where(_e.id == event.id).values(notify_at=retry_at, problem=problem))


def last_tried(db: Connection, tenant_id: int, event_id: int | None = None) -> Event | None:
    """The newest event, or the one that is named, of those that have been sent or have failed to be."""
    tried = _EVENTS.where(_e.tenant_id == tenant_id, _e.attempts > 0, _e.notify_at.is_(None) | _e.problem.is_not(None))
    tried = tried if event_id is None else tried.where(_e.id == event_id)
    row = db.execute(tried.order_by(_e.id.desc()).limit(1)).first()
    return Event(*row) if row else None


def webhook(db: Connection, tenant_id: int) -> str | None:
    url: str | None = db.scalar(select(webhooks.c.url).filter_by(tenant_id=tenant_id))
    return url


def save_webhook(db: Connection, tenant_id: int, url: str | None) -> None:
    db.execute(update(budget_events).where(_e.tenant_id == tenant_id, _e.problem.is_not(None)).values(problem=None))
    if url is None:
        db.execute(delete(webhooks).filter_by(tenant_id=tenant_id))
    else:
        _save_webhook(db, [(tenant_id, url)])
