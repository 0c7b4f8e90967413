"""Making, labelling and revoking keys, each by someone who may."""

from collections.abc import Collection, Iterable
from datetime import date
from typing import Annotated, NamedTuple

from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from aisoc_cost.admin import tenants
from aisoc_cost.budgets.changes import check_unlocked
from aisoc_cost.cost import clock
from aisoc_cost.cost.amounts import SECONDS, length
from aisoc_cost.cost.figures import WireTime
from aisoc_cost.cost.labels import parse_tags
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.errors import Conflict, Forbidden, NotFound, UserError
from aisoc_cost.ledger import audit, keys
from aisoc_cost.ledger.keys import DEFAULT_SCOPES, DEFAULT_SCOPES_WITH_USER, OPERATOR_SCOPES, Key, Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.tenants import EVERY_TENANT, NO_TENANT, time_zone_of

ALLOWS = {
    Scope.CALL: "Call models through the proxy",
    Scope.INGEST: "Report calls and traces, and write to runs",
    Scope.OWN: "See its user's costs only",
    Scope.READ: "See everyone's costs",
    Scope.ADMIN: "Change keys, access, prices, budgets, bills and the time zone",
    Scope.GATEWAY: "Send a gateway's callback, which may settle any tenant's call",
}
MAX_GRACE_SECONDS = 30 * 86_400
_OVER_ALL_TENANTS = frozenset({Scope.GATEWAY, Scope.OPERATOR})


class KeyLabels(BaseModel):
    """In a change, a field that is left out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = Field(None, description="What to call the key in reports.")
    user: str | None = Field(None, description="The user of all of its calls.")
    tags: dict[str, str] = Field({}, description="Tags on all of its calls.")
    models: tuple[str, ...] = Field((), description="Globs for the models that it may call. With none, any.")
    expires: date | None = Field(None, description="The last day on which it works, in its tenant's time zone.")
    subscription: bool = Field(False, description="A monthly plan covers its calls. It is set only when it is made.")

    @classmethod
    def typed(
        cls,
        name: str | None,
        user: str | None,
        tags: Iterable[str] | None,
        models: Iterable[str] | None,
        expires: str | None = None,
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
        if expires is not None:
            given["expires"] = _day(expires.strip())
        return cls.model_validate(given)

    def applied_to(self, key: Key) -> Key:
        changes = self.model_dump(exclude_unset=True, exclude={"expires"})
        if "expires" in self.model_fields_set and self.expires != key.expires:
            last = self.expires and PeriodRequest(first=self.expires, last=self.expires).resolve(key.time_zone)
            if last and last.is_past:
                raise UserError(f"{self.expires} is past. Choose today or a later day, or revoke the key.")
            changes["expires_at"] = last and last.end
        return replace(key, **changes)


def _day(text: str) -> date | None:
    try:
        return None if text.lower() in ("", "none") else date.fromisoformat(text)
    except ValueError:
        raise UserError(f"{text[:40]!r} is not a day. Write the key's last day as 2027-06-30.") from None


class Rotation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    grace_seconds: Annotated[int, Field(ge=0, le=MAX_GRACE_SECONDS), SECONDS] = Field(
        0, description="How long the old secret goes on working."
    )


class KeyShape(KeyLabels):
    id: str
    tenant: str | None = Field(description="Null for an operator key.")
    scopes: list[Scope]
    created_at: WireTime
    last_used_at: WireTime | None = Field(description="To within five minutes.")
    revoked_at: WireTime | None
    is_personal: bool = Field(description="Its user made it, so their grant sets its scopes, labels and end.")
    old_secret_until: WireTime | None = Field(description="Null if it has never been rotated.")

    @classmethod
    def of(cls, key: Key) -> "KeyShape":
        same = (*KeyLabels.model_fields, "id", "is_personal", "created_at", "revoked_at")
        return cls(
            **{name: getattr(key, name) for name in same},
            tenant=key.tenant_name or None,
            scopes=sorted(key.scopes),
            last_used_at=key.used_at,
            old_secret_until=key.old_until,
        )


class NewSecret(NamedTuple):
    key: Key
    secret: str
    """It cannot be read again."""


def may_manage(who: Principal, scopes: Collection[Scope]) -> bool:
    """Keys that reach beyond one tenant are the operator's."""
    return who.is_operator or _OVER_ALL_TENANTS.isdisjoint(scopes)


def listed(who: Principal) -> list[Key]:
    with who.read() as db:
        return keys.listed(db, who.reach)


def default_scopes(labels: KeyLabels) -> tuple[Scope, ...]:
    scopes = DEFAULT_SCOPES_WITH_USER if labels.user else DEFAULT_SCOPES
    return tuple(scope for scope in scopes if not (labels.subscription and scope is Scope.CALL))


def create(who: Principal, labels: KeyLabels, scopes: Collection[Scope], seed: str | None = None) -> NewSecret:
    """A form that is sent twice has the same `seed`, and gets the same key."""
    with who.write() as db:
        return add(db, who, who.owner_id, labels, scopes, seed)


def create_with_tenant(who: Principal, tenant_name: str, labels: KeyLabels, scopes: Collection[Scope]) -> NewSecret:
    """Make the tenant too, if there is none of that name."""
    with who.write(Scope.OPERATOR) as db:
        return add(db, who, tenants.ensure(db, who, tenant_name).id, labels, scopes)


def add(
    db: Connection,
    who: Principal,
    tenant_id: int,
    labels: KeyLabels,
    scopes: Collection[Scope],
    seed: str | None = None,
) -> NewSecret:
    """An operator key is made in NO_TENANT."""
    secret = keys.new_secret(seed)
    zone = time_zone_of(db, EVERY_TENANT if tenant_id == NO_TENANT else tenant_id)
    key = labels.applied_to(Key(keys.id_of(secret), tenant_id, "", _checked(who, tenant_id, scopes), time_zone=zone))
    if keys.store(db, secret, key):
        _check_labels(db, who, key)
        audit.record(db, who, tenant_id, "key", f"Made key {key.title}, with {described(key)}.")
    return with_secret(db, secret)


def rotate(who: Principal, key_id: str, rotation: Rotation, seed: str | None = None) -> NewSecret:
    """A new secret for the same key, so that its labels, budgets and history stay. `seed` is as for `create`."""
    with who.write() as db:
        key, grace = _changeable(db, who, key_id), rotation.grace_seconds
        if not key.is_live:
            raise Conflict(
                f"Key {key.title} {'is revoked' if key.revoked_at else 'has expired'}, so it cannot be rotated."
            )
        _refuse_if_personal(key)
        if key.id != who.key_id:
            # Whoever rotates a key can call with it, as if they had made it.
            _check_labels(db, who, key)
        if keys.rotate(db, secret := keys.new_secret(seed, key.id), clock.now() + grace * clock.SECOND):
            old = f"works for another {length(grace)}" if grace else "has stopped"
            audit.record(db, who, key.tenant_id, "key", f"Rotated key {key.title}. Its old secret {old}.")
        return with_secret(db, secret)


def with_secret(db: Connection, secret: str) -> NewSecret:
    if (key := keys.live(db, keys.digest(secret))) is None:
        raise Conflict("This form was sent before, and the secret that it made has stopped working. Start again.")
    return NewSecret(key, secret)


def relabel(who: Principal, key_id: str, labels: KeyLabels, scopes: Collection[Scope] | None = None) -> Key:
    """Calls already made keep the user and tags that they had. A key that loses its user loses the scope own."""
    with who.write() as db:
        old = _changeable(db, who, key_id)
        if old.revoked_at:
            raise Conflict(f"Key {old.title} is revoked, so it cannot be changed.")
        _refuse_if_personal(old)
        new = labels.applied_to(old if scopes is None else replace(old, scopes=_checked(who, old.tenant_id, scopes)))
        if scopes is None and not new.user:
            new = replace(new, scopes=new.scopes - {Scope.OWN} or new.scopes)
        if new != old:
            keys.relabel(db, new)
            _check_labels(db, who, new, old)
            change = f"Changed key {old.title}, with {described(old)}, to {new.title}, with {described(new)}."
            audit.record(db, who, new.tenant_id, "key", change)
    return new


def revoke(who: Principal, key_or_id: str) -> Key:
    with who.write() as db:
        key = _changeable(db, who, key_or_id)
        if keys.revoke(db, key.id):
            audit.record(db, who, key.tenant_id, "key", f"Revoked key {key.title}.")
        return _find(db, who, key.id)


def get(who: Principal, key_id: str) -> Key:
    """A key that they may change."""
    with who.read() as db:
        return _changeable(db, who, key_id)


def _find(db: Connection, who: Principal, key_or_id: str) -> Key:
    """Another tenant's key is as unknown as one that was never made."""
    key = keys.get(db, keys.id_of(key_or_id))
    if key is None or who.reach not in (EVERY_TENANT, key.tenant_id):
        raise NotFound("No key has that id. The list of keys shows them.")
    return key


def _changeable(db: Connection, who: Principal, key_or_id: str) -> Key:
    key = _find(db, who, key_or_id)
    _require_manager(who, key.scopes)
    return key


def _require_manager(who: Principal, scopes: Collection[Scope]) -> None:
    if not may_manage(who, scopes):
        raise Forbidden("Only the operator can make or change gateway keys and operator keys.")


def _checked(who: Principal, tenant_id: int, scopes: Collection[Scope]) -> frozenset[Scope]:
    _require_manager(who, scopes)
    if not scopes:
        raise UserError("Choose at least one scope, or the key could do nothing.")
    if (Scope.OPERATOR in scopes) != (tenant_id == NO_TENANT):
        raise UserError("An operator key belongs to no tenant, and any other key to one. Name a tenant only for those.")
    if Scope.OPERATOR in scopes and not set(scopes) <= set(OPERATOR_SCOPES):
        raise UserError("An operator key makes no calls, so it takes no other scope.")
    return frozenset(OPERATOR_SCOPES if Scope.OPERATOR in scopes else scopes)


def _refuse_if_personal(key: Key) -> None:
    if key.is_personal:
        raise Conflict(f"{key.user} made key {key.title}, and it follows their grant. Change the grant, or revoke it.")


def _check_labels(db: Connection, who: Principal, key: Key, old: Key | None = None) -> None:
    if key.is_operator and (key.user or key.tags or key.models):
        raise UserError("An operator key makes no calls, so it takes a name, but no user, tags or models.")
    if old and old.subscription != key.subscription:
        raise UserError("Whether a key is a subscription's is set when it is made. Make another.")
    if key.subscription and key.scopes & {Scope.CALL, *_OVER_ALL_TENANTS}:
        raise UserError("A subscription's key only reports calls, so it cannot have the scope call or gateway.")
    if Scope.OWN in key.scopes and not key.user:
        raise UserError("The scope own shows one user's calls, so a key that has it needs a user.")
    has_new_labels = old is None or (old.user, old.tags) != (key.user, key.tags)
    if (key.scopes if has_new_labels or old is None else key.scopes - old.scopes) & {Scope.CALL, Scope.INGEST}:
        check_unlocked(db, who, key.tenant_id, "keys")


def owner(key: Key) -> str:
    return "the operator" if key.is_operator else f"tenant {key.tenant_name}"


def described(key: Key) -> str:
    parts: dict[str, Collection[str]] = {
        "scopes": sorted(key.scopes),
        "user": [key.user] if key.user else [],
        "tags": key.tag_pairs,
        "models": key.models,
        "calls covered by": ["a subscription"] if key.subscription else [],
        "last day": [str(key.expires)] if key.expires else [],
    }
    return "; ".join(f"{name} {', '.join(values)}" for name, values in parts.items() if values)
