"""Keys. They are random, and only their hashes are stored."""

import hashlib
import secrets
from collections.abc import Collection, Iterable
from datetime import date
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, Dialect, RowMapping, select, update

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.evidence import MAX_ID_LENGTH, Evidence
from aisoc_cost.cost.labels import MAX_TAGS, check_tags, is_text
from aisoc_cost.cost.period import local_date
from aisoc_cost.dialects.protocol import KEY_PREFIX
from aisoc_cost.errors import Forbidden, UserError
from aisoc_cost.ledger.rows import write_tags
from aisoc_cost.ledger.schema.access import keys, tenants
from aisoc_cost.ledger.sql import Condition, among, as_list, upsert
from aisoc_cost.ledger.tenants import Reach, in_reach

MAX_MODELS = 100

_ALL = select(keys, tenants.c.name.label("tenant_name"), tenants.c.time_zone).outerjoin(
    tenants, tenants.c.id == keys.c.tenant_id
)
_AS_STORED = ("name", "user", "created_at", "revoked_at", "used_at", "expires_at", "old_until")


class Scope(StrEnum):
    CALL = "call"
    INGEST = "ingest"
    OWN = "own"
    READ = "read"
    ADMIN = "admin"
    GATEWAY = "gateway"
    OPERATOR = "operator"


DEFAULT_SCOPES = (Scope.CALL, Scope.INGEST, Scope.READ)
DEFAULT_SCOPES_WITH_USER = (Scope.CALL, Scope.INGEST, Scope.OWN)
OPERATOR_SCOPES = (Scope.OPERATOR, Scope.READ, Scope.ADMIN)


class Key(Struct, frozen=True):
    id: str
    tenant_id: int
    tenant_name: str
    scopes: frozenset[Scope]
    created_at: Micros = 0
    revoked_at: Micros | None = None
    name: str | None = None
    user: str | None = None
    tags: dict[str, str] = {}
    models: tuple[str, ...] = ()
    """Globs for the names that it may ask for. With none, it may ask for any."""
    used_at: Micros | None = None
    expires_at: Micros | None = None
    old_until: Micros | None = None
    """When the secret from before its last rotation stops working."""
    time_zone: str = "UTC"
    is_personal: bool = False
    """Its user made it while signed in."""
    subscription: bool = False
    """A plan that is paid by the month covers all of its calls."""

    @property
    def is_live(self) -> bool:
        return not self.revoked_at and (self.expires_at is None or clock.now() < self.expires_at)

    @property
    def expires(self) -> date | None:
        """The last day on which it works."""
        return None if self.expires_at is None else local_date(self.expires_at - 1, self.time_zone)

    @property
    def is_operator(self) -> bool:
        return Scope.OPERATOR in self.scopes

    @property
    def title(self) -> str:
        return f"{self.id} ({self.name})" if self.name else self.id

    @property
    def tag_pairs(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.tags.items()]

    def may_call(self, model: str) -> bool:
        return not self.models or any(fnmatchcase(model, glob) for glob in self.models)

    def check_models(self, models: Iterable[str]) -> None:
        for model in models:
            if not self.may_call(model):
                raise Forbidden(f"This key may not call {model[:200]!r}. It may call {', '.join(self.models)}.")

    def label(self, call: Evidence, *, trim: bool = False) -> Evidence:
        """The call under this key, whose labels outrank its own. Too many tags are refused, or with `trim` dropped."""
        tags = call.tags
        if self.tags:
            tags = {**self.tags, **(tags or {}), **self.tags}
            tags = dict(islice(tags.items(), MAX_TAGS)) if trim else tags
            if len(tags) > MAX_TAGS:
                check_tags(tags)
        return replace(
            call,
            key_id=self.id,
            user=self.user or call.user,
            tags=tags,
            subscription=call.subscription or self.subscription,
        )


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(
    db: Connection,
    tenant_id: int,
    scopes: Collection[Scope],
    *,
    name: str | None = None,
    user: str | None = None,
    tags: dict[str, str] | None = None,
    models: Collection[str] = (),
) -> str:
    secret = new_secret()
    key = Key(id_of(secret), tenant_id, "", frozenset(scopes), name=name, user=user, tags=tags or {})
    store(db, secret, replace(key, models=tuple(models)))
    return secret


def new_secret(seed: str | None = None, key_id: str | None = None) -> str:
    """The same `seed` gives the same secret, so it must be as hard to guess. With `key_id`, it is for that key."""
    random = digest(seed or secrets.token_hex())
    return f"{KEY_PREFIX}{key_id or random[:10]}-{random[16:]}"


def store(db: Connection, secret: str, key: Key) -> bool:
    """False if there is such a key already."""
    row = {"id": key.id, "digest": digest(secret), "tenant_id": key.tenant_id, "created_at": clock.now()}
    row |= {"is_personal": key.is_personal, "subscription": key.subscription}
    adding = upsert(db.dialect, keys).values(**row, **_labels(key))
    return db.scalar(adding.on_conflict_do_nothing().returning(keys.c.id)) is not None


def rotate(db: Connection, secret: str, old_until: Micros) -> bool:
    """Give a key this secret. False if it has had it already."""
    k, new = keys.c, digest(secret)
    is_new = (k.id == id_of(secret)) & (k.digest != new) & k.old_digest.is_distinct_from(new)
    changes = {"digest": new, "old_digest": k.digest, "old_until": old_until}
    return db.execute(update(keys).where(is_new).values(changes)).rowcount == 1


def relabel(db: Connection, key: Key) -> None:
    db.execute(update(keys).where(keys.c.id == key.id).values(_labels(key)))


def check_labels(key: Key) -> None:
    check_tags(key.tags)
    if not all(text is None or is_text(text) for text in (key.name, key.user, *key.models)):
        raise UserError(f"A key's name, its user and each of its models must have 1 to {MAX_ID_LENGTH} characters.")
    if len(key.models) > MAX_MODELS:
        raise UserError(f"A key lists at most {MAX_MODELS} models. Use a pattern, such as gpt-*.")


def _labels(key: Key) -> dict[str, object]:
    check_labels(key)
    row = {"name": key.name, "user": key.user, "tags": write_tags(key.tags), "expires_at": key.expires_at}
    return {**row, "scopes": " ".join(sorted(key.scopes)), "models": as_list(key.models) if key.models else None}


def id_of(key_or_id: str) -> str:
    return key_or_id.removeprefix(KEY_PREFIX).partition("-")[0]


def revoke(db: Connection, key_id: str) -> bool:
    """False if it was revoked already."""
    is_live = (keys.c.id == key_id) & keys.c.revoked_at.is_(None)
    return db.execute(update(keys).where(is_live).values(revoked_at=clock.now())).rowcount == 1


def note_use(db: Connection, key_ids: Collection[str]) -> None:
    db.execute(update(keys).where(keys.c.id.in_(key_ids)).values(used_at=clock.now()))


def listed(db: Connection, tenant_id: Reach) -> list[Key]:
    return _find(db, in_reach(keys.c.tenant_id, tenant_id))


def of_user(db: Connection, user: str) -> list[Key]:
    """In every tenant."""
    return _find(db, keys.c.user == user)


def owners(db: Connection, tenant_id: int) -> dict[str, str]:
    """By id, the person who made each personal key, revoked or not."""
    found = select(keys.c.id, keys.c.user).where(keys.c.tenant_id == tenant_id, keys.c.is_personal)
    return dict(db.execute(found).all())


def key_names(db: Connection, tenant_id: Reach, user: str | None = None) -> dict[str, str]:
    """By id, for the keys that have a name. With `user`, only theirs."""
    found = select(keys.c.id, keys.c.name).where(in_reach(keys.c.tenant_id, tenant_id), keys.c.name != "")
    return dict(db.execute(found if user is None else found.filter_by(user=user)).all())


def get(db: Connection, key_id: str) -> Key | None:
    return next(iter(_find(db, keys.c.id == key_id)), None)


def live(db: Connection, key_digest: str) -> Key | None:
    return live_by_digest(db, [key_digest]).get(key_digest)


def live_by_digest(db: Connection, digests: Iterable[str]) -> dict[str, Key]:
    """A key that has just been rotated is there under its old digest too."""
    found = {}
    for row in db.execute(_by_digest(db.dialect), {"digests": as_list(digests)}).mappings():
        if (key := _to_key(row)).is_live:
            found[row["digest"]] = key
            if (key.old_until or 0) > clock.now():
                found[row["old_digest"]] = key
    return found


@cache
def _by_digest(dialect: Dialect) -> Any:
    return _ALL.where(among(dialect, "digests", keys.c.digest) | among(dialect, "digests", keys.c.old_digest))


def _find(db: Connection, condition: Condition) -> list[Key]:
    return list(map(_to_key, db.execute(_ALL.where(condition).order_by(keys.c.created_at)).mappings()))


def _to_key(row: RowMapping) -> Key:
    return Key(
        id=row["id"],
        tenant_id=row["tenant_id"],
        tenant_name=row["tenant_name"] or "",
        scopes=frozenset(map(Scope, row["scopes"].split())),
        tags=msgspec.json.decode(row["tags"] or "{}"),
        models=tuple(msgspec.json.decode(row["models"] or "[]")),
        time_zone=row["time_zone"] or "UTC",
        is_personal=row["is_personal"],
        subscription=row["subscription"],
        **{name: row[name] for name in _AS_STORED},
    )
