"""The cost dashboard."""

from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter, Response

from aisoc_cost.cost import wording
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.states import State
from aisoc_cost.cost.totals import Average
from aisoc_cost.reports import breakdown, explore
from aisoc_cost.reports.breakdown import MAX_LIMIT
from aisoc_cost.reports.dashboard import by_model, cost_per_run
from aisoc_cost.savings import report
from aisoc_cost.server.console import chart, connect, tiles
from aisoc_cost.server.console.access import Member
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import view_of
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import PeriodParameters
from aisoc_cost.trends import forecast

MODELS_SHOWN, GAPS_SHOWN = 25, 8
# With more calls than this, the page does not wait for the largest finding, which then loads in a frame.
SAVINGS_AT_ONCE = 10_000
# With more than this it would take seconds of a core on every visit, so it is left to its own page.
SAVINGS_UNASKED = 3_000_000

router = APIRouter()


@router.get("/costs/dashboard")
def dashboard(who: Member, app: CurrentApp, asked: PeriodParameters, everything: bool = False) -> Response:
    view = view_of(who, asked)
    # The ledger ranks the labels while DuckDB counts the runs and cases.
    with ThreadPoolExecutor(1) as beside:
        top = beside.submit(explore.top_labels, who, view.days)
        board = app.dashboard(who, asked, MAX_LIMIT if everything else MODELS_SHOWN)
    total = board.overall.totals
    if not total.calls and not breakdown.has_any_call(who):
        return connect.show_examples(who, app)
    trend = tiles.read(who, board.period, {}, total)
    per_run = cost_per_run(who, board.period, board.overall)
    is_measured_mean = per_run.amount == wording.per_run(board.overall.per_run).amount
    earlier = by_model(who, board.period.comparable, 0).overall.per_run if trend.before.calls else Average()
    # A page with nothing priced shows no amount at all, and a period that is over has nothing ahead.
    has_forecast = not board.period.is_past and total.calls > total.unpriced_count
    outlook = forecast.of(who, caps=False) if has_forecast else None
    shows_savings = total.rank_nano >= report.LEAST_NANO and total.calls <= SAVINGS_UNASKED
    # One user's findings are judged against the runs of the whole tenant, which may have many more calls.
    waits_for_savings = shows_savings and total.calls <= SAVINGS_AT_ONCE and not who.only_user

    def opens(day: Period, state: State) -> str:
        one_day = view.during(day)
        return one_day.link("/calls", state=state) if state is State.NOT_MEASURED else one_day.link("/costs/change")

    days = {Period(day, day): sums for day, sums in board.days}
    return render(
        "dashboard.html",
        view=view,
        board=board,
        trend=trend,
        chart=chart.stacked(board.period, [chart.Series("", days, opens)]),
        forecast=outlook,
        shows_savings=shows_savings,
        waste=report.of(who, asked, {}, app.filer.books, app.settings) if waits_for_savings else None,
        per_run=per_run,
        per_run_change=tiles.of_average(board.overall.per_run, earlier) if is_measured_mean else "",
        top=top.result(),
        key_names=breakdown.key_names(who),
        gaps=board.gaps if everything else board.gaps[:GAPS_SHOWN],
        **connect.warnings(app, who),
    )
