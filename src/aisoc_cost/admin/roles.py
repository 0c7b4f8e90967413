"""What the grants give one person: a role in each tenant, and the settings of the keys that they make."""

from collections import defaultdict
from collections.abc import Iterable
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY
from aisoc_cost.ledger import grants, keys, people
from aisoc_cost.ledger.grants import Grant, Kind, Role
from aisoc_cost.ledger.keys import OPERATOR_SCOPES, Key, Scope
from aisoc_cost.ledger.people import Identity, Person
from aisoc_cost.ledger.tenants import NO_TENANT

# An identity provider does not say who has left, so a person's keys stop this long after their last sign-in.
KEY_LIFE = 30 * DAY
SCOPES = {
    Role.MEMBER: frozenset({Scope.OWN}),
    Role.VIEWER: frozenset({Scope.OWN, Scope.READ}),
    Role.ADMIN: frozenset({Scope.OWN, Scope.READ, Scope.ADMIN}),
    Role.OPERATOR: frozenset({Scope.OWN, *OPERATOR_SCOPES}),
}
_RANK = list(Role).index


class Access(Struct, frozen=True):
    """The result of all of someone's grants in one tenant."""

    role: Role
    """The highest of their roles."""
    grant: Grant
    """The one that sets their keys' labels: for their address, or else for a group, or else for their domain."""


def granted(every: Iterable[Grant], identity: Identity) -> dict[int, Access]:
    """By tenant, with the operator's role under NO_TENANT."""
    theirs = {("email", identity.email), ("domain", identity.domain), *(("group", name) for name in identity.groups)}
    matching = defaultdict(list)
    for grant in every:
        if (grant.kind, grant.value) in theirs:
            matching[grant.tenant_id].append(grant)
    return {
        tenant_id: Access(
            max((grant.role for grant in found), key=_RANK),
            min(found, key=lambda grant: (get_args(Kind).index(grant.kind), -_RANK(grant.role), grant.value)),
        )
        for tenant_id, found in matching.items()
    }


def highest(roles: Iterable[Role]) -> Role | None:
    return max(roles, key=_RANK, default=None)


def in_force(db: Connection, person: Person) -> dict[int, Access]:
    """As `granted`, less the tenants in which they are disabled."""
    disabled = {one.tenant_id for one in people.memberships_of(db, person.name) if one.disabled_at}
    found = {} if NO_TENANT in disabled else granted(grants.every(db), person.identity)
    return {tenant_id: access for tenant_id, access in found.items() if tenant_id not in disabled}


def under_grant(key: Key, person: Person, access: Access | None) -> Key:
    """A personal key with the scopes and labels of its person's grant. With no grant it is expired."""
    if access is None:
        return replace(key, expires_at=min(key.expires_at or 0, clock.now()))
    grant = access.grant
    scopes = frozenset({Scope.CALL, Scope.OWN, *[Scope.INGEST] * grant.may_ingest})
    return replace(key, scopes=scopes, tags=grant.tags, models=grant.models, expires_at=person.signed_in_at + KEY_LIFE)


def update_keys(db: Connection, found: Iterable[Key], persons: dict[str, Person]) -> None:
    """Bring the personal keys among these into line with their people's grants and last sign-ins."""
    every = grants.every(db)
    for key in found:
        if key.is_personal and not key.revoked_at and (person := persons.get(key.user or "")):
            new = under_grant(key, person, granted(every, person.identity).get(key.tenant_id))
            if new != key:
                keys.relabel(db, new)
