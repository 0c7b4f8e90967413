"""What was spent, why that changed, and what is to come: the dashboard, the breakdown, the forecast and alerts."""

from typing import Annotated

from fastapi import APIRouter, Query

from aisoc_cost.budgets.shapes import TenantEvent
from aisoc_cost.ledger.read.query import DEFAULT_LIMIT
from aisoc_cost.reports import breakdown, change
from aisoc_cost.reports.shapes.breakdown import CostBreakdown
from aisoc_cost.reports.shapes.change import CostChange
from aisoc_cost.reports.shapes.dashboard import CostDashboard
from aisoc_cost.server.api.access import Member, Reader, WideMember
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import (
    AgainstParameters,
    FilterParameters,
    GroupByParameter,
    GroupLimit,
    PeriodParameters,
)
from aisoc_cost.trends import alerts, forecast
from aisoc_cost.trends.shapes import CostForecast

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
    return CostBreakdown.of(*breakdown.of(who, asked, filters, group_by, limit))


@router.get("/costs/change")
def get_change(
    who: Member, app: CurrentApp, asked: PeriodParameters, against: AgainstParameters, filters: FilterParameters
) -> CostChange:
    """A period against the one before it, or against another, with the change split into its causes."""
    return CostChange.of(change.of(who, asked, against, filters, app.filer.books))


@router.get("/costs/forecast")
def get_forecast(who: Member, filters: FilterParameters, time_zone: str | None = None) -> CostForecast:
    """This month's cost at its end, and the day on which each cap would be reached."""
    return CostForecast.of(forecast.of(who, time_zone, filters))


@router.get("/alerts")
def list_alerts(who: Reader, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> list[TenantEvent]:
    """Spikes, runaway runs and forecasts over a cap. The newest come first."""
    return list(map(TenantEvent.of, alerts.raised(who, limit)))
