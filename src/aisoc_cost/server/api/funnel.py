"""The funnel of runs."""

from fastapi import APIRouter

from aisoc_cost.reports import funnel
from aisoc_cost.reports.shapes.funnel import Funnel
from aisoc_cost.server.api.access import Reader
from aisoc_cost.server.parameters import PeriodParameters

router = APIRouter(tags=["investigations"])


@router.get("/metrics/funnel")
def get_funnel(who: Reader, asked: PeriodParameters, period: funnel.Recent | None = None) -> Funnel:
    """For the last 24 hours, unless `period` or the days say otherwise."""
    return Funnel.of(funnel.of(who, period, asked))
