"""Signing in to the console and out of it."""

from typing import NamedTuple

from aisoc_cost.errors import Unauthorized
from aisoc_cost.ledger import keys, sessions
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal


class Session(NamedTuple):
    who: Principal
    token: str


def by_link(database: Database, token: str) -> Session:
    with database.write() as db:
        key = sessions.key_of(db, token, is_link=True)
        if key is None or not sessions.end(db, token):
            raise Unauthorized("That link has been used, or has expired. Sign in with a key.")
        return Session(Principal.of_key(database, key), sessions.start(db, key.id))


def by_key(database: Database, secret: str) -> Session:
    with database.read() as db:
        key = keys.live(db, keys.digest(secret.strip()))
    if key is None:
        raise Unauthorized("That key is unknown or revoked.")
    if key.scopes.isdisjoint({Scope.OWN, Scope.READ, Scope.ADMIN}):
        raise Unauthorized("That key cannot sign in, since it has none of the scopes own, read and admin.")
    with database.write() as db:
        return Session(Principal.of_key(database, key), sessions.start(db, key.id))


def principal_of(database: Database, token: str) -> Principal | None:
    with database.read() as db:
        key = sessions.key_of(db, token)
    return Principal.of_key(database, key) if key else None


def end(database: Database, token: str) -> None:
    with database.write() as db:
        sessions.end(db, token)
