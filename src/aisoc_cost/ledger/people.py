"""People, the tenants that they have entered, and their sessions."""

import secrets

import msgspec
from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, delete, select, update

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import Micros
from aisoc_cost.ledger.keys import digest
from aisoc_cost.ledger.schema.people import memberships, people, person_sessions
from aisoc_cost.ledger.sessions import SESSION_LIFE
from aisoc_cost.ledger.sql import Condition, as_list, upsert
from aisoc_cost.ledger.tenants import Reach, in_reach

_p, _m, _s = people.c, memberships.c, person_sessions.c


class Identity(Struct, frozen=True, kw_only=True):
    """What an identity provider says of someone."""

    issuer: str
    subject: str
    full_name: str | None = None
    email: str | None = None
    """Only if it is verified, as is the domain."""
    domain: str | None = None
    groups: tuple[str, ...] = ()


class Person(Struct, frozen=True, kw_only=True):
    name: str
    """The user of their calls."""
    identity: Identity
    signed_in_at: Micros


class Membership(Struct, frozen=True):
    person: str
    tenant_id: int
    """NO_TENANT for the operator's role, and for someone who is disabled in every tenant."""
    entered_at: Micros
    disabled_at: Micros | None


def add(db: Connection, name: str, identity: Identity) -> None:
    """It does nothing if the name is taken, or the person is known."""
    db.execute(upsert(db.dialect, people).values(name=name, **_row(identity)).on_conflict_do_nothing())


def refresh(db: Connection, identity: Identity) -> Person | None:
    """Note a sign-in, if the person is known."""
    known = (_p.subject == identity.subject) & (_p.issuer == identity.issuer)
    db.execute(update(people).where(known).values(_row(identity)))
    return next(iter(_find(db, known).values()), None)


def get(db: Connection, name: str) -> Person | None:
    return _find(db, _p.name == name).get(name)


def of_tenant(db: Connection, tenant_id: Reach) -> dict[str, Person]:
    return _find(db, _p.name.in_(select(_m.person).where(in_reach(_m.tenant_id, tenant_id))))


def at_domain(db: Connection, domain: str) -> list[Person]:
    return list(_find(db, _p.domain == domain).values())


def _row(identity: Identity) -> dict[str, object]:
    return asdict(identity) | {"groups": as_list(identity.groups), "signed_in_at": clock.now()}


def _find(db: Connection, condition: Condition) -> dict[str, Person]:
    found = {}
    for row in db.execute(select(people).where(condition).order_by(_p.name)):
        said = {name: getattr(row, name) for name in ("issuer", "subject", "full_name", "email", "domain")}
        identity = Identity(**said, groups=tuple(msgspec.json.decode(row.groups)))
        found[row.name] = Person(name=row.name, identity=identity, signed_in_at=row.signed_in_at)
    return found


def memberships_of(db: Connection, name: str | None = None) -> list[Membership]:
    """With no name, everyone's. The tenant that was entered last comes first."""
    found = select(memberships) if name is None else select(memberships).where(_m.person == name)
    return [Membership(*row) for row in db.execute(found.order_by(_m.entered_at.desc()))]


def enter(db: Connection, name: str, tenant_id: int) -> None:
    _set_membership(db, name, tenant_id, entered_at=clock.now())


def set_disabled(db: Connection, name: str, tenant_id: int, disabled: bool) -> None:
    _set_membership(db, name, tenant_id, disabled_at=clock.now() if disabled else None)


def _set_membership(db: Connection, name: str, tenant_id: int, **changes: Micros | None) -> None:
    adding = upsert(db.dialect, memberships).values({"person": name, "tenant_id": tenant_id, "entered_at": 0} | changes)
    db.execute(adding.on_conflict_do_update(index_elements=[_m.person, _m.tenant_id], set_=changes))


def start_session(db: Connection, name: str, tenant_id: int, nonce: str) -> str | None:
    """A token that stands for the person in a browser. None if this sign-in has started a session already."""
    token, now = secrets.token_urlsafe(32), clock.now()
    db.execute(delete(person_sessions).where(_s.expires_at < now))
    row = {"digest": digest(token), "nonce": digest(nonce), "person": name, "tenant_id": tenant_id}
    adding = upsert(db.dialect, person_sessions).values(**row, expires_at=now + SESSION_LIFE, has_ended=False)
    return token if db.scalar(adding.on_conflict_do_nothing().returning(_s.digest)) else None


def in_session(db: Connection, token: str) -> tuple[Person, int] | None:
    """Whose session it is, and in which tenant."""
    is_live = (_s.digest == digest(token)) & (_s.expires_at > clock.now()) & ~_s.has_ended
    session = db.execute(select(_s.person, _s.tenant_id).where(is_live)).first()
    return (person, session.tenant_id) if session and (person := get(db, session.person)) else None


def end_session(db: Connection, token: str) -> None:
    db.execute(update(person_sessions).where(_s.digest == digest(token)).values(has_ended=True))


def end_sessions(db: Connection, name: str, tenant_id: Reach) -> None:
    db.execute(
        update(person_sessions).where(_s.person == name, in_reach(_s.tenant_id, tenant_id)).values(has_ended=True)
    )
