"""The cost dashboard."""

from fastapi import APIRouter, Request, Response

from aisoc_cost.cost.period import Period
from aisoc_cost.cost.states import State
from aisoc_cost.reports.breakdown import MAX_LIMIT
from aisoc_cost.server.console import chart
from aisoc_cost.server.console.access import Viewer
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import PeriodParameters

MODELS_SHOWN, GAPS_SHOWN = 25, 8

router = APIRouter()


@router.get("/costs/dashboard")
def dashboard(
    request: Request, key: Viewer, app: CurrentApp, asked: PeriodParameters, everything: bool = False
) -> Response:
    board = app.dashboard(key.tenant_id, asked, MAX_LIMIT if everything else MODELS_SHOWN)
    period = board.period
    days = {Period(day, day, period.time_zone): totals for day, totals in board.days}

    def calls_of(day: Period, state: State) -> str:
        return link("/calls", day=day.first, state=state)

    gaps = board.gaps if everything else board.gaps[:GAPS_SHOWN]
    return render(
        request,
        "dashboard.html",
        board=board,
        chart=chart.stacked(period, [chart.Series("", days, calls_of)]) if days else None,
        models=board.models,
        gaps=[(gap, gap.fix) for gap in gaps],
        gateway_problem=None if app.gateway.url or (app.pins and not app.gateway.is_bundled) else app.gateway.problem,
        base_url=str(request.base_url).rstrip("/"),
    )
