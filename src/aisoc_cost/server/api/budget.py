"""Asking about the budget, and changing it."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field

from aisoc_cost.budgets import caps
from aisoc_cost.budgets.standing import BudgetState, Report
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.figures import Display, Figures, figures, optional_usd
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.server.api.access import Admin, CurrentApp, Id, key_with

router = APIRouter(prefix="/budget", tags=["budget"])
Asker = Annotated[Key, Depends(key_with(Scope.READ, Scope.CALL, Scope.INGEST, Scope.ADMIN))]


class CapsInForce(BaseModel):
    """A null cap is no cap."""

    hard_usd: float | None
    soft_usd: float | None
    run_usd: float | None
    hard_tokens: int | None
    window: Literal["rolling", "day", "month"]
    window_seconds: int
    time_zone: str
    unpriced: Literal["allow", "refuse"]


class Budget(BaseModel):
    state: BudgetState
    use_llm: bool = Field(description="False if a call to a hosted model would be refused.")
    message: str
    caps: CapsInForce
    window_start: datetime
    lifts_at: datetime | None
    spend: Figures = Field(description="`unpriced_call_count` is the hosted calls that the breaker cannot see.")
    cut_off: Figures = Field(description="Streams that ended before their usage came, at the price of their text.")
    hosted_tokens: int
    open_hold_count: int = Field(description="Calls in flight that hold a part of the budget.")
    refused_call_count: int = Field(description="In the window. They were never made, so they have no state.")

    @classmethod
    def of(cls, report: Report) -> "Budget":
        now, limits = report.standing, report.standing.caps
        amounts = {
            name: optional_usd(getattr(limits, f"{name[:-4]}_nano")) for name in ("hard_usd", "soft_usd", "run_usd")
        }
        return cls(
            state=report.state,
            use_llm=report.state != "deterministic_only",
            message=report.message,
            caps=CapsInForce(**limits.model_dump() | amounts),
            window_start=clock.to_datetime(limits.span(now.now)[0]),
            lifts_at=None if report.lifts_at is None else clock.to_datetime(report.lifts_at),
            spend=Figures(**figures(now.spend.totals)),
            cut_off=Figures(**figures(now.spend.cut_off) | {"display": Display.of(wording.cut_off(now.spend.cut_off))}),
            hosted_tokens=now.spend.hosted_tokens,
            open_hold_count=report.open_holds,
            refused_call_count=sum(report.refusals.values()),
        )


@router.get("")
def get_budget(
    key: Asker,
    app: CurrentApp,
    run_id: Annotated[Id | None, Query(description="Apply the cap for one run too.")] = None,
) -> Budget:
    with app.database.read() as db:
        return Budget.of(Report.read(db, key.tenant_id, app.caps, run_id))


@router.put("")
def set_budget(key: Admin, app: CurrentApp, changes: caps.Caps) -> Budget:
    """Set the fields that are given, and leave the others as they are."""
    with app.database.write() as db:
        caps.change(db, key.tenant_id, app.caps, changes)
    return get_budget(key, app)


@router.delete("")
def reset_budget(key: Admin, app: CurrentApp) -> Budget:
    """Go back to the server's defaults."""
    with app.database.write() as db:
        caps.reset(db, key.tenant_id)
    return get_budget(key, app)
