"""Writing to runs. A key that may not read gets back nothing of a run that it did not send."""

from typing import Annotated, Literal

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from aisoc_cost.ingest import runs as lifecycle
from aisoc_cost.ingest.runs import Close, Finish, NewEvents, Start
from aisoc_cost.ledger import runs
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.reports.exports import document, summary
from aisoc_cost.reports.shapes.runs import Event, RunDetail, stable_uuid
from aisoc_cost.server.api.access import Reporter
from aisoc_cost.server.dependencies import CurrentApp, PathId
from aisoc_cost.server.state import AppState

router = APIRouter(prefix="/investigations", tags=["investigations"])


class RunReceipt(BaseModel):
    """All that a key without the `read` scope is told."""

    id: str


class Closed(BaseModel):
    run_id: str
    status: Literal["closed"]
    artifact_id: str
    summary_markdown: str = Field(description="Empty for a key without the `read` scope.")


def _reply(app: AppState, key: Key, run_id: str) -> RunDetail | RunReceipt:
    if Scope.READ not in key.scopes:
        return RunReceipt(id=run_id)
    with app.database.read() as db:
        return RunDetail.of(runs.get(db, key.tenant_id, run_id))


@router.post("")
def start_run(key: Reporter, app: CurrentApp, start: Start) -> RunDetail | RunReceipt:
    """Starting a run again, or one that calls have already named, only fills in what is given."""
    with app.database.write() as db:
        run_id = lifecycle.start(db, key.tenant_id, start)
    return _reply(app, key, run_id)


@router.post("/{run_id}/events")
def append_events(key: Reporter, app: CurrentApp, run_id: PathId, new: NewEvents) -> list[Event]:
    with app.database.write() as db:
        return [Event.of(run_id, event) for event in lifecycle.append(db, key.tenant_id, run_id, new)]


@router.post("/{run_id}/finish")
def finish_run(key: Reporter, app: CurrentApp, run_id: PathId, finish: Finish) -> RunDetail | RunReceipt:
    """The agent is done with it."""
    with app.database.write() as db:
        lifecycle.finish(db, key.tenant_id, run_id, finish)
    return _reply(app, key, run_id)


@router.post("/{run_id}/close")
def close_run(key: Reporter, app: CurrentApp, run_id: PathId, close: Annotated[Close | None, Body()] = None) -> Closed:
    """An analyst is done with it. A run that had finished keeps its finishing time."""
    with app.database.write() as db:
        lifecycle.close(db, key.tenant_id, run_id, close or Close())
    text = ""
    if Scope.READ in key.scopes:
        with app.database.read() as db:
            text = document.markdown(summary.read(db, key.tenant_id, run_id))
    return Closed(run_id=run_id, status="closed", artifact_id=stable_uuid(run_id, "summary"), summary_markdown=text)
