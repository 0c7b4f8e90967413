"""The people who have signed in to a tenant, and stopping them."""

from pydantic import Field
from sqlalchemy import Connection

from aisoc_cost.admin import roles
from aisoc_cost.budgets import status
from aisoc_cost.budgets.standing import Standing
from aisoc_cost.cost import wording
from aisoc_cost.cost.figures import Shape, WireTime, WireTotals
from aisoc_cost.cost.period import Period, local_today
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import Conflict, Forbidden, NotFound
from aisoc_cost.ledger import audit, grants, keys, people, tenants
from aisoc_cost.ledger.grants import Role
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.people import Membership, Person
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import by_value
from aisoc_cost.ledger.tenants import EVERY_TENANT, NO_TENANT


class PersonShape(Shape):
    name: str = Field(description="The user of their calls. It never changes.")
    full_name: str | None
    email: str | None = Field(description="Their address at their last sign-in, if it was verified.")
    role: Role | None = Field(description="Null if no grant covers them now.")
    disabled: bool
    last_sign_in: WireTime
    spend: WireTotals | None = Field(description="This month. Null for a key without the scope `read`.")
    groups: tuple[str, ...] = Field(exclude=True)
    allowances: list[Standing] = Field(exclude=True)
    """The fullest first. Over every tenant, none."""


def listed(who: Principal) -> list[PersonShape]:
    """Who has spent most this month comes first."""
    who.require(Scope.ADMIN)
    may_read, month = Scope.READ in who.scopes, Period.month_of(local_today(zone := who.time_zone()), zone)
    with who.read() as db:
        found, every = people.of_tenant(db, who.reach), grants.every(db)
        disabled = {
            one.person
            for one in people.memberships_of(db)
            if one.disabled_at and one.tenant_id in (NO_TENANT, who.reach)
        }
        spent = by_value(db, who.query(month, {"user": list(found)}), "user") if may_read else {}
        allowances = status.of_users(db, who.tenant_id, found) if may_read and who.reach is not EVERY_TENANT else {}
    rows = [
        PersonShape(
            name=name,
            full_name=person.identity.full_name,
            email=person.identity.email,
            role=roles.highest(
                access.role
                for tenant_id, access in roles.granted(every, person.identity).items()
                if who.reach in (EVERY_TENANT, tenant_id) or tenant_id == NO_TENANT
            ),
            disabled=name in disabled,
            last_sign_in=person.signed_in_at,
            groups=person.identity.groups,
            spend=spent.get(name, Totals()) if may_read else None,
            allowances=[one for one in allowances.get(name, ()) if one.has_a_share],
        )
        for name, person in found.items()
    ]
    return sorted(rows, key=lambda row: (row.spend or Totals()).most_expensive_first)


def disable(who: Principal, name: str) -> str:
    """End their sessions, and revoke every key that has them as its user. Says what was done."""
    with who.write() as db:
        person, memberships = _find(db, who, name)
        if person.name == (who.person and who.person.name):
            raise Conflict("You cannot disable yourself. Ask another admin.")
        if who.reach is not EVERY_TENANT and NO_TENANT in roles.in_force(db, person):
            raise Forbidden(f"{person.name} is an operator, so only the operator can disable them, in all tenants.")
        people.set_disabled(db, person.name, who.owner_id, True)
        people.end_sessions(db, person.name, who.reach)
        places = {one.tenant_id for one in memberships if who.reach in (EVERY_TENANT, one.tenant_id)}
        theirs = [key for key in keys.of_user(db, person.name) if key.tenant_id in places and keys.revoke(db, key.id)]
        for tenant_id in sorted(places):
            count = wording.counted(sum(key.tenant_id == tenant_id for key in theirs), "key")
            audit.record(db, who, tenant_id, "person", f"Disabled {person.name}, and revoked {count} of theirs.")
    return f"Disabled {person.name}, and revoked {wording.counted(len(theirs), 'key')} of theirs."


def enable(who: Principal, name: str) -> str:
    """Let them sign in again. Their old keys stay revoked."""
    with who.write() as db:
        person, memberships = _find(db, who, name)
        disabled = {one.tenant_id for one in memberships if one.disabled_at}
        if NO_TENANT in disabled and who.reach is not EVERY_TENANT:
            raise Conflict(f"The operator has disabled {person.name} in all tenants, and must enable them there.")
        if who.owner_id in disabled:
            people.set_disabled(db, person.name, who.owner_id, False)
            audit.record(db, who, who.owner_id, "person", f"Enabled {person.name}, who was disabled.")
    return f"{person.name} is enabled."


def _find(db: Connection, who: Principal, name: str) -> tuple[Person, list[Membership]]:
    """By their name in the ledger, or else by their address. It locks their tenants, so they make no key."""
    known, typed = people.of_tenant(db, who.reach), name.strip()
    at_address = [one for one in known.values() if one.identity.email == typed.lower()]
    if (person := known.get(typed) or max(at_address, key=lambda one: one.signed_in_at, default=None)) is None:
        raise NotFound("Nobody of that name has signed in here. The list of people shows who has.")
    tenants.lock(db, {one.tenant_id for one in people.memberships_of(db, person.name)})
    return person, people.memberships_of(db, person.name)
