"""Reading runs, under the routes and keys that AiSOC's clients use."""

import uuid
from datetime import datetime
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from aisoc_cost.cost import clock, evidence
from aisoc_cost.cost.figures import Figures, average_usd, figures
from aisoc_cost.ledger import runs
from aisoc_cost.ledger.read import dashboard
from aisoc_cost.ledger.read.dashboard import Group, Window
from aisoc_cost.ledger.runs import Status
from aisoc_cost.reports.exports import summary
from aisoc_cost.server.api.access import (
    CurrentApp,
    Cursor,
    Id,
    PathId,
    Place,
    Reader,
    WindowDays,
    from_cursor,
    to_cursor,
)
from aisoc_cost.server.api.costs import ModelUse, model_use
from aisoc_cost.server.downloads import attachment
from aisoc_cost.server.state import AppState

router = APIRouter(prefix="/investigations", tags=["investigations"])


class Run(Figures):
    id: str
    case_id: str = Field(description="Empty if the run has no case.")
    status: Status
    verdict: str | None
    deterministic_only: bool = Field(description="The budget refused one of its calls, or its agent said so.")
    model_used: str | None = Field(description="The most called.")
    iterations: int
    total_tokens: int
    started_at: datetime
    completed_at: datetime | None
    error: str | None


class ModelCost(Figures):
    model: str
    resolved_model: str | None
    total_prompt_tokens: int
    total_completion_tokens: int
    total_latency_ms: int
    call_count: int


class RunDetail(Run):
    alert_summary: str | None
    note: str | None
    event_count: int
    artifact_count: int = Field(description="1 once the run is closed: its summary.")
    model_costs: list[ModelCost]

    @classmethod
    def of(cls, run: runs.Run) -> "RunDetail":
        costs = [
            ModelCost(
                **figures(cost.totals),
                model=cost.model,
                resolved_model=cost.resolved_model,
                total_prompt_tokens=cost.totals.input_tokens,
                total_completion_tokens=cost.totals.output_tokens,
                total_latency_ms=cost.totals.latency_ms,
                call_count=cost.totals.calls,
            )
            for cost in run.models
        ]
        return cls(**_run(run), artifact_count=int(run.status == "closed"), model_costs=costs)


def _run(run: runs.Run) -> dict[str, Any]:
    totals = run.totals
    return {
        **msgspec.structs.asdict(run),
        **figures(totals),
        "id": run.run_id,
        "case_id": run.case_id or "",
        "model_used": run.model_used,
        "total_tokens": totals.tokens,
        "started_at": clock.to_datetime(run.started_at),
        "completed_at": None if run.completed_at is None else clock.to_datetime(run.completed_at),
    }


def stable_uuid(*names: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, repr(names)))


class Event(BaseModel):
    id: str
    run_id: str
    seq: int
    ts: datetime
    kind: str
    agent: str
    summary: str
    payload: dict[str, Any] | None
    input_hash: str | None
    output_hash: str | None
    duration_ms: int

    @classmethod
    def of(cls, run_id: str, event: runs.Event) -> "Event":
        own = {"id": stable_uuid(run_id, event.seq), "run_id": run_id, "ts": clock.to_datetime(event.at)}
        payload = event.payload and msgspec.json.decode(event.payload)
        return cls.model_validate(msgspec.structs.asdict(event) | own | {"payload": payload})


class EventPage(BaseModel):
    items: list[Event]
    total: int = Field(description="Events after `since`.")
    since: int | None
    next_seq: int | None


class AggregateRow(ModelUse):
    total_latency_ms: int
    avg_cost_per_run: float | None = Field(description="Over the runs that have a measured call; null if none has.")
    measured_run_count: int
    avg_latency_per_call_ms: float

    @classmethod
    def of(cls, group: Group) -> "AggregateRow":
        return cls(
            **model_use(group),
            total_latency_ms=group.totals.latency_ms,
            avg_cost_per_run=average_usd(group.per_run),
            measured_run_count=group.per_run.runs,
            avg_latency_per_call_ms=group.totals.mean_latency_ms or 0.0,
        )


class Aggregate(BaseModel):
    window_days: int
    by_model: list[AggregateRow]
    totals: AggregateRow


def read_page(
    app: AppState, tenant_id: int, limit: int, cursor: str | None, **only: str | None
) -> tuple[list[runs.Run], str | None]:
    with app.database.read() as db:
        found = runs.page(db, tenant_id, limit + 1, from_cursor(cursor, tuple[Place, evidence.Id]), **only)
    last = found[limit - 1] if len(found) > limit else None
    return found[:limit], to_cursor((last.started_at, last.run_id)) if last else None


@router.get("", responses={200: {"headers": {"x-next-cursor": {"schema": {"type": "string"}}}}})
def list_runs(
    key: Reader,
    app: CurrentApp,
    response: Response,
    case_id: Id | None = None,
    status: Status | None = None,
    verdict: Id | None = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    cursor: Cursor = None,
) -> list[Run]:
    """Newest first. If there are more, the header `x-next-cursor` holds the cursor."""
    found, next_cursor = read_page(app, key.tenant_id, limit, cursor, case_id=case_id, status=status, verdict=verdict)
    if next_cursor:
        response.headers["x-next-cursor"] = next_cursor
    return [Run(**_run(run)) for run in found]


@router.get("/costs/aggregate")
def aggregate_costs(key: Reader, app: CurrentApp, window_days: WindowDays = 30) -> Aggregate:
    window = Window.last(window_days)
    with app.database.read() as db:
        overall, models = dashboard.grouped(db, key.tenant_id, window, dashboard.slices(db, key.tenant_id, window))
    return Aggregate(
        window_days=window_days, by_model=list(map(AggregateRow.of, models)), totals=AggregateRow.of(overall)
    )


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
    with app.database.read() as db:
        text = summary.markdown(summary.read(db, key.tenant_id, run_id))
    return Response(text, media_type="text/markdown", headers=attachment(f"investigation-{run_id}.md"))


@router.get("/{run_id}/summary.pdf", response_class=Response, responses={200: {"content": {"application/pdf": {}}}})
def summary_as_pdf(key: Reader, app: CurrentApp, run_id: PathId) -> Response:
    with app.database.read() as db:
        content = summary.read(db, key.tenant_id, run_id)
    return Response(
        summary.pdf(content), media_type="application/pdf", headers=attachment(f"investigation-{run_id}.pdf")
    )
