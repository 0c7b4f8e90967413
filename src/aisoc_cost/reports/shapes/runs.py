"""Runs and their events, under the keys that AiSOC's clients use."""

import uuid
from typing import Any

import msgspec
from pydantic import Field

from aisoc_cost.cost.figures import Figures, Shape, WireTime, figures
from aisoc_cost.ledger import runs
from aisoc_cost.ledger.runs import Status


class Run(Figures):
    id: str
    case_id: str = Field(description="Empty if the run has no case.")
    status: Status
    verdict: str | None
    deterministic_only: bool = Field(description="The budget refused one of its calls, or its agent said so.")
    model_used: str | None = Field(description="The most called.")
    iterations: int
    total_tokens: int
    started_at: WireTime
    completed_at: WireTime | None
    error: str | None

    @classmethod
    def of(cls, run: runs.Run) -> "Run":
        return cls(**_run(run))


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
    }


def stable_uuid(*names: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, repr(names)))


class Event(Shape):
    id: str
    run_id: str
    seq: int
    ts: WireTime
    kind: str
    agent: str
    summary: str
    payload: dict[str, Any] | None
    input_hash: str | None
    output_hash: str | None
    duration_ms: int

    @classmethod
    def of(cls, run_id: str, event: runs.Event) -> "Event":
        own = {"id": stable_uuid(run_id, event.seq), "run_id": run_id, "ts": event.at}
        payload = event.payload and msgspec.json.decode(event.payload)
        return cls.model_validate(msgspec.structs.asdict(event) | own | {"payload": payload})


class EventPage(Shape):
    items: list[Event]
    total: int = Field(description="Events after `since`.")
    since: int | None
    next_seq: int | None
