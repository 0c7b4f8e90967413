"""Tenants. Locking a tenant's row is what orders changes to its ledger across replicas."""

import secrets
import unicodedata
import uuid
from collections.abc import Collection, Iterable
from enum import Enum
from functools import cache
from typing import Any, Final

from msgspec import Struct
from sqlalchemy import Connection, Dialect, delete, exists, select, true, update

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import Day, Micros
from aisoc_cost.cost.labels import check_name
from aisoc_cost.errors import Conflict, NotFound
from aisoc_cost.ledger.schema import metadata
from aisoc_cost.ledger.schema.access import audit_log, tenants
from aisoc_cost.ledger.schema.bills import bill_lines
from aisoc_cost.ledger.schema.calls import calls, open_calls
from aisoc_cost.ledger.schema.runs import runs
from aisoc_cost.ledger.schema.totals import pruned_totals
from aisoc_cost.ledger.sql import Condition, Expression, among, as_list, upsert


class EveryTenant(Enum):
    """The operator's view. It is a value of its own, so that a missing or zero id can never stand for it."""

    EVERY_TENANT = "every tenant"


EVERY_TENANT: Final = EveryTenant.EVERY_TENANT
# Stored as the tenant of what is the operator's alone. No tenant has this id.
NO_TENANT = 0

Reach = int | EveryTenant
"""One tenant's id, or every tenant."""


class Tenant(Struct, frozen=True):
    id: int
    name: str
    uuid: str
    price_revision: int
    frozen_before: Day
    time_zone: str
    swept_at: Micros
    pruned_by_0001: Day
    budget_revision: int
    gross_change_nano: int
    gross_change_tokens: int
    digest_key: str
    removed_at: Micros | None


_PRESENT = tenants.c.removed_at.is_(None)


def in_reach(tenant_id: Expression, reach: Reach) -> Condition:
    return true() if reach is EVERY_TENANT else tenant_id == reach


def add(db: Connection, name: str) -> bool:
    """False if there is such a tenant already."""
    check_name(name, "A tenant's")
    # They are read once, since another replica may add this very tenant at any moment.
    known = every(db)
    if any(tenant.name == name for tenant in known):
        return False
    _check_free(known, name)
    row = {"name": name, "uuid": str(uuid.uuid4()), "digest_key": secrets.token_hex(32)}
    adding = upsert(db.dialect, tenants).values(row).on_conflict_do_nothing()
    return db.scalar(adding.returning(tenants.c.id)) is not None


def alike(known: Iterable[Tenant], name: str) -> Tenant | None:
    """The tenant whose name people would take for this one."""

    def folded(text: str) -> list[str]:
        return unicodedata.normalize("NFKC", text).casefold().split()

    return next((tenant for tenant in known if folded(tenant.name) == folded(name)), None)


def _check_free(known: Iterable[Tenant], name: str) -> None:
    if other := alike(known, name):
        raise Conflict(f"There is already a tenant {other.name!r}. Use that one, or choose another name.")


def rename(db: Connection, tenant_id: int, name: str) -> None:
    check_name(name, "A tenant's")
    _check_free((tenant for tenant in every(db) if tenant.id != tenant_id), name)
    db.execute(update(tenants).where(tenants.c.id == tenant_id).values(name=name))


def contents(db: Connection, tenant_id: int) -> list[str]:
    """Which of calls, runs and bills it has."""
    kinds = {"calls": (calls, open_calls, pruned_totals), "runs": (runs,), "bills": (bill_lines,)}
    return [
        kind
        for kind, tables in kinds.items()
        if any(db.scalar(select(exists().where(table.c.tenant_id == tenant_id))) for table in tables)
    ]


def remove(db: Connection, tenant: Tenant) -> None:
    """All that is the tenant's goes, but for its audit log. Its name becomes free."""
    for table in metadata.sorted_tables:
        if "tenant_id" in table.c and table is not audit_log:
            db.execute(delete(table).where(table.c.tenant_id == tenant.id))
    name = f"{tenant.name} (removed, {tenant.uuid[:8]})"
    db.execute(update(tenants).where(tenants.c.id == tenant.id).values(name=name, removed_at=clock.now()))


def ensure(db: Connection, name: str) -> Tenant:
    add(db, name)
    return named(db, name)


def set_time_zone(db: Connection, tenant_id: int, time_zone: str) -> None:
    db.execute(update(tenants).where(tenants.c.id == tenant_id).values(time_zone=time_zone))


def named(db: Connection, name: str) -> Tenant:
    if row := db.execute(select(tenants).where(tenants.c.name == name, _PRESENT)).first():
        return Tenant(*row)
    known = ", ".join(tenant.name for tenant in every(db)[:10]) or "none"
    raise NotFound(f"There is no tenant {name!r} (there are: {known}). `aisoc-cost keys create --tenant` makes one.")


def get(db: Connection, tenant_id: int) -> Tenant:
    return by_id(db, [tenant_id])[tenant_id]


def every(db: Connection) -> list[Tenant]:
    return [Tenant(*row) for row in db.execute(select(tenants).where(_PRESENT).order_by(tenants.c.name))]


@cache
def _by_id(dialect: Dialect, *, locking: bool) -> Any:
    these = select(tenants).where(among(dialect, "ids", tenants.c.id))
    return these.order_by(tenants.c.id).with_for_update() if locking else these


def by_id(db: Connection, ids: Collection[int], *, locking: bool = False) -> dict[int, Tenant]:
    return {row[0]: Tenant(*row) for row in db.execute(_by_id(db.dialect, locking=locking), {"ids": as_list(ids)})}


def lock(db: Connection, ids: Collection[int]) -> dict[int, Tenant]:
    """Hold these tenants until the transaction ends. Call it once, first, so that locks are taken in one order."""
    return by_id(db, ids, locking=True)


def get_locked(db: Connection, tenant_id: int) -> Tenant:
    return lock(db, [tenant_id])[tenant_id]


def time_zone_of(db: Connection, tenant_id: Reach) -> str:
    """A view over every tenant goes by UTC."""
    return "UTC" if tenant_id is EVERY_TENANT else get(db, tenant_id).time_zone
