"""Keys. They are random, and only their hashes are stored."""

import hashlib
import secrets
from collections.abc import Collection
from enum import StrEnum
from fnmatch import fnmatchcase
from itertools import islice

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, insert, select, update

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.evidence import MAX_ID_LENGTH, Evidence
from aisoc_cost.cost.labels import MAX_TAGS, check_tags, is_text
from aisoc_cost.dialects.protocol import KEY_PREFIX
from aisoc_cost.errors import Conflict, UserError
from aisoc_cost.ledger.rows import write_tags
from aisoc_cost.ledger.schema.access import keys, tenants
from aisoc_cost.ledger.sql import Condition, as_list
from aisoc_cost.ledger.tenants import EVERY_TENANT, Reach

MAX_MODELS = 100
# Stored as the tenant of what is the operator's alone. No tenant has this id.
NO_TENANT = 0


class Scope(StrEnum):
    CALL = "call"
    INGEST = "ingest"
    OWN = "own"
    READ = "read"
    ADMIN = "admin"
    GATEWAY = "gateway"
    OPERATOR = "operator"


DEFAULT_SCOPES = (Scope.CALL, Scope.INGEST, Scope.READ)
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

    def label(self, call: Evidence, *, trim: bool = False) -> Evidence:
        """The call under this key, whose labels outrank its own. Too many tags are refused, or with `trim` dropped."""
        tags = call.tags
        if self.tags:
            tags = {**self.tags, **(tags or {}), **self.tags}
            tags = dict(islice(tags.items(), MAX_TAGS)) if trim else tags
            if len(tags) > MAX_TAGS:
                check_tags(tags)
        return replace(call, key_id=self.id, user=self.user or call.user, tags=tags)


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
    request_id: str = "",
) -> str:
    """One `request_id` makes one key, however often it is sent."""
    key_id = digest(f"{tenant_id} {request_id or secrets.token_hex()}")[:10]
    if get(db, key_id):
        raise Conflict(f"This form has already made key {key_id}. If you did not copy it, revoke it and make another.")
    secret = f"{KEY_PREFIX}{key_id}-{secrets.token_hex(24)}"
    row = {"id": key_id, "digest": digest(secret), "tenant_id": tenant_id, "created_at": clock.now()}
    row |= _labels(name, user, tags or {}, models)
    db.execute(insert(keys).values(**row, scopes=" ".join(sorted(set(scopes)))))
    return secret


def relabel(db: Connection, key: Key) -> None:
    db.execute(update(keys).where(keys.c.id == key.id).values(_labels(key.name, key.user, key.tags, key.models)))


def _labels(name: str | None, user: str | None, tags: dict[str, str], models: Collection[str]) -> dict[str, str | None]:
    check_tags(tags)
    if not all(text is None or is_text(text) for text in (name, user, *models)):
        raise UserError(f"A key's name, its user and each of its models must have 1 to {MAX_ID_LENGTH} characters.")
    if len(models) > MAX_MODELS:
        raise UserError(f"A key lists at most {MAX_MODELS} models. Use a pattern, such as gpt-*.")
    return {"name": name, "user": user, "tags": write_tags(tags), "models": as_list(models) if models else None}


def id_of(key_or_id: str) -> str:
    return key_or_id.removeprefix(KEY_PREFIX).partition("-")[0]


def revoke(db: Connection, key_id: str) -> bool:
    """False if it was revoked already."""
    is_live = (keys.c.id == key_id) & keys.c.revoked_at.is_(None)
    return db.execute(update(keys).where(is_live).values(revoked_at=clock.now())).rowcount == 1


def note_use(db: Connection, key_id: str) -> None:
    db.execute(update(keys).where(keys.c.id == key_id).values(used_at=clock.now()))


def listed(db: Connection, tenant_id: Reach) -> list[Key]:
    return _find(db) if tenant_id is EVERY_TENANT else _find(db, keys.c.tenant_id == tenant_id)


def key_names(db: Connection, tenant_id: Reach) -> dict[str, str]:
    """By id, for the keys that have a name."""
    return {key.id: key.name for key in listed(db, tenant_id) if key.name}


def get(db: Connection, key_id: str) -> Key | None:
    return next(iter(_find(db, keys.c.id == key_id)), None)


def live(db: Connection, key_digest: str) -> Key | None:
    return next(iter(_find(db, keys.c.digest == key_digest, keys.c.revoked_at.is_(None))), None)


def _find(db: Connection, *conditions: Condition) -> list[Key]:
    query = (
        select(keys, tenants.c.name.label("tenant_name"))
        .outerjoin(tenants, tenants.c.id == keys.c.tenant_id)
        .where(*conditions)
    )
    return [
        Key(
            row.id,
            row.tenant_id,
            row.tenant_name or "",
            frozenset(map(Scope, row.scopes.split())),
            row.created_at,
            row.revoked_at,
            name=row.name,
            user=row.user,
            tags=msgspec.json.decode(row.tags or "{}"),
            models=tuple(msgspec.json.decode(row.models or "[]")),
            used_at=row.used_at,
        )
        for row in db.execute(query.order_by(keys.c.created_at))
    ]
