"""The Investigation Ledger: the funnel, the runs, and each run's timeline."""

from fastapi import APIRouter, Request, Response

from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.ledger import runs
from aisoc_cost.ledger.read import calls
from aisoc_cost.ledger.read.calls import Call
from aisoc_cost.ledger.read.query import Query
from aisoc_cost.reports import funnel
from aisoc_cost.reports.runs import page
from aisoc_cost.server.api import investigations
from aisoc_cost.server.console.access import Viewer
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp, Cursor, Id, PathId, Place, from_cursor, to_cursor

PAGE, TIMELINE_PAGE = 50, 100
_BEGINNING = (-1, -1)

router = APIRouter()


@router.get("/investigations")
def list_runs(
    request: Request,
    key: Viewer,
    app: CurrentApp,
    period: funnel.Recent = "30d",
    case_id: Id | None = None,
    status: runs.Status | None = None,
    verdict: Id | None = None,
    cursor: Cursor = None,
) -> Response:
    filters = {"case_id": case_id, "status": status, "verdict": verdict}
    with app.database.read() as db:
        found, next_cursor = page(db, key.tenant_id, PAGE, cursor, **filters)
        report = funnel.read(db, key.tenant_id, period, PeriodRequest())
    return render(
        request,
        "investigations.html",
        runs=found,
        funnel=report.funnel,
        period=period,
        filters=filters,
        cursor=cursor,
        next_cursor=next_cursor,
    )


@router.get("/investigations/{run_id}")
def show_run(request: Request, key: Viewer, app: CurrentApp, run_id: PathId, cursor: Cursor = None) -> Response:
    after = from_cursor(cursor, tuple[tuple[Place, Place], tuple[Place, Place]])
    last_event, last_call = after or (_BEGINNING, _BEGINNING)
    with app.database.read() as db:
        run = runs.get(db, key.tenant_id, run_id)
        events = runs.events_by_time(db, key.tenant_id, run_id, last_event, TIMELINE_PAGE + 1)
        made = calls.page(
            db, Query(key.tenant_id).where("run_id", [run_id]), TIMELINE_PAGE + 1, last_call, ascending=True
        )
    entries: list[runs.Event | Call] = [*events, *made]
    entries.sort(key=lambda entry: entry.position[0])
    timeline = entries[:TIMELINE_PAGE]
    last_event = max([last_event, *(entry.position for entry in timeline if isinstance(entry, runs.Event))])
    last_call = max([last_call, *(entry.position for entry in timeline if isinstance(entry, Call))])
    next_cursor = to_cursor((last_event, last_call)) if len(entries) > TIMELINE_PAGE else None
    return render(request, "run.html", run=run, timeline=timeline, cursor=cursor, next_cursor=next_cursor)


@router.get("/investigations/{run_id}/summary.md")
def download_markdown(key: Viewer, app: CurrentApp, run_id: PathId) -> Response:
    return investigations.summary_as_markdown(key, app, run_id)


@router.get("/investigations/{run_id}/summary.pdf")
def download_pdf(key: Viewer, app: CurrentApp, run_id: PathId) -> Response:
    return investigations.summary_as_pdf(key, app, run_id)
