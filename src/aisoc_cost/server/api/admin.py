"""Tenants and their terms, keys, and the audit log."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, ConfigDict, Field

from aisoc_cost.admin import audit, keys, tenants, terms
from aisoc_cost.admin.keys import KeyLabels, KeyShape, Rotation
from aisoc_cost.cost.figures import Shape, WireTime
from aisoc_cost.cost.terms import USD, Terms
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


class TenantShape(Shape):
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


class AuditEntry(Shape):
    at: WireTime
    tenant: str | None = Field(description="Null for a change that only the operator sees.")
    key_id: str | None = Field(description="Null for a person, the command line and the server.")
    actor: str
    subject: Subject
    change: str


class AuditPage(Shape):
    items: list[AuditEntry]
    next_cursor: str | None


@router.get("/tenants")
def list_tenants(who: Annotated[Principal, Depends(key_with(Scope.READ, Scope.ADMIN))]) -> list[TenantShape]:
    """A tenant's key gets only its own."""
    return [TenantShape.model_validate(tenant) for tenant in tenants.listed(who)]


@router.post("/tenants")
def create_tenant(who: Operator, new: TenantShape) -> TenantShape:
    return TenantShape.model_validate(tenants.create(who, new.name, new.time_zone))


@router.patch("/tenants/{name}")
def set_tenant(who: WideAdmin, name: PathId, settings: TenantSettings) -> TenantShape:
    """What is left out stays."""
    return TenantShape.model_validate(tenants.change(who.enter(name), settings.name, settings.time_zone))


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
    return AuditPage.model_validate(audit.history(who, only, limit, cursor))


class TenantTerms(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    markup_percent: Annotated[str, Field(description="Decimal text. A negative one is a discount.", examples=["15"])]
    currency: str = USD
    charge_estimates: bool = False

    @classmethod
    def of(cls, found: Terms) -> "TenantTerms":
        markup = f"{found.markup_percent:f}"
        return cls(markup_percent=markup, currency=found.currency, charge_estimates=found.charge_estimates)


@router.get("/tenants/{name}/terms")
def get_terms(who: Operator, name: PathId) -> TenantTerms | None:
    found = terms.get(who.enter(name))
    return TenantTerms.of(found) if found else None


@router.put("/tenants/{name}/terms")
def set_terms(who: Operator, name: PathId, new: TenantTerms) -> TenantTerms:
    """They apply to every month that is still open."""
    return TenantTerms.of(terms.change(who.enter(name), new.markup_percent, new.currency, new.charge_estimates))


@router.delete("/tenants/{name}/terms", status_code=204)
def remove_terms(who: Operator, name: PathId) -> None:
    terms.remove(who.enter(name))
