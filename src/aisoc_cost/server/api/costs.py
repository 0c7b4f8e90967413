"""What was spent, why that changed, what is to come, where to save, and what the providers billed."""

from typing import Annotated

from fastapi import APIRouter, Query

from aisoc_cost.bills.reconcile import reconcile
from aisoc_cost.bills.shapes import CostReconciliation
from aisoc_cost.budgets.shapes import TenantEvent
from aisoc_cost.ledger.read.query import DEFAULT_LIMIT
from aisoc_cost.reports import breakdown, change
from aisoc_cost.reports.breakdown import CostBreakdown
from aisoc_cost.reports.change import CostChange
from aisoc_cost.reports.shapes.dashboard import CostDashboard
from aisoc_cost.savings import report, what_if
from aisoc_cost.savings.shapes import CostSavings, WhatIf
from aisoc_cost.server.api.access import Member, Reader, WideMember, WideReader
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import (
    AgainstParameters,
    FilterParameters,
    GroupByParameter,
    GroupLimit,
    LongPeriodParameters,
    PeriodParameters,
)
from aisoc_cost.trends import alerts, forecast
from aisoc_cost.trends.forecast import CostForecast

router = APIRouter(tags=["costs"])


@router.get("/costs/dashboard")
def get_dashboard(
    who: Member, app: CurrentApp, asked: PeriodParameters, limit: GroupLimit = DEFAULT_LIMIT
) -> CostDashboard:
    return CostDashboard.of(app.dashboard(who, asked, limit))


@router.get("/costs/breakdown")
def get_breakdown(
    who: WideMember,
    asked: PeriodParameters,
    filters: FilterParameters,
    group_by: GroupByParameter,
    limit: GroupLimit = DEFAULT_LIMIT,
) -> CostBreakdown:
    """Who spent what: the calls of a period, filtered and grouped by any of their labels."""
    return breakdown.of(who, asked, filters, group_by, limit)


@router.get("/costs/change")
def get_change(
    who: Member, app: CurrentApp, asked: PeriodParameters, against: AgainstParameters, filters: FilterParameters
) -> CostChange:
    """A period against the one before it, or against another, with the change split into its causes."""
    return change.of(who, asked, against, filters, app.filer.books)


@router.get("/costs/forecast")
def get_forecast(who: Member, filters: FilterParameters, time_zone: str | None = None) -> CostForecast:
    """This month's cost at its end, and the day on which each cap would be reached."""
    return forecast.of(who, time_zone, filters)


@router.get("/alerts")
def list_alerts(who: Reader, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> list[TenantEvent]:
    """Spikes, runaway runs and forecasts over a cap. The newest come first."""
    return list(map(TenantEvent.of, alerts.listed(who, limit)))


@router.get("/costs/savings")
def get_savings(who: Member, app: CurrentApp, asked: PeriodParameters, filters: FilterParameters) -> CostSavings:
    """Waste in the period's calls: whose it is, what it cost, and the change that would end it."""
    return report.of(who, asked, filters, app.filer.books, app.settings)


@router.get("/costs/what-if")
def get_what_if(
    who: Member,
    app: CurrentApp,
    asked: PeriodParameters,
    filters: FilterParameters,
    as_model: str | None = None,
    as_tier: str | None = None,
) -> WhatIf:
    """The same tokens at the rates of another model, another tier, or both."""
    return what_if.of(who, asked, filters, app.filer.books, as_model, as_tier)


SharedAccount = Annotated[str | None, Query(description="For the operator: a provider account that tenants share.")]


@router.get("/costs/reconciliation")
def get_reconciliation(
    who: WideReader, app: CurrentApp, asked: LongPeriodParameters, account: SharedAccount = None
) -> CostReconciliation:
    """Days are UTC, as providers bill. By default the period reaches back over the latest year of bills."""
    return CostReconciliation.of(reconcile(who, account, asked, app.filer.self_hosted))
