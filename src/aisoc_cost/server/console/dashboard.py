"""The cost dashboard."""

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from aisoc_cost.cost.dimensions import TAG
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.states import State
from aisoc_cost.ledger.keys import key_names
from aisoc_cost.ledger.read.query import Group, Query, breakdown, tag_names, totals
from aisoc_cost.reports.breakdown import MAX_LIMIT
from aisoc_cost.reports.dashboard import by_model
from aisoc_cost.server.console import chart, connect, tiles
from aisoc_cost.server.console.access import Viewer
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import view_of
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import PeriodParameters
from aisoc_cost.trends import forecast

MODELS_SHOWN, GAPS_SHOWN, LABELS_SHOWN, TAGS_READ = 25, 8, 6, 16

router = APIRouter()


@router.get("/costs/dashboard")
def dashboard(
    request: Request, key: Viewer, app: CurrentApp, asked: PeriodParameters, everything: bool = False
) -> Response:
    board = app.dashboard(key.tenant_id, asked, MAX_LIMIT if everything else MODELS_SHOWN)
    with app.database.read() as db:
        view, total = view_of(request, db, asked), board.overall.totals
        is_first_visit = not total.calls and not totals(db, Query(key.tenant_id)).calls
    if is_first_visit:
        return connect.show_examples(request, key, app)
    with app.database.read() as db:
        query = view.query
        trend = tiles.read(db, board.period, query, total)
        earlier = by_model(db, key.tenant_id, trend.earlier, 0).overall.per_run
        tags = [TAG + name for name in tag_names(db, query)[:TAGS_READ]]
        top = {"user": _top(db, query, ["user"]), "key": _top(db, query, ["key"]), "tag": _top(db, query, tags)}
        names = key_names(db, key.tenant_id)
        # A page with nothing priced shows no amount at all, and a period that is over has nothing ahead.
        looks_ahead = not board.period.is_past and total.calls > total.unpriced_count
        outlook = forecast.read(db, key.tenant_id, None, {}, caps=False) if looks_ahead else None

    def opens(day: Period, state: State) -> str:
        one_day = view.during(day)
        return one_day.link("/calls", state=state) if state is State.NOT_MEASURED else one_day.link("/costs/change")

    days = {Period(day, day): sums for day, sums in board.days}
    return render(
        request,
        "dashboard.html",
        view=view,
        board=board,
        trend=trend,
        chart=chart.stacked(board.period, [chart.Series("", days, opens)]),
        forecast=outlook,
        per_run_change=tiles.of_average(board.overall.per_run, earlier),
        top=top,
        key_names=names,
        gaps=board.gaps if everything else board.gaps[:GAPS_SHOWN],
        **connect.troubles(app, key.tenant_id),
    )


def _top(db: Connection, query: Query, dimensions: list[str]) -> list[Group]:
    """The most expensive values of any of these labels."""
    groups = [group for name in dimensions for group in breakdown(db, query, [name], LABELS_SHOWN + 1).groups]
    labelled = (group for group in groups if None not in group.by.values())
    return sorted(labelled, key=lambda group: group.totals.most_expensive_first)[:LABELS_SHOWN]
