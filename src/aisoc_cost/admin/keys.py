"""Making, labelling and revoking keys, each by someone who may."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from aisoc_cost.admin import tenants
from aisoc_cost.budgets.changes import check_unlocked
from aisoc_cost.cost import clock
from aisoc_cost.cost.labels import parse_tags
from aisoc_cost.errors import Conflict, Forbidden, NotFound, UserError
from aisoc_cost.ledger import audit, keys
from aisoc_cost.ledger.audit import Actor
from aisoc_cost.ledger.keys import DEFAULT_SCOPES, NO_TENANT, OPERATOR_SCOPES, Key, Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.tenants import EVERY_TENANT

ALLOWS = {
    Scope.CALL: "Call models through the proxy",
    Scope.INGEST: "Report calls and traces, and write to runs",
    Scope.READ: "See costs, in the console and the API",
    Scope.ADMIN: "Change keys, prices, budgets, bills and the time zone",
    Scope.GATEWAY: "Send a gateway's callback, which may settle any tenant's call",
}
_OVER_ALL_TENANTS = frozenset({Scope.GATEWAY, Scope.OPERATOR})


class KeyLabels(BaseModel):
    """In a change, a field that is left out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = Field(None, description="What to call the key in reports.")
    user: str | None = Field(None, description="The user of all of its calls.")
    tags: dict[str, str] = Field({}, description="Tags on all of its calls.")
    models: tuple[str, ...] = Field((), description="Globs for the models that it may call. With none, any.")

    @classmethod
    def typed(
        cls, name: str | None, user: str | None, tags: Iterable[str] | None, models: Iterable[str] | None
    ) -> "KeyLabels":
        """From a command line or a form, where None leaves a label alone and blank text removes it."""
        given: dict[str, object] = {}
        for field, text in (("name", name), ("user", user)):
            if text is not None:
                given[field] = text.strip() or None
        if tags is not None:
            given["tags"] = parse_tags(tags)
        if models is not None:
            given["models"] = [glob.strip() for glob in models if glob.strip()]
        return cls.model_validate(given)


class KeyShape(KeyLabels):
    id: str
    tenant: str | None = Field(description="Null for an operator key.")
    scopes: list[Scope]
    created_at: datetime
    last_used_at: datetime | None = Field(description="To within five minutes.")
    revoked_at: datetime | None

    @classmethod
    def of(cls, key: Key) -> "KeyShape":
        return cls(
            **{name: getattr(key, name) for name in KeyLabels.model_fields},
            id=key.id,
            tenant=key.tenant_name or None,
            scopes=sorted(key.scopes),
            created_at=clock.to_datetime(key.created_at),
            last_used_at=clock.to_datetime(key.used_at) if key.used_at else None,
            revoked_at=clock.to_datetime(key.revoked_at) if key.revoked_at else None,
        )


class Made(NamedTuple):
    key: Key
    secret: str
    """It cannot be read again."""


def may_manage(by: Actor, scopes: Collection[Scope]) -> bool:
    """Keys that reach beyond one tenant are the operator's."""
    return audit.is_operator(by) or _OVER_ALL_TENANTS.isdisjoint(scopes)


def listed(who: Principal) -> list[Key]:
    with who.read() as db:
        return keys.listed(db, who.reach)


def create(who: Principal, labels: KeyLabels, scopes: Collection[Scope], request_id: str = "") -> Made:
    with who.write() as db:
        return add(db, who, who.owner_id, labels, scopes, request_id)


def create_with_tenant(who: Principal, tenant_name: str, labels: KeyLabels, scopes: Collection[Scope]) -> Made:
    """Make the tenant too, if there is none of that name."""
    with who.write(Scope.OPERATOR) as db:
        return add(db, who, tenants.ensure(db, who, tenant_name).id, labels, scopes)


def add(
    db: Connection,
    by: Actor,
    tenant_id: int,
    labels: KeyLabels,
    scopes: Collection[Scope] = DEFAULT_SCOPES,
    request_id: str = "",
) -> Made:
    """An operator key is made in NO_TENANT."""
    _require_manager(by, scopes)
    if not scopes:
        raise UserError("Choose at least one scope, or the key could do nothing.")
    if (Scope.OPERATOR in scopes) != (tenant_id == NO_TENANT):
        raise UserError("An operator key belongs to no tenant, and any other key to one. Name a tenant only for those.")
    if Scope.OPERATOR in scopes:
        if not set(scopes) <= set(OPERATOR_SCOPES):
            raise UserError("An operator key makes no calls, so it takes no other scope.")
        scopes = OPERATOR_SCOPES
    secret = keys.create(db, tenant_id, scopes, **labels.model_dump(), request_id=request_id)
    key = find(db, by, secret)
    _check_labels(db, by, key)
    audit.record(db, by, tenant_id, "key", f"Made key {key.title}, with {described(key)}.")
    return Made(key, secret)


def relabel(who: Principal, key_id: str, labels: KeyLabels) -> Key:
    """Calls already made keep the user and tags that they had."""
    with who.write() as db:
        old = changeable(db, who, key_id)
        if old.revoked_at:
            raise Conflict(f"Key {old.title} is revoked, so it cannot be changed.")
        new = replace(old, **labels.model_dump(exclude_unset=True))
        if new != old:
            keys.relabel(db, new)
            _check_labels(db, who, new, old)
            change = f"Changed key {old.title}, with {described(old)}, to {new.title}, with {described(new)}."
            audit.record(db, who, new.tenant_id, "key", change)
    return new


def revoke(who: Principal, key_or_id: str) -> Key:
    with who.write() as db:
        key = changeable(db, who, key_or_id)
        if keys.revoke(db, key.id):
            audit.record(db, who, key.tenant_id, "key", f"Revoked key {key.title}.")
        return find(db, who, key.id)


def get(who: Principal, key_id: str) -> Key:
    """A key that they may change."""
    with who.read() as db:
        return changeable(db, who, key_id)


def find(db: Connection, by: Actor, key_or_id: str) -> Key:
    """Another tenant's key is as unknown as one that was never made."""
    key = keys.get(db, keys.id_of(key_or_id))
    if key is None or (isinstance(by, Principal) and by.reach not in (EVERY_TENANT, key.tenant_id)):
        raise NotFound("No key has that id. The list of keys shows them.")
    return key


def changeable(db: Connection, by: Actor, key_or_id: str) -> Key:
    key = find(db, by, key_or_id)
    _require_manager(by, key.scopes)
    return key


def _require_manager(by: Actor, scopes: Collection[Scope]) -> None:
    if not may_manage(by, scopes):
        raise Forbidden("Only the operator can make or change gateway keys and operator keys.")


def _check_labels(db: Connection, by: Actor, key: Key, old: Key | None = None) -> None:
    if key.is_operator and (key.user or key.tags or key.models):
        raise UserError("An operator key makes no calls, so it takes a name, but no user, tags or models.")
    has_new_labels = old is None or (old.user, old.tags) != (key.user, key.tags)
    if has_new_labels and key.scopes & {Scope.CALL, Scope.INGEST}:
        check_unlocked(db, by, key.tenant_id, "keys")


def described(key: Key) -> str:
    parts: dict[str, Collection[str]] = {
        "scopes": sorted(key.scopes),
        "user": [key.user] if key.user else [],
        "tags": key.tag_pairs,
        "models": key.models,
    }
    return "; ".join(f"{name} {', '.join(values)}" for name, values in parts.items() if values)
