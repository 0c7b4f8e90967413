"""Tenants, keys and the audit log."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from msgspec.structs import asdict
from pydantic import BaseModel, ConfigDict, Field

from aisoc_cost.admin import audit, keys, tenants
from aisoc_cost.admin.keys import KeyLabels, KeyShape, Rotation
from aisoc_cost.cost import clock
from aisoc_cost.ledger.audit import Only, Subject
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.api.access import Operator, WideAdmin, key_with
from aisoc_cost.server.dependencies import Cursor, Id, PathId
from aisoc_cost.server.parameters import PeriodParameters

router = APIRouter(tags=["administration"])


class TenantSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str | None = Field(None, description="Only the operator can rename a tenant.")
    time_zone: str | None = Field(None, examples=["Europe/Berlin"])


class TenantShape(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    time_zone: str = "UTC"


class NewKey(KeyLabels):
    scopes: tuple[Scope, ...] | None = Field(
        None, description="A new key gets `call`, `ingest` and `read`, or if it has a user, `own` in place of `read`."
    )

    @property
    def labels(self) -> KeyLabels:
        return KeyLabels(**self.model_dump(exclude={"scopes"}, exclude_unset=True))


class MadeKey(KeyShape):
    key: str = Field(description="It cannot be shown again.")


class AuditEntry(BaseModel):
    at: datetime
    tenant: str | None = Field(description="Null for a change that only the operator sees.")
    key_id: str | None = Field(description="Null for a person, the command line and the server.")
    actor: str
    subject: Subject
    change: str


class AuditPage(BaseModel):
    items: list[AuditEntry]
    next_cursor: str | None


@router.get("/tenants")
def list_tenants(who: Annotated[Principal, Depends(key_with(Scope.READ, Scope.ADMIN))]) -> list[TenantShape]:
    """A tenant's key gets only its own."""
    return [TenantShape.model_validate(tenant, from_attributes=True) for tenant in tenants.listed(who)]


@router.post("/tenants")
def create_tenant(who: Operator, new: TenantShape) -> TenantShape:
    return TenantShape.model_validate(tenants.create(who, new.name, new.time_zone), from_attributes=True)


@router.patch("/tenants/{name}")
def set_tenant(who: WideAdmin, name: PathId, settings: TenantSettings) -> TenantShape:
    """What is left out stays."""
    changed = tenants.change(who.enter(name), settings.name, settings.time_zone)
    return TenantShape.model_validate(changed, from_attributes=True)


@router.delete("/tenants/{name}", status_code=204)
def remove_tenant(who: Operator, name: PathId) -> None:
    """Only one that has no calls, runs or bills. Its keys and settings go with it."""
    tenants.remove(who.enter(name))


@router.get("/keys")
def list_keys(who: WideAdmin) -> list[KeyShape]:
    return [KeyShape.of(key) for key in keys.listed(who)]


@router.post("/keys")
def create_key(who: WideAdmin, new: NewKey) -> MadeKey:
    """Only the operator may ask for the scope `gateway` or, naming no tenant, `operator`."""
    key, secret = keys.create(who, new.labels, keys.default_scopes(new) if new.scopes is None else new.scopes)
    return MadeKey(**dict(KeyShape.of(key)), key=secret)


@router.patch("/keys/{key_id}")
def relabel_key(who: WideAdmin, key_id: PathId, change: NewKey) -> KeyShape:
    return KeyShape.of(keys.relabel(who, key_id, change.labels, change.scopes))


@router.post("/keys/{key_id}/rotate")
def rotate_key(who: WideAdmin, key_id: PathId, rotation: Rotation | None = None) -> MadeKey:
    """Give the key a new secret. Its labels, budgets and history stay."""
    key, secret = keys.rotate(who, key_id, rotation or Rotation())
    return MadeKey(**dict(KeyShape.of(key)), key=secret)


@router.delete("/keys/{key_id}")
def revoke_key(who: WideAdmin, key_id: PathId) -> KeyShape:
    return KeyShape.of(keys.revoke(who, key_id))


@router.get("/audit")
def list_changes(
    who: WideAdmin,
    asked: PeriodParameters,
    actor: Annotated[Id | None, Query(description="Part of the name of the person or key that made it.")] = None,
    text: Annotated[Id | None, Query(description="Part of the words of the change.")] = None,
    subject: Subject | None = None,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
    cursor: Cursor = None,
) -> AuditPage:
    """Who changed what, newest first."""
    only = Only(actor=actor, text=text, subject=subject, period=asked.given(who.time_zone()))
    page = audit.history(who, only, limit, cursor)
    items = [AuditEntry(**asdict(entry) | {"at": clock.to_datetime(entry.at)}) for entry in page.items]
    return AuditPage(items=items, next_cursor=page.next_cursor)
