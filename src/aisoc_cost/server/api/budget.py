"""Asking about budgets, changing them, and what they announce."""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, ConfigDict, Field

from aisoc_cost.budgets import changes, status, webhook
from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.policy import TENANT
from aisoc_cost.budgets.shapes import Budget, Budgets, BudgetSummary, TenantEvent, TenantEvents
from aisoc_cost.cost.labels import parse_tags
from aisoc_cost.ledger import events
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.reports.cursors import newest_first
from aisoc_cost.server.api.access import Admin, Reader, ReaderOrAdmin, key_with
from aisoc_cost.server.dependencies import CurrentApp, Cursor, Id

router = APIRouter(tags=["budget"])
AnyKey = Annotated[Key, Depends(key_with(Scope.READ, Scope.CALL, Scope.INGEST, Scope.ADMIN))]
OperatorInTenant = Annotated[Key, Depends(key_with(Scope.OPERATOR))]


class BudgetChange(Caps):
    locked: bool | None = Field(None, description="Only the operator can lock a budget, or change a locked one.")


class NewWebhook(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: str


class Webhook(BaseModel):
    host: str | None = Field(description="Null if the tenant has none. The rest of the address is never shown.")


def _covers(
    admin: Admin,
    app: CurrentApp,
    key: Annotated[Id | None, Query(description="A key's id or name.")] = None,
    user: Id | None = None,
    tag: Annotated[str | None, Query(description="Written name=value.")] = None,
    each: Literal["user", "key"] | None = None,
) -> str:
    with app.database.read() as db:
        return changes.covers_of(db, admin.tenant_id, key, user, tag, each)


Covers = Annotated[str, Depends(_covers)]


@router.get("/budget")
def get_budget(
    key: AnyKey,
    app: CurrentApp,
    run_id: Annotated[Id | None, Query(description="Apply the cap for one run too.")] = None,
    user: Annotated[Id | None, Query(description="The user that the call would name.")] = None,
    tag: Annotated[list[str] | None, Query(description="The tags that it would have, as name=value.")] = None,
) -> Budget:
    """Whether this key's next hosted call would be admitted. The key's own labels outrank those that are given."""
    tags = parse_tags(tag or ()) | key.tags
    with app.database.read() as db:
        return Budget.of(status.ask(db, key.tenant_id, key.id, key.user or user, tags, run_id))


@router.put("/budget")
def set_tenant_budget(key: Admin, app: CurrentApp, change: BudgetChange) -> Budget:
    """Set the fields that are given, and leave the others as they are."""
    set_budget(key, app, TENANT, change)
    return get_budget(key, app)


@router.delete("/budget")
def reset_tenant_budget(key: Admin, app: CurrentApp) -> Budget:
    """Go back to the server's defaults."""
    with app.database.write() as db:
        changes.remove_budget(db, key, key.tenant_id, TENANT)
    return get_budget(key, app)


@router.get("/budgets")
def list_budgets(key: ReaderOrAdmin, app: CurrentApp) -> Budgets:
    with app.database.read() as db:
        return Budgets(items=list(map(BudgetSummary.of, status.overview(db, key.tenant_id))))


@router.put("/budgets")
def set_budget(admin: Admin, app: CurrentApp, covers: Covers, change: BudgetChange) -> BudgetSummary:
    """Make or change the budget that the query names, or else the tenant's. Fields that are left out stay."""
    caps = Caps(**change.model_dump(exclude={"locked"}, exclude_unset=True))
    with app.database.write() as db:
        budget = changes.set_budget(db, admin, admin.tenant_id, covers, caps, change.locked)
        return BudgetSummary.of(status.overview(db, admin.tenant_id, covers)[0], changes.loophole(db, budget))


@router.delete("/budgets")
def remove_budget(admin: Admin, app: CurrentApp, covers: Covers) -> Budgets:
    """Remove the budget that the query names, and list those that are left."""
    with app.database.write() as db:
        changes.remove_budget(db, admin, admin.tenant_id, covers)
    return list_budgets(admin, app)


@router.get("/events")
def list_tenant_events(
    key: Reader, app: CurrentApp, limit: Annotated[int, Query(ge=1, le=1000)] = 100, cursor: Cursor = None
) -> TenantEvents:
    """Caps that were crossed, and alerts. The newest come first."""
    with app.database.read() as db:
        page = newest_first(partial(events.history, db, key.tenant_id), limit, cursor)
    return TenantEvents(items=list(map(TenantEvent.of, page.items)), next_cursor=page.next_cursor)


@router.get("/webhook")
def get_webhook(key: OperatorInTenant, app: CurrentApp) -> Webhook:
    with app.database.read() as db:
        return Webhook(host=webhook.host(db, key.tenant_id))


@router.put("/webhook")
def set_webhook(key: OperatorInTenant, app: CurrentApp, new: NewWebhook) -> Webhook:
    """Send the tenant's events here, in place of the server's webhook."""
    with app.database.write() as db:
        webhook.set_url(db, key, key.tenant_id, new.url)
    return get_webhook(key, app)


@router.delete("/webhook")
def remove_webhook(key: OperatorInTenant, app: CurrentApp) -> Webhook:
    with app.database.write() as db:
        webhook.set_url(db, key, key.tenant_id, None)
    return get_webhook(key, app)
