"""Reading runs, under the routes and keys that AiSOC's clients use."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from aisoc_cost.ledger.read.calls import Sort
from aisoc_cost.ledger.read.query import DEFAULT_LIMIT
from aisoc_cost.ledger.runs import Status
from aisoc_cost.reports import dashboard, funnel, runs
from aisoc_cost.reports.shapes.dashboard import Aggregate
from aisoc_cost.reports.shapes.runs import Event, EventPage, Run, RunDetail
from aisoc_cost.server.api.access import Member, Reader
from aisoc_cost.server.dependencies import Cursor, Id, PathId
from aisoc_cost.server.downloads import gives, run_summary
from aisoc_cost.server.parameters import GroupLimit, PeriodParameters

router = APIRouter(tags=["investigations"])


@router.get("/investigations", responses={200: {"headers": {"x-next-cursor": {"schema": {"type": "string"}}}}})
def list_runs(
    who: Member,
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
    only: dict[str, Any] = {"case_id": case_id, "status": status, "verdict": verdict}
    if period := asked.given(who.time_zone()):
        only |= {"since": period.start, "until": period.end}
    found, next_cursor, _ = runs.page(who, limit, cursor, sort, **only)
    if next_cursor:
        response.headers["x-next-cursor"] = next_cursor
    return [Run.of(run) for run in found]


@router.get("/investigations/costs/aggregate")
def aggregate_costs(who: Member, asked: PeriodParameters, limit: GroupLimit = DEFAULT_LIMIT) -> Aggregate:
    period = asked.resolve(who.time_zone())
    return Aggregate.of(period, dashboard.by_model(who, period, limit))


@router.get("/investigations/{run_id}")
def get_run(who: Member, run_id: PathId) -> RunDetail:
    return RunDetail.of(runs.get(who, run_id))


@router.get("/investigations/{run_id}/events")
def list_events(
    who: Member,
    run_id: PathId,
    since: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 200,
) -> EventPage:
    found, total = runs.events(who, run_id, since or 0, limit)
    items = [Event.of(run_id, event) for event in found]
    return EventPage(items=items, total=total, since=since, next_seq=items[-1].seq if items else None)


@router.get("/investigations/{run_id}/summary.md", **gives("text/markdown"))
def summary_as_markdown(who: Member, run_id: PathId) -> Response:
    return run_summary(who, run_id, "md")


@router.get("/investigations/{run_id}/summary.pdf", **gives("application/pdf"))
def summary_as_pdf(who: Member, run_id: PathId) -> Response:
    return run_summary(who, run_id, "pdf")


@router.get("/metrics/funnel")
def get_funnel(who: Reader, asked: PeriodParameters, period: funnel.Recent | None = None) -> funnel.Funnel:
    """For the last 24 hours, unless `period` or the days say otherwise."""
    return funnel.of(who, period, asked)
