"""The cost dashboard."""

from fastapi import APIRouter, Request, Response

from aisoc_cost.cost import clock
from aisoc_cost.cost.fixes import fix
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.states import State
from aisoc_cost.ledger.read.dashboard import Window
from aisoc_cost.server.console import chart
from aisoc_cost.server.console.access import Viewer
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp, WindowDays

MODELS_SHOWN, GAPS_SHOWN = 25, 8

router = APIRouter()


@router.get("/costs/dashboard")
def dashboard(
    request: Request, key: Viewer, app: CurrentApp, window_days: WindowDays = 30, everything: bool = False
) -> Response:
    board = app.dashboard(key.tenant_id, Window.last(window_days))
    period = Period.last_days(window_days)
    days = {Period(clock.to_date(day), clock.to_date(day)): totals for day, totals in board.days}

    def calls_of(day: Period, state: State) -> str:
        return link("/calls", day=day.first, state=state)

    gaps = board.gaps if everything else board.gaps[:GAPS_SHOWN]
    return render(
        request,
        "dashboard.html",
        board=board,
        chart=chart.stacked(period, [chart.Series("", days, calls_of)]) if days else None,
        models=board.models if everything else board.models[:MODELS_SHOWN],
        gaps=[(gap, fix(gap.reason, gap.model, gap.resolved_model, key.tenant_name)) for gap in gaps],
        gateway_problem=None if app.gateway.url or (app.pins and not app.gateway.is_bundled) else app.gateway.problem,
        base_url=str(request.base_url).rstrip("/"),
    )
