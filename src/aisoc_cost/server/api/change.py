"""Why spend changed."""

from fastapi import APIRouter

from aisoc_cost.reports import breakdown, change
from aisoc_cost.reports.shapes.change import CostChange
from aisoc_cost.server.api.access import Reader
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import AgainstParameters, FilterParameters, PeriodParameters

router = APIRouter(tags=["costs"])


@router.get("/costs/change")
def get_change(
    key: Reader, app: CurrentApp, asked: PeriodParameters, against: AgainstParameters, filters: FilterParameters
) -> CostChange:
    """A period against the one before it, or against another, with the change split into its causes."""
    with app.database.read() as db:
        period, query = breakdown.select(db, key.tenant_id, asked, filters)
        return CostChange.of(change.explain(db, query, period, against.given(period.time_zone), app.filer.books))
