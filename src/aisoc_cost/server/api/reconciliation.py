"""The providers' bills beside the ledger."""

from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from aisoc_cost.bills import MAX_WINDOW_DAYS
from aisoc_cost.bills.reconcile import DayRow, Pair, Reconciliation, Verdict, reconcile
from aisoc_cost.cost import clock
from aisoc_cost.cost.figures import Figures, figures, optional_usd
from aisoc_cost.server.api.access import CurrentApp, Reader
from aisoc_cost.server.api.costs import Period
from aisoc_cost.server.state import AppState

router = APIRouter(tags=["costs"])

BilledWindow = Annotated[
    int | None,
    Query(ge=1, le=MAX_WINDOW_DAYS, description="Whole UTC days, ending today. By default, enough to show the bills."),
]


class Billed(Figures):
    billed_usd: float | None = Field(description="Null when there is no bill.")
    unexplained_usd: float | None = Field(description="The bill less the measured money. Null when there is no bill.")


class BilledModel(Billed):
    model: str | None = Field(description="Without its date. Null for charges that name no model.")


class BilledDay(Billed):
    provider: str
    day: date
    verdict: Verdict
    causes: list[str] = Field(description="What could account for the difference.")
    models: list[BilledModel] = Field(description="Empty unless the bill names models.")
    unknown_provider_call_count: int = Field(description="That day's calls that are in no provider's row.")


class BillGap(BaseModel):
    provider: str
    day: date
    summary: str


class CostReconciliation(BaseModel):
    period: Period
    summary: str
    gaps: list[BillGap] = Field(description="The days on which bill and ledger differ, the largest difference first.")
    days: list[BilledDay] = Field(description="Each provider and day with a bill or a hosted call, newest first.")

    @classmethod
    def of(cls, found: Reconciliation) -> "CostReconciliation":
        return cls(
            period=Period.of(found.window),
            summary=found.summary,
            gaps=[
                BillGap(provider=row.provider, day=clock.to_date(row.day), summary=row.summary) for row in found.gaps
            ],
            days=[_day(row) for row in found.days],
        )


def _billed(pair: Pair) -> dict[str, Any]:
    amounts = {"billed_usd": optional_usd(pair.billed), "unexplained_usd": optional_usd(pair.unexplained)}
    return figures(pair.totals) | amounts


def _day(row: DayRow) -> BilledDay:
    return BilledDay(
        **_billed(row),
        provider=row.provider,
        day=clock.to_date(row.day),
        verdict=row.verdict,
        causes=row.causes,
        models=[BilledModel(**_billed(part), model=part.model) for part in row.models],
        unknown_provider_call_count=row.unattributed.calls,
    )


def read(app: AppState, tenant_id: int, window_days: int | None) -> Reconciliation:
    with app.database.read() as db:
        return reconcile(db, tenant_id, window_days, app.filer.self_hosted)


@router.get("/costs/reconciliation")
def get_reconciliation(key: Reader, app: CurrentApp, window_days: BilledWindow = None) -> CostReconciliation:
    return CostReconciliation.of(read(app, key.tenant_id, window_days))
