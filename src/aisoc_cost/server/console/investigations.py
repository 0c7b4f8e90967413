"""The Investigation Ledger: the funnel, the runs, and each run's timeline."""

from fastapi import APIRouter, Response

from aisoc_cost.cost import clock
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.ledger.read.calls import Sort
from aisoc_cost.ledger.runs import Status
from aisoc_cost.reports import breakdown, dashboard, filters, funnel, runs
from aisoc_cost.reports.funnel import LENGTHS, Recent
from aisoc_cost.server.console.access import Member
from aisoc_cost.server.console.links import SegmentId
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import view_of
from aisoc_cost.server.dependencies import Cursor, Id
from aisoc_cost.server.downloads import run_summary
from aisoc_cost.server.parameters import PeriodParameters

PAGE, TIMELINE_PAGE = 50, 100

router = APIRouter()


@router.get("/investigations")
def list_runs(
    who: Member,
    asked: PeriodParameters,
    period: Recent | None = None,
    case_id: Id | None = None,
    status: Status | None = None,
    verdict: Id | None = None,
    sort: Sort = "time",
    cursor: Cursor = None,
) -> Response:
    period = None if case_id else period
    asked = PeriodRequest(time_zone=asked.time_zone) if period else asked
    view = view_of(who, asked, {"case_id": [case_id]} if case_id else {}, default_days=None)
    case_id = next(iter(view.filters.get("case_id", ())), None)
    view = view.where({"case_id": case_id}) if case_id else view
    # A case's cost in a period can come from runs that started before it, so a case lists all of its runs.
    days = None if case_id else view.period
    since, until = (days.start, days.end) if days else (None, None)
    since = clock.now() - LENGTHS[period] if period else since
    only = {"case_id": case_id, "status": status, "verdict": verdict}
    # The dashboard's figures go by when each call was made, and the funnel's by when its run started.
    per_run = None
    if days and not any(only.values()):
        per_run = dashboard.cost_per_run(who, days, dashboard.by_model(who, days, 0).overall)
    return render(
        "investigations.html",
        view=view,
        keep={"period": period, "status": status, "verdict": verdict, "sort": None if sort == "time" else sort},
        case_id=case_id,
        of_case=breakdown.total(who, view.period, view.filters) if case_id else None,
        per_run=per_run,
        funnel=None if who.only_user or case_id else funnel.between(who, since, until, status, verdict),
        page=runs.page(who, PAGE, cursor, sort=sort, since=since, until=until, **only),
        known=filters.newest(who),
    )


@router.get("/investigations/{run_id}")
def show_run(who: Member, run_id: SegmentId, cursor: Cursor = None) -> Response:
    run, zone = runs.get(who, run_id), who.time_zone()
    page = runs.timeline(who, run_id, TIMELINE_PAGE, cursor)
    return render("run.html", run=run, zone=zone, page=page, cursor=cursor)


@router.get("/investigations/{run_id}/summary.md")
def download_markdown(who: Member, run_id: SegmentId) -> Response:
    return run_summary(who, run_id, "md")


@router.get("/investigations/{run_id}/summary.pdf")
def download_pdf(who: Member, run_id: SegmentId) -> Response:
    return run_summary(who, run_id, "pdf")
