"""Tenants, keys and the audit log."""

from datetime import datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.concurrency import run_in_threadpool
from msgspec.structs import asdict
from pydantic import BaseModel, ConfigDict, Field

from aisoc_cost.admin import keys, tenants
from aisoc_cost.admin.keys import KeyLabels, KeyShape
from aisoc_cost.cost import clock
from aisoc_cost.ledger import audit
from aisoc_cost.ledger import keys as stored_keys
from aisoc_cost.ledger import tenants as stored_tenants
from aisoc_cost.ledger.keys import DEFAULT_SCOPES, Key, Scope
from aisoc_cost.ledger.tenants import EVERY_TENANT
from aisoc_cost.reports.cursors import newest_first
from aisoc_cost.server.api.access import Operator, WideAdmin, key_with
from aisoc_cost.server.dependencies import CurrentApp, Cursor, PathId

router = APIRouter(tags=["administration"])


class TenantSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    time_zone: str = Field(examples=["Europe/Berlin"])


class TenantShape(TenantSettings):
    name: str
    time_zone: str = "UTC"


class NewKey(KeyLabels):
    scopes: tuple[Scope, ...] = DEFAULT_SCOPES


class MadeKey(KeyShape):
    key: str = Field(description="It cannot be shown again.")


class AuditEntry(BaseModel):
    at: datetime
    tenant: str | None = Field(description="Null for a change that only the operator sees.")
    key_id: str | None = Field(description="Null for the command line and the server.")
    actor: str
    subject: audit.Subject
    change: str


class AuditPage(BaseModel):
    items: list[AuditEntry]
    next_cursor: str | None


@router.get("/tenants")
def list_tenants(
    key: Annotated[Key, Depends(key_with(Scope.READ, Scope.ADMIN, one_tenant=False))], app: CurrentApp
) -> list[TenantShape]:
    """A tenant's key gets only its own."""
    with app.database.read() as db:
        found = stored_tenants.every(db) if key.covers is EVERY_TENANT else [stored_tenants.get(db, key.tenant_id)]
    return [TenantShape.model_validate(tenant, from_attributes=True) for tenant in found]


@router.post("/tenants")
def create_tenant(key: Operator, app: CurrentApp, new: TenantShape) -> TenantShape:
    with app.database.write() as db:
        tenants.create(db, key, new.name, new.time_zone)
    return new


@router.patch("/tenants/{name}")
async def set_tenant(key: WideAdmin, app: CurrentApp, name: PathId, settings: TenantSettings) -> TenantShape:
    def save(by: Key) -> None:
        with app.database.write() as db:
            tenants.set_time_zone(db, by, by.tenant_id, settings.time_zone)

    await run_in_threadpool(save, await app.keyring.enter(key, name))
    return TenantShape(name=name, time_zone=settings.time_zone)


@router.get("/keys")
def list_keys(key: WideAdmin, app: CurrentApp) -> list[KeyShape]:
    with app.database.read() as db:
        return [KeyShape.of(one) for one in stored_keys.listed(db, key.covers)]


@router.post("/keys")
def create_key(key: WideAdmin, app: CurrentApp, new: NewKey) -> MadeKey:
    """Only the operator may ask for the scope `gateway` or, naming no tenant, `operator`."""
    with app.database.write() as db:
        secret = keys.create(db, key, key.tenant_id, KeyLabels(**new.model_dump(exclude={"scopes"})), new.scopes)
        return MadeKey(**dict(KeyShape.of(keys.find(db, key, secret))), key=secret)


@router.patch("/keys/{key_id}")
def relabel_key(key: WideAdmin, app: CurrentApp, key_id: PathId, labels: KeyLabels) -> KeyShape:
    with app.database.write() as db:
        return KeyShape.of(keys.relabel(db, key, key_id, labels))


@router.delete("/keys/{key_id}")
def revoke_key(key: WideAdmin, app: CurrentApp, key_id: PathId) -> KeyShape:
    with app.database.write() as db:
        return KeyShape.of(keys.revoke(db, key, key_id))


@router.get("/audit")
def list_changes(
    key: WideAdmin, app: CurrentApp, limit: Annotated[int, Query(ge=1, le=1_000)] = 100, cursor: Cursor = None
) -> AuditPage:
    """Who changed what, newest first."""
    with app.database.read() as db:
        page = newest_first(partial(audit.history, db, key.covers), limit, cursor)
    items = [AuditEntry(**asdict(entry) | {"at": clock.to_datetime(entry.at)}) for entry in page.items]
    return AuditPage(items=items, next_cursor=page.next_cursor)
