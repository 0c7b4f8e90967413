"""Making tenants, setting their time zones, and comparing them."""

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.budgets.changes import check_unlocked
from aisoc_cost.budgets.status import refusing
from aisoc_cost.cost.period import Period, check_zone
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import Conflict
from aisoc_cost.ledger import audit, tenants
from aisoc_cost.ledger.audit import Actor
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import by_value
from aisoc_cost.ledger.tenants import EVERY_TENANT, Tenant


class Row(Struct, frozen=True):
    tenant: Tenant
    totals: Totals
    refusing: str | None
    """Which of its budgets is refusing calls, in words."""


def listed(who: Principal) -> list[Tenant]:
    """Those that they can reach."""
    with who.read() as db:
        return tenants.every(db) if who.reach is EVERY_TENANT else [tenants.get(db, who.reach)]


def get(who: Principal) -> Tenant:
    with who.read() as db:
        return tenants.get(db, who.tenant_id)


def names(who: Principal) -> list[str]:
    """Of all tenants, whichever the operator has entered."""
    who.require(Scope.OPERATOR)
    with who.read() as db:
        return [tenant.name for tenant in tenants.every(db)]


def overview(who: Principal, period: Period) -> tuple[Totals, list[Row]]:
    """The sum of all tenants' calls, and every tenant with its own, the most expensive first."""
    who.require(Scope.OPERATOR)
    with who.read() as db:
        sums = by_value(db, who.query(period), "tenant")
        rows = [Row(tenant, sums.get(tenant.name, Totals()), refusing(db, tenant.id)) for tenant in tenants.every(db)]
    rows.sort(key=lambda row: (not row.totals.calls, row.totals.most_expensive_first))
    return Totals.sum(sums.values()), rows


def ensure(db: Connection, by: Actor, name: str) -> Tenant:
    is_new = tenants.add(db, name)
    tenant = tenants.named(db, name)
    if is_new:
        audit.record(db, by, tenant.id, "tenant", "Made the tenant.")
    return tenant


def create(who: Principal, name: str, time_zone: str) -> Tenant:
    with who.write(Scope.OPERATOR) as db:
        if any(tenant.name == name for tenant in tenants.every(db)):
            raise Conflict(f"There is already a tenant {name!r}. Choose another name.")
        return _set_time_zone(db, who, ensure(db, who, name).id, time_zone)


def set_time_zone(who: Principal, time_zone: str) -> Tenant:
    with who.write() as db:
        return _set_time_zone(db, who, who.tenant_id, time_zone)


def _set_time_zone(db: Connection, by: Actor, tenant_id: int, time_zone: str) -> Tenant:
    old = tenants.get_locked(db, tenant_id).time_zone
    if (time_zone := check_zone(time_zone)) != old:
        check_unlocked(db, by, tenant_id, "time_zone")
        tenants.set_time_zone(db, tenant_id, time_zone)
        audit.record(db, by, tenant_id, "tenant", f"Changed the time zone from {old} to {time_zone}.")
    return tenants.get(db, tenant_id)
