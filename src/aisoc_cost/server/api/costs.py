"""The dashboard's data, and the breakdown."""

from fastapi import APIRouter

from aisoc_cost.ledger.read.query import DEFAULT_LIMIT
from aisoc_cost.reports import breakdown
from aisoc_cost.reports.shapes.breakdown import CostBreakdown
from aisoc_cost.reports.shapes.dashboard import CostDashboard
from aisoc_cost.server.api.access import Reader, WideReader
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import FilterParameters, GroupByParameter, GroupLimit, PeriodParameters

router = APIRouter(tags=["costs"])


@router.get("/costs/dashboard")
def get_dashboard(
    key: Reader, app: CurrentApp, asked: PeriodParameters, limit: GroupLimit = DEFAULT_LIMIT
) -> CostDashboard:
    return CostDashboard.of(app.dashboard(key.tenant_id, asked, limit))


@router.get("/costs/breakdown")
def get_breakdown(
    key: WideReader,
    app: CurrentApp,
    asked: PeriodParameters,
    filters: FilterParameters,
    group_by: GroupByParameter,
    limit: GroupLimit = DEFAULT_LIMIT,
) -> CostBreakdown:
    """Who spent what: the calls of a period, filtered and grouped by any of their labels."""
    with app.database.read() as db:
        period, query = breakdown.select(db, key.covers, asked, filters)
        names = breakdown.key_names(db, key.covers) if "key" in group_by else {}
        return CostBreakdown.of(period, breakdown.read(db, query, group_by, limit), names)
