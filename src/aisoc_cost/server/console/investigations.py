"""The Investigation Ledger: the funnel, the runs, and each run's timeline."""

from fastapi import APIRouter, Request, Response

from aisoc_cost.cost import clock
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.ledger import runs
from aisoc_cost.ledger.read import calls, funnel
from aisoc_cost.ledger.read.calls import Call
from aisoc_cost.ledger.read.query import Query, totals
from aisoc_cost.ledger.tenants import time_zone_of
from aisoc_cost.reports import dashboard
from aisoc_cost.reports.cursors import Place, from_cursor, to_cursor
from aisoc_cost.reports.funnel import LENGTHS, Recent
from aisoc_cost.reports.runs import page
from aisoc_cost.server.console.access import Viewer
from aisoc_cost.server.console.filters import filtered, newest
from aisoc_cost.server.console.links import SegmentId
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import view_of
from aisoc_cost.server.dependencies import CurrentApp, Cursor, Id
from aisoc_cost.server.downloads import run_summary
from aisoc_cost.server.parameters import PeriodParameters

PAGE, TIMELINE_PAGE = 50, 100
_BEGINNING = (-1, -1)

router = APIRouter()


@router.get("/investigations")
def list_runs(
    request: Request,
    key: Viewer,
    app: CurrentApp,
    asked: PeriodParameters,
    period: Recent | None = None,
    case_id: Id | None = None,
    status: runs.Status | None = None,
    verdict: Id | None = None,
    sort: calls.Sort = "time",
    cursor: Cursor = None,
) -> Response:
    with app.database.read() as db:
        view = view_of(request, db, PeriodRequest(time_zone=asked.time_zone) if period else asked, default_days=None)
        meant = filtered(db, view, {"case_id": [case_id]} if case_id else {}).filters.get("case_id", ())
        case_id = next(iter(meant), None)
        view = view.where({"case_id": case_id}) if case_id else view
        query = view.query
        since, until = clock.now() - LENGTHS[period] if period else query.since, query.until
        only = {"case_id": case_id, "status": status, "verdict": verdict}
        stages = funnel.read(db, key.tenant_id, since, until, **only)
        found = page(db, key.tenant_id, PAGE, cursor, sort=sort, since=since, until=until, **only)
        # The dashboard's figures go by when each call was made, and the funnel's by when its run started.
        of_case = totals(db, query) if case_id and not (period or status or verdict) else None
        days = view.period if not any(only.values()) else None
        per_run = dashboard.by_model(db, key.tenant_id, days, 0).overall.per_run if days else None
        known = newest(db, key.tenant_id)
    return render(
        request,
        "investigations.html",
        view=view,
        keep={"period": period, "status": status, "verdict": verdict, "sort": None if sort == "time" else sort},
        case_id=case_id,
        of_case=of_case,
        per_run=per_run,
        funnel=stages,
        page=found,
        known=known,
    )


@router.get("/investigations/{run_id}")
def show_run(request: Request, key: Viewer, app: CurrentApp, run_id: SegmentId, cursor: Cursor = None) -> Response:
    after = from_cursor(cursor, tuple[tuple[Place, Place], tuple[Place, Place]])
    last_event, last_call = after or (_BEGINNING, _BEGINNING)
    with app.database.read() as db:
        run, zone = runs.get(db, key.tenant_id, run_id), time_zone_of(db, key.tenant_id)
        events = runs.events_by_time(db, key.tenant_id, run_id, last_event, TIMELINE_PAGE + 1)
        of_run = Query(key.tenant_id).where("run_id", [run_id])
        made = calls.page(db, of_run, TIMELINE_PAGE + 1, last_call, ascending=True)
    entries: list[runs.Event | Call] = [*events, *made]
    entries.sort(key=lambda entry: entry.position[0])
    timeline = entries[:TIMELINE_PAGE]
    last_event = max([last_event, *(entry.position for entry in timeline if isinstance(entry, runs.Event))])
    last_call = max([last_call, *(entry.position for entry in timeline if isinstance(entry, Call))])
    next_cursor = to_cursor((last_event, last_call)) if len(entries) > TIMELINE_PAGE else None
    return render(request, "run.html", run=run, zone=zone, timeline=timeline, cursor=cursor, next_cursor=next_cursor)


@router.get("/investigations/{run_id}/summary.md")
def download_markdown(key: Viewer, app: CurrentApp, run_id: SegmentId) -> Response:
    return run_summary(app.database, key.tenant_id, run_id, "md")


@router.get("/investigations/{run_id}/summary.pdf")
def download_pdf(key: Viewer, app: CurrentApp, run_id: SegmentId) -> Response:
    return run_summary(app.database, key.tenant_id, run_id, "pdf")
