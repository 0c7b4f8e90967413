"""Signing in to the console and out of it: by the operator's link, by a key, or as a person."""

import secrets
from typing import NamedTuple

from sqlalchemy import Connection

from aisoc_cost.admin import roles
from aisoc_cost.admin.roles import Access
from aisoc_cost.cost import wording
from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.errors import Forbidden, NotFound, Unauthorized
from aisoc_cost.ledger import audit, grants, keys, people, sessions, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.grants import Role
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.people import Identity, Person
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.tenants import EVERY_TENANT, NO_TENANT

_MOST_NAMED = 3


class Session(NamedTuple):
    who: Principal
    token: str


class Sessions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def by_link(self, token: str) -> Session:
        with self._database.write() as db:
            key = sessions.key_of(db, token, is_link=True)
            if key is None or not sessions.end(db, token):
                raise Unauthorized("That link has been used, or has expired. Sign in with a key.")
            return Session(Principal.of_key(self._database, key), sessions.start(db, key.id))

    def by_key(self, secret: str) -> Session:
        with self._database.read() as db:
            key = keys.live(db, keys.digest(secret.strip()))
        if key is None:
            raise Unauthorized("That key is unknown, expired or revoked.")
        if key.scopes.isdisjoint({Scope.OWN, Scope.READ, Scope.ADMIN}):
            raise Unauthorized("That key cannot sign in, since it has none of the scopes own, read and admin.")
        with self._database.write() as db:
            return Session(Principal.of_key(self._database, key), sessions.start(db, key.id))

    def by_identity(self, identity: Identity, login: str, nonce: str) -> Session:
        """`login` is the provider's name for them, verified or not. `nonce` is good for one session."""
        with self._database.write() as db:
            # Before any refusal, so that the keys of someone who has left a group stop too.
            if person := people.refresh(db, identity):
                tenants.lock(db, {one.tenant_id for one in people.memberships_of(db, person.name)})
                roles.update_keys(db, keys.of_user(db, person.name), {person.name: person})
        with self._database.read() as db:
            has_grant = roles.granted(grants.every(db), identity)
            if not (access := roles.in_force(db, person) if person else has_grant):
                problem = "has been disabled" if has_grant else "has not been given access"
                raise Forbidden(f"The account {login} {problem}. Ask {_whom_to_ask(db, identity)}.")
        with self._database.write() as db:
            person = person or _add(db, identity, login)
            entered = [one.tenant_id for one in people.memberships_of(db, person.name) if one.tenant_id in access]
            who = _enter(
                db, self._database, person, access[NO_TENANT if NO_TENANT in access else min(entered[:1] or access)]
            )
            if (token := people.start_session(db, person.name, who.owner_id, nonce)) is None:
                raise Unauthorized("That sign-in has been used already. Sign in again.")
            return Session(who, token)

    def principal_of(self, token: str) -> Principal:
        """A person's role is worked out anew each time, so that a changed grant applies to open sessions."""
        with self._database.read() as db:
            if key := sessions.key_of(db, token):
                return Principal.of_key(self._database, key)
            if (session := people.in_session(db, token)) is None:
                raise Unauthorized("Your session has ended. Sign in again to go on." if token else "")
            person, tenant_id = session
            access = roles.in_force(db, person)
        if (theirs := access.get(NO_TENANT) or access.get(tenant_id)) is None:
            raise Unauthorized("Your access has been changed. Sign in again, or ask an admin.")
        return _principal(self._database, person, theirs)

    def impersonate(self, who: Principal, name: str) -> Session:
        """A session as one of a tenant's people, with no identity provider. It is for the demo alone."""
        with who.read() as db:
            person = people.of_tenant(db, who.tenant_id).get(name)
        if person is None:
            raise NotFound("This tenant has nobody of that name.")
        return self.by_identity(person.identity, name, secrets.token_hex())

    def end(self, token: str) -> None:
        with self._database.write() as db:
            sessions.end(db, token)
            people.end_session(db, token)


def enter(who: Principal, tenant_name: str | None) -> Principal:
    """As they act in the tenant that a page's address names. A person may have a role in several."""
    if who.person is None or who.is_operator or tenant_name in (None, who.tenant_name):
        return who.enter(tenant_name)
    with who.read_own() as db:
        theirs = {access.grant.tenant_name: access for access in roles.in_force(db, who.person).values()}
        entered = {one.tenant_id for one in people.memberships_of(db, who.person.name)}
    if tenant_name not in theirs:
        raise Forbidden("You have no role in a tenant of that name.")
    if theirs[tenant_name].grant.tenant_id in entered:
        return _principal(who.database, who.person, theirs[tenant_name])
    with who.write(Scope.OWN) as db:
        return _enter(db, who.database, who.person, theirs[tenant_name])


def _add(db: Connection, identity: Identity, login: str) -> Person:
    """Calls are booked to the name, so an address becomes one only if it is verified and nobody has had it."""
    suffix = keys.digest(f"{identity.issuer} {identity.subject}")
    suffixed = [f"{login[: MAX_ID_LENGTH - len(suffix) - 1]}#{suffix[:size]}" for size in (4, len(suffix))]
    for name in filter(None, [identity.email, *suffixed]):
        people.add(db, name, identity)
    person = people.refresh(db, identity)
    assert person
    return person


def _enter(db: Connection, database: Database, person: Person, access: Access) -> Principal:
    who = _principal(database, person, access)
    if all(one.tenant_id != who.owner_id for one in people.memberships_of(db, person.name)):
        audit.record(db, who, who.owner_id, "person", f"Signed in for the first time, with the role {access.role}.")
    people.enter(db, person.name, who.owner_id)
    return who


def _principal(database: Database, person: Person, access: Access) -> Principal:
    return Principal(
        database=database,
        title=person.name,
        scopes=roles.SCOPES[access.role],
        reach=EVERY_TENANT if access.role is Role.OPERATOR else access.grant.tenant_id,
        tenant_name=access.grant.tenant_name,
        user=person.name,
        person=person,
    )


def _whom_to_ask(db: Connection, identity: Identity) -> str:
    """Anyone may have an account at the provider, so only admins at the asker's own domain are named."""
    every, disabled = grants.every(db), {one.person for one in people.memberships_of(db) if one.disabled_at}
    admins = [
        person.identity.email
        for person in people.at_domain(db, identity.domain or "")
        if person.identity.email and person.name not in disabled
        if any(Scope.ADMIN in roles.SCOPES[access.role] for access in roles.granted(every, person.identity).values())
    ]
    return f"an admin: {wording.first_few(admins, _MOST_NAMED)}" if admins else "whoever runs this server"
