"""A run's life: it is started, given events, finished by its agent, and closed by an analyst."""

import uuid
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, Strict, StringConstraints
from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import MAX_ID_LENGTH, MAX_LATENCY_MS
from aisoc_cost.errors import Conflict, Forbidden, NotFound, UserError
from aisoc_cost.ingest.batch import plausible_start
from aisoc_cost.ledger import runs, tenants
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal

MAX_PAYLOAD_BYTES = 16_384
_NOT_THEIRS = "With the scope own, a key can change only a run that its user started, or made every call of."
NO_NUL = r"^[^\x00]*$"


def _plausible(moment: datetime) -> datetime:
    if not plausible_start(clock.to_micros(moment), clock.now()):
        raise ValueError("it must lie between the year 2000 and an hour from now")
    return moment


def _small(payload: dict[str, Any]) -> dict[str, Any]:
    if len(msgspec.json.encode(payload)) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"it is over {MAX_PAYLOAD_BYTES:,} bytes of JSON")
    return payload


Moment = Annotated[datetime, AfterValidator(_plausible)]
Id = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH, pattern=NO_NUL)]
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


def start(who: Principal, given: Start) -> str:
    """Returns the run's id. Starting it again, or one that calls have already named, only fills in what is given."""
    run_id, now = given.run_id or str(uuid.uuid4()), clock.now()
    changes = given.model_dump(exclude_none=True, include={"case_id", "alert_summary"})
    changes["started_at"] = clock.to_micros(given.started_at) if given.started_at else now
    with who.write(Scope.INGEST) as db:
        if _may_change(db, who, run_id):
            runs.save(db, who.tenant_id, {run_id: changes}, now, who.user or "")
        elif given.model_dump(exclude_none=True, exclude={"run_id"}):
            raise Forbidden(_NOT_THEIRS)
    return run_id


def append(who: Principal, run_id: str, new: NewEvents) -> list[runs.Event]:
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
    with who.write(Scope.INGEST) as db:
        return runs.append(db, who.tenant_id, run_id, events, who.user)


def finish(who: Principal, run_id: str, given: Finish) -> None:
    with who.write(Scope.INGEST) as db:
        run = _to_change(db, who, run_id)
        if run.status == "closed":
            raise Conflict("This run is closed, so it cannot be finished.")
        completed_at = clock.to_micros(given.completed_at) if given.completed_at else run.completed_at
        if completed_at is not None and completed_at < run.started_at:
            raise UserError("completed_at is before the run started.")
        changes = given.model_dump(exclude_none=True)
        changes["completed_at"] = completed_at or max(clock.now(), run.started_at)
        runs.save(db, who.tenant_id, {run_id: changes}, run.started_at, who.user or "")


def close(who: Principal, run_id: str, given: Close) -> None:
    """A run that had finished keeps its finishing time."""
    with who.write(Scope.INGEST) as db:
        run = _to_change(db, who, run_id)
        changes = {"status": "closed", "completed_at": run.completed_at or max(clock.now(), run.started_at)}
        changes |= {name: text for name, text in (("verdict", given.verdict), ("note", given.analyst_note)) if text}
        runs.save(db, who.tenant_id, {run_id: changes}, run.started_at, who.user or "")


def _to_change(db: Connection, who: Principal, run_id: str) -> runs.Run:
    if not _may_change(db, who, run_id):
        raise Forbidden(_NOT_THEIRS)
    return runs.get(db, who.tenant_id, run_id)


def _may_change(db: Connection, who: Principal, run_id: str) -> bool:
    """Locks the tenant. Any member can report a call into a run, so having one there does not make it theirs."""
    tenants.lock(db, [who.tenant_id])
    if who.scopes & {Scope.OWN, Scope.READ, Scope.ADMIN} != {Scope.OWN}:
        return True
    try:
        run = runs.get(db, who.tenant_id, run_id)
    except NotFound:
        return True
    if run.author:
        return run.author == who.user
    return 0 < runs.get(db, who.tenant_id, run_id, who.query().filters).totals.calls == run.totals.calls
