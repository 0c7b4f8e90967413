"""The audit log: who changed what, and when. Entries are only ever added."""

from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection, insert, select

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.period import Period
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.schema.access import audit_log, tenants
from aisoc_cost.ledger.tenants import NO_TENANT, Reach, in_reach

Actor = Principal | Literal["the server"]
SERVER: Actor = "the server"
Subject = Literal["ledger", "tenant", "key", "grant", "person", "price", "budget", "bill", "statement"]

_a = audit_log.c


class Entry(Struct, frozen=True):
    id: int
    at: Micros
    tenant: str | None
    key_id: str | None
    actor: str
    subject: Subject
    change: str


class Only(Struct, frozen=True, kw_only=True):
    """Which entries to list. The two texts match any part, in either letter case."""

    actor: str | None = None
    text: str | None = None
    subject: Subject | None = None
    period: Period | None = None


def is_operator(by: Actor) -> bool:
    return isinstance(by, str) or by.is_operator


def record(db: Connection, by: Actor, tenant_id: int, subject: Subject, change: str) -> None:
    """Call it in the transaction that makes the change. `change` is a sentence that the tenant's admins will read."""
    entry = {"at": clock.now(), "tenant_id": tenant_id, "subject": subject, "change": change}
    key_id, actor = (None, by) if isinstance(by, str) else (by.key_id, by.title)
    db.execute(insert(audit_log).values(**entry, key_id=key_id, actor=actor))


def history(db: Connection, tenant_id: Reach, only: Only, limit: int, before: int | None = None) -> list[Entry]:
    """Newest first."""
    query = select(_a.id, _a.at, tenants.c.name, _a.key_id, _a.actor, _a.subject, _a.change)
    query = query.outerjoin(tenants, tenants.c.id == _a.tenant_id).where(in_reach(_a.tenant_id, tenant_id))
    for column, part in ((_a.actor, only.actor), (_a.change, only.text)):
        query = query.where(column.icontains(part.strip(), autoescape=True)) if part else query
    if only.subject:
        query = query.where(_a.subject == only.subject)
    if only.period:
        query = query.where(_a.at >= only.period.start, _a.at < only.period.end)
    if before is not None:
        query = query.where(_a.id < before)
    return [Entry(*row) for row in db.execute(query.order_by(_a.id.desc()).limit(limit))]


def has_started(db: Connection) -> bool:
    """Whether a server has ever run on this ledger."""
    return db.scalar(select(_a.id).where(_a.tenant_id == NO_TENANT, _a.subject == "ledger").limit(1)) is not None
