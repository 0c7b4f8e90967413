"""Writing to runs: start one, add events, finish or close it."""

import uuid
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Body
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, Strict, StringConstraints

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import MAX_LATENCY_MS
from aisoc_cost.errors import Conflict, UserError
from aisoc_cost.ingest.batch import plausible_start
from aisoc_cost.ledger import runs, tenants
from aisoc_cost.reports.exports import summary
from aisoc_cost.server.api.access import NO_NUL, CurrentApp, Id, PathId, Reporter
from aisoc_cost.server.api.investigations import Event, RunDetail, stable_uuid

MAX_PAYLOAD_BYTES = 16_384

router = APIRouter(prefix="/investigations", tags=["investigations"])


def _plausible(moment: datetime) -> datetime:
    if not plausible_start(clock.to_micros(moment), clock.now()):
        raise ValueError("it must lie between the year 2000 and an hour from now")
    return moment


def _small(payload: dict[str, Any]) -> dict[str, Any]:
    if len(msgspec.json.encode(payload)) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"it is over {MAX_PAYLOAD_BYTES:,} bytes of JSON")
    return payload


Moment = Annotated[datetime, AfterValidator(_plausible)]
Prose = Annotated[str, StringConstraints(max_length=4_000, pattern=NO_NUL)]


class _Input(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Start(_Input):
    run_id: Id | None = Field(None, description="Made up if absent.")
    case_id: Id | None = None
    alert_summary: Prose | None = None
    started_at: Moment | None = None


class NewEvent(_Input):
    kind: Id
    agent: Id = "agent"
    summary: Prose = ""
    ts: Moment | None = None
    payload: Annotated[dict[str, Any], AfterValidator(_small)] | None = None
    input_hash: Id | None = None
    output_hash: Id | None = None
    duration_ms: int = Field(0, ge=0, le=MAX_LATENCY_MS)


class NewEvents(_Input):
    events: list[NewEvent] = Field(min_length=1, max_length=1_000)


class Finish(_Input):
    status: Literal["completed", "failed"] = "completed"
    verdict: Id | None = None
    note: Prose | None = None
    error: Prose | None = None
    iterations: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    deterministic_only: Annotated[bool, Strict()] | None = None
    completed_at: Moment | None = None


class Close(_Input):
    verdict: Id | None = None
    analyst_note: Prose | None = None


class Closed(BaseModel):
    run_id: str
    status: Literal["closed"]
    artifact_id: str
    summary_markdown: str


@router.post("")
def start_run(key: Reporter, app: CurrentApp, start: Start) -> RunDetail:
    """Starting a run again, or one that calls have already named, only fills in what is given."""
    run_id, now = start.run_id or str(uuid.uuid4()), clock.now()
    changes = start.model_dump(exclude_none=True, include={"case_id", "alert_summary"})
    changes["started_at"] = clock.to_micros(start.started_at) if start.started_at else now
    with app.database.write() as db:
        runs.save(db, key.tenant_id, {run_id: changes}, now)
        return RunDetail.of(runs.get(db, key.tenant_id, run_id))


@router.post("/{run_id}/events")
def append_events(key: Reporter, app: CurrentApp, run_id: PathId, new: NewEvents) -> list[Event]:
    now = clock.now()
    events = [
        runs.Event(
            **event.model_dump(exclude={"ts", "payload"}),
            seq=0,
            at=clock.to_micros(event.ts) if event.ts else now,
            payload=None if event.payload is None else msgspec.json.encode(event.payload).decode(),
        )
        for event in new.events
    ]
    with app.database.write() as db:
        return [Event.of(run_id, event) for event in runs.append(db, key.tenant_id, run_id, events)]


@router.post("/{run_id}/finish")
def finish_run(key: Reporter, app: CurrentApp, run_id: PathId, finish: Finish) -> RunDetail:
    """The agent is done with it."""
    now = clock.now()
    with app.database.write() as db:
        tenants.lock(db, [key.tenant_id])
        run = runs.get(db, key.tenant_id, run_id)
        if run.status == "closed":
            raise Conflict("This run is closed, so it cannot be finished.")
        completed_at = clock.to_micros(finish.completed_at) if finish.completed_at else run.completed_at
        if completed_at is not None and completed_at < run.started_at:
            raise UserError("completed_at is before the run started.")
        changes = finish.model_dump(exclude_none=True) | {"completed_at": completed_at or max(now, run.started_at)}
        runs.save(db, key.tenant_id, {run_id: changes}, now)
        return RunDetail.of(runs.get(db, key.tenant_id, run_id))


@router.post("/{run_id}/close")
def close_run(key: Reporter, app: CurrentApp, run_id: PathId, close: Annotated[Close | None, Body()] = None) -> Closed:
    """An analyst is done with it. A run that had finished keeps its finishing time."""
    now, close = clock.now(), close or Close()
    with app.database.write() as db:
        tenants.lock(db, [key.tenant_id])
        run = runs.get(db, key.tenant_id, run_id)
        changes = {
            "status": "closed",
            "completed_at": run.completed_at or max(now, run.started_at),
            "verdict": close.verdict or run.verdict,
            "note": close.analyst_note or run.note,
        }
        runs.save(db, key.tenant_id, {run_id: changes}, now)
        text = summary.markdown(summary.read(db, key.tenant_id, run_id))
    return Closed(run_id=run_id, status="closed", artifact_id=stable_uuid(run_id, "summary"), summary_markdown=text)
