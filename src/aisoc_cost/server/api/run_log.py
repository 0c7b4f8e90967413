"""Writing to runs. A key that may not read gets back nothing of a run that it did not send."""

from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from aisoc_cost.errors import Forbidden, NotFound
from aisoc_cost.ingest import runs as lifecycle
from aisoc_cost.ingest.runs import Close, Finish, NewEvents, Start
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports import runs
from aisoc_cost.reports.exports import document, summary
from aisoc_cost.reports.shapes.runs import Event, RunDetail, stable_uuid
from aisoc_cost.server.api.access import Reporter
from aisoc_cost.server.dependencies import PathId

router = APIRouter(prefix="/investigations", tags=["investigations"])


class RunReceipt(BaseModel):
    """All that a key that may not read the run is told."""

    id: str


class Closed(BaseModel):
    run_id: str
    status: Literal["closed"]
    artifact_id: str
    summary_markdown: str = Field(description="Empty for a key that may not read the run.")


def _reply(who: Principal, run_id: str) -> RunDetail | RunReceipt:
    with suppress(Forbidden, NotFound):
        return RunDetail.of(runs.get(who, run_id))
    return RunReceipt(id=run_id)


@router.post("")
def start_run(who: Reporter, start: Start) -> RunDetail | RunReceipt:
    """Starting a run again, or one that calls have already named, only fills in what is given."""
    run_id = lifecycle.start(who, start)
    return _reply(who, run_id)


@router.post("/{run_id}/events")
def append_events(who: Reporter, run_id: PathId, new: NewEvents) -> list[Event]:
    return [Event.of(run_id, event) for event in lifecycle.append(who, run_id, new)]


@router.post("/{run_id}/finish")
def finish_run(who: Reporter, run_id: PathId, finish: Finish) -> RunDetail | RunReceipt:
    """The agent is done with it."""
    lifecycle.finish(who, run_id, finish)
    return _reply(who, run_id)


@router.post("/{run_id}/close")
def close_run(who: Reporter, run_id: PathId, close: Annotated[Close | None, Body()] = None) -> Closed:
    """An analyst is done with it. A run that had finished keeps its finishing time."""
    lifecycle.close(who, run_id, close or Close())
    text = ""
    with suppress(Forbidden, NotFound):
        text = document.markdown(summary.of(who, run_id))
    return Closed(run_id=run_id, status="closed", artifact_id=stable_uuid(run_id, "summary"), summary_markdown=text)
