"""Alerts are events whose words follow the spend that they are about."""

from collections.abc import Collection

from sqlalchemy import Connection, delete, select, update

from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.ledger.events import add_event
from aisoc_cost.ledger.schema.budgets import budget_events

TELL_AGAIN_TIMES = 10

_e = budget_events.c


def messages(db: Connection, tenant_id: int, kinds: Collection[str], limit: int) -> dict[str, str]:
    """Of the newest alerts, by key."""
    found = select(_e.key, _e.message).where(_e.tenant_id == tenant_id, _e.kind.in_(list(kinds)), _e.key.is_not(None))
    return dict(db.execute(found.order_by(_e.id.desc()).limit(limit)).all())


def save(db: Connection, tenant_id: int, kind: str, key: str, message: str, link: str, nano: NanoUsd | None) -> None:
    """Raise an alert, or reword it. At ten times the amount last told, a new event replaces it and is sent."""
    this = (_e.tenant_id == tenant_id) & (_e.key == key)
    old = db.execute(select(_e.id, _e.told_nano).where(this).with_for_update()).first()
    if old and not (nano and old.told_nano and nano >= TELL_AGAIN_TIMES * old.told_nano):
        db.execute(
            update(budget_events).where(this).values(message=message, link=link, told_nano=old.told_nano or nano)
        )
        return
    if old:
        db.execute(update(budget_events).where(this).values(key=None))
    if add_event(db, tenant_id, kind, message, link=link, key=key):
        db.execute(update(budget_events).where(this).values(told_nano=nano))
    if old:
        # Only now, or SQLite could give its id to the new event, which a webhook would then take for a repeat.
        db.execute(delete(budget_events).where(_e.id == old.id))
