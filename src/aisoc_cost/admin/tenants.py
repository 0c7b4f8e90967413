"""Making, renaming and removing tenants, setting their time zones, and comparing them."""

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.budgets.changes import check_unlocked
from aisoc_cost.budgets.status import refusing
from aisoc_cost.cost.period import Period, check_zone
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import Conflict
from aisoc_cost.ledger import audit, bills, tenants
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


def ensure(db: Connection, who: Principal, name: str) -> Tenant:
    is_new = tenants.add(db, name)
    tenant = tenants.named(db, name)
    if is_new:
        audit.record(db, who, tenant.id, "tenant", "Made the tenant.")
    return tenant


def create(who: Principal, name: str, time_zone: str) -> Tenant:
    with who.write(Scope.OPERATOR) as db:
        if any(tenant.name == name for tenant in tenants.every(db)):
            raise Conflict(f"There is already a tenant {name!r}. Choose another name.")
        return _set_time_zone(db, who, ensure(db, who, name).id, time_zone)


def change(who: Principal, name: str | None = None, time_zone: str | None = None) -> Tenant:
    """What is None stays as it is. Closed statements keep the name and the zone that they had."""
    with who.write() as db:
        old = tenants.get_locked(db, who.tenant_id).name
        if name is not None and name != old:
            who.require(Scope.OPERATOR)
            tenants.rename(db, who.tenant_id, name)
            for account in bills.accounts(db):
                members = sorted(name if one == old else one for one in account.tenants)
                bills.set_account(db, replace(account, tenants=members))
            audit.record(db, who, who.tenant_id, "tenant", f"Renamed the tenant from {old} to {name}.")
        if time_zone is not None:
            _set_time_zone(db, who, who.tenant_id, time_zone)
        return tenants.get(db, who.tenant_id)


def why_not_removable(who: Principal) -> str | None:
    """Why their tenant cannot be removed."""
    who.require(Scope.OPERATOR)
    with who.read() as db:
        return _why_not_removable(db, tenants.get(db, who.tenant_id))


def remove(who: Principal) -> None:
    """Only an empty tenant can go. Its keys, grants, budgets and prices go with it."""
    with who.write(Scope.OPERATOR) as db:
        tenant = tenants.get_locked(db, who.tenant_id)
        if why := _why_not_removable(db, tenant):
            raise Conflict(why)
        audit.record(db, who, tenant.id, "tenant", "Removed the tenant, with its keys and settings.")
        tenants.remove(db, tenant)


def _why_not_removable(db: Connection, tenant: Tenant) -> str | None:
    if held := tenants.contents(db, tenant.id):
        return f"{tenant.name} has {held[0]}, and only an empty tenant can be removed."
    if shared := [account.name for account in bills.accounts(db) if tenant.name in account.tenants]:
        return f"{tenant.name} shares the provider account {shared[0]}. Take it out of that first."
    return f"{tenant.name} is the only tenant. Rename it instead." if len(tenants.every(db)) == 1 else None


def _set_time_zone(db: Connection, who: Principal, tenant_id: int, time_zone: str) -> Tenant:
    old = tenants.get_locked(db, tenant_id).time_zone
    if (time_zone := check_zone(time_zone)) != old:
        check_unlocked(db, who, tenant_id, "time_zone")
        tenants.set_time_zone(db, tenant_id, time_zone)
        audit.record(db, who, tenant_id, "tenant", f"Changed the time zone from {old} to {time_zone}.")
    return tenants.get(db, tenant_id)
