"""Reading runs, under the routes and keys that AiSOC's clients use."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from aisoc_cost.ledger import runs
from aisoc_cost.ledger.read.calls import Sort
from aisoc_cost.ledger.read.query import DEFAULT_LIMIT
from aisoc_cost.ledger.runs import Status
from aisoc_cost.reports import breakdown, calls, dashboard
from aisoc_cost.reports.runs import page
from aisoc_cost.reports.shapes.dashboard import Aggregate
from aisoc_cost.reports.shapes.runs import Event, EventPage, Run, RunDetail
from aisoc_cost.server.api.access import Reader
from aisoc_cost.server.dependencies import CurrentApp, Cursor, Id, PathId
from aisoc_cost.server.downloads import run_summary
from aisoc_cost.server.parameters import GroupLimit, PeriodParameters

router = APIRouter(prefix="/investigations", tags=["investigations"])


@router.get("", responses={200: {"headers": {"x-next-cursor": {"schema": {"type": "string"}}}}})
def list_runs(
    key: Reader,
    app: CurrentApp,
    response: Response,
    asked: PeriodParameters,
    case_id: Id | None = None,
    status: Status | None = None,
    verdict: Id | None = None,
    sort: Sort = "time",
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    cursor: Cursor = None,
) -> list[Run]:
    """The newest or the most expensive first. If there are more, the header `x-next-cursor` holds the cursor."""
    with app.database.read() as db:
        _, days = calls.select(db, key.tenant_id, asked, {}, None)
        only = {"case_id": case_id, "status": status, "verdict": verdict, "since": days.since, "until": days.until}
        found, next_cursor, _ = page(db, key.tenant_id, limit, cursor, sort, **only)
    if next_cursor:
        response.headers["x-next-cursor"] = next_cursor
    return [Run.of(run) for run in found]


@router.get("/costs/aggregate")
def aggregate_costs(
    key: Reader, app: CurrentApp, asked: PeriodParameters, limit: GroupLimit = DEFAULT_LIMIT
) -> Aggregate:
    with app.database.read() as db:
        period = breakdown.select(db, key.tenant_id, asked).period
        return Aggregate.of(period, dashboard.by_model(db, key.tenant_id, period, limit))


@router.get("/{run_id}")
def get_run(key: Reader, app: CurrentApp, run_id: PathId) -> RunDetail:
    with app.database.read() as db:
        return RunDetail.of(runs.get(db, key.tenant_id, run_id))


@router.get("/{run_id}/events")
def list_events(
    key: Reader,
    app: CurrentApp,
    run_id: PathId,
    since: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 200,
) -> EventPage:
    with app.database.read() as db:
        count = runs.get(db, key.tenant_id, run_id).event_count
        items = [Event.of(run_id, event) for event in runs.events(db, key.tenant_id, run_id, since or 0, limit)]
    return EventPage(
        items=items, total=max(0, count - (since or 0)), since=since, next_seq=items[-1].seq if items else None
    )


@router.get("/{run_id}/summary.md", response_class=Response, responses={200: {"content": {"text/markdown": {}}}})
def summary_as_markdown(key: Reader, app: CurrentApp, run_id: PathId) -> Response:
    return run_summary(app.database, key.tenant_id, run_id, "md")


@router.get("/{run_id}/summary.pdf", response_class=Response, responses={200: {"content": {"application/pdf": {}}}})
def summary_as_pdf(key: Reader, app: CurrentApp, run_id: PathId) -> Response:
    return run_summary(app.database, key.tenant_id, run_id, "pdf")
