"""Asking about budgets, changing them, and what they announce."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, ConfigDict, Field

from aisoc_cost.admin import budgets
from aisoc_cost.admin.budgets import Webhook
from aisoc_cost.budgets.caps import Caps, Window
from aisoc_cost.budgets.policy import TENANT
from aisoc_cost.budgets.shapes import Budget, BudgetAnswer, Budgets, BudgetSummary, TenantEvent, TenantEvents, as_seen
from aisoc_cost.cost.labels import parse_tags
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.api.access import Admin, Reader, ReaderOrAdmin, in_one_tenant
from aisoc_cost.server.dependencies import CurrentApp, Cursor, Id

router = APIRouter(tags=["budget"])
AnyKey = Annotated[Principal, Depends(in_one_tenant(Scope.READ, Scope.OWN, Scope.CALL, Scope.INGEST, Scope.ADMIN))]
OperatorInTenant = Annotated[Principal, Depends(in_one_tenant(Scope.OPERATOR))]


class BudgetChange(Caps):
    locked: bool | None = Field(None, description="Only the operator can lock a budget, or change a locked one.")


class NewWebhook(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: str


def _covers(
    who: Admin,
    key: Annotated[Id | None, Query(description="A key's id or name.")] = None,
    user: Id | None = None,
    tag: Annotated[str | None, Query(description="Written name=value.")] = None,
    each: Literal["user", "key"] | None = None,
) -> str:
    return budgets.covers_of(who, key, user, tag, each)


Covers = Annotated[str, Depends(_covers)]
WhichWindow = Annotated[Window | None, Query(description="Needed if there are budgets over several windows.")]


@router.get("/budget")
def get_budget(
    who: AnyKey,
    app: CurrentApp,
    run_id: Annotated[Id | None, Query(description="Apply the cap for one run too.")] = None,
    user: Annotated[Id | None, Query(description="The user that the call would name.")] = None,
    tag: Annotated[list[str] | None, Query(description="The tags that it would have, as name=value.")] = None,
) -> Budget | BudgetAnswer:
    """Whether this key's next hosted call would be admitted. The key's own labels outrank those that are given."""
    wait = app.settings.budget_wait_seconds
    return as_seen(budgets.check(who, user, parse_tags(tag or ()), run_id, wait_seconds=wait))


@router.put("/budget")
def set_tenant_budget(who: Admin, app: CurrentApp, change: BudgetChange) -> Budget:
    """Set the fields that are given, and leave the others as they are. Another `window` makes another budget."""
    saved = set_budget(who, TENANT, change)
    return Budget.of(
        budgets.check(who, wait_seconds=app.settings.budget_wait_seconds, window=saved.window), saved.change
    )


@router.delete("/budget")
def reset_tenant_budget(who: Admin, app: CurrentApp, window: WhichWindow = None) -> Budget:
    """Go back to the server's defaults."""
    done = budgets.remove(who, TENANT, window)
    return Budget.of(budgets.check(who, wait_seconds=app.settings.budget_wait_seconds), done.change)


@router.get("/budgets")
def list_budgets(who: ReaderOrAdmin) -> Budgets:
    return Budgets(items=list(map(BudgetSummary.of, budgets.listed(who))))


@router.put("/budgets")
def set_budget(who: Admin, covers: Covers, change: BudgetChange) -> BudgetSummary:
    """Make or change the budget that the query names, or else the tenant's. Fields that are left out stay."""
    caps = Caps(**change.model_dump(exclude={"locked"}, exclude_unset=True))
    saved = budgets.save(who, covers, caps, change.locked)
    detail = budgets.detail(who, *saved.id)
    return BudgetSummary.of(detail.summary, detail.loophole, " ".join([saved.change, *detail.relations]))


@router.delete("/budgets")
def remove_budget(who: Admin, covers: Covers, window: WhichWindow = None) -> Budgets:
    """Remove the budget that the query names, and list those that are left. A locked one keeps its lock."""
    budgets.remove(who, covers, window)
    return list_budgets(who)


@router.get("/events")
def list_tenant_events(
    who: Reader, limit: Annotated[int, Query(ge=1, le=1000)] = 100, cursor: Cursor = None
) -> TenantEvents:
    """Caps that were crossed, and alerts. The newest come first."""
    page = budgets.history(who, limit, cursor)
    return TenantEvents(items=list(map(TenantEvent.of, page.items)), next_cursor=page.next_cursor)


@router.get("/webhook")
def get_webhook(who: OperatorInTenant) -> Webhook:
    return budgets.webhook(who)


@router.put("/webhook")
def set_webhook(who: OperatorInTenant, new: NewWebhook) -> Webhook:
    """Send the tenant's events here, in place of the server's webhook."""
    budgets.set_webhook(who, new.url)
    return get_webhook(who)


@router.post("/webhook/test")
def test_webhook(who: OperatorInTenant) -> Webhook:
    """Send a `test` event. If the webhook does not take it, the reply is a 422 that says why."""
    budgets.test_webhook(who)
    return get_webhook(who)


@router.delete("/webhook")
def remove_webhook(who: OperatorInTenant) -> Webhook:
    budgets.set_webhook(who, None)
    return get_webhook(who)
