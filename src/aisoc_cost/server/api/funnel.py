"""The funnel of runs."""

from fastapi import APIRouter

from aisoc_cost.reports import funnel
from aisoc_cost.reports.shapes.funnel import Funnel
from aisoc_cost.server.api.access import Reader
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import PeriodParameters

router = APIRouter(tags=["investigations"])


@router.get("/metrics/funnel")
def get_funnel(key: Reader, app: CurrentApp, asked: PeriodParameters, period: funnel.Recent | None = None) -> Funnel:
    """For the last 24 hours, unless `period` or the days say otherwise."""
    with app.database.read() as db:
        return Funnel.of(funnel.read(db, key.tenant_id, period, asked))
