"""AiSOC's runs and cost rows, and the evidence in them."""

import hashlib
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from aisoc_cost.cost.clock import to_micros
from aisoc_cost.cost.evidence import MAX_ID_LENGTH, Evidence, Outcome, Source
from aisoc_cost.cost.models import concrete, is_alias
from aisoc_cost.cost.money import reported_nano
from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects.charges import gateway_report
from aisoc_cost.dialects.usage import name

# In the order in which a run passes through them.
STAGES = {"running": 0, "completed": 1, "failed": 1, "closed": 2}

Count = Annotated[int, Meta(ge=0)]


class Run(Struct):
    id: str
    case_id: str | None
    status: str | None
    started_at: datetime
    completed_at: datetime | None
    error: str | None
    alert_summary: str | None
    iterations: int | None

    def columns(self, status_here: str) -> dict[str, Any]:
        """As the ledger's columns. A run that has gone further here, as when an analyst closed it, stays so."""
        columns = {
            "case_id": name(self.case_id),
            "started_at": to_micros(self.started_at),
            "alert_summary": self.alert_summary,
        }
        status = self.status if self.status in STAGES else "failed" if self.completed_at else "running"
        if STAGES[status] < STAGES[status_here]:
            return columns
        return columns | {
            "status": status,
            "completed_at": to_micros(self.completed_at) if self.completed_at else None,
            "error": self.error,
            "iterations": self.iterations or 0,
        }


class CostRow(Struct):
    """A running sum over one run's calls to one model. The fields with defaults came with migration 063."""

    run_id: str
    tenant_id: str
    model: str | None
    call_count: Count
    total_prompt_tokens: Count
    total_completion_tokens: Count
    total_latency_ms: Annotated[float, Meta(ge=0, le=2**53)]
    total_cost_usd: float
    recorded_at: datetime
    measured_cost_usd: float = 0
    measured_call_count: Count = 0
    estimated_call_count: Count = 0
    unpriced_call_count: Count = 0
    resolved_model: str | None = None

    def evidence(self, run: Run) -> list[Evidence]:
        """One piece for each kind of call in the row. Its counts only grow, so a later import replaces every piece."""
        kinds = {
            "measured": self.measured_call_count,
            "estimated": self.estimated_call_count,
            "unpriced": self.unpriced_call_count,
        }
        kinds["old"] = self.call_count - sum(kinds.values())
        kinds = {kind: calls for kind, calls in kinds.items() if calls > 0}
        model = (self.model or "unknown")[:MAX_ID_LENGTH]
        row_key = hashlib.sha256(f"{self.tenant_id}\0{self.model}".encode()).hexdigest()[:12]
        usage = Usage(self.total_prompt_tokens, self.total_completion_tokens)
        calls_left, latency_left = sum(kinds.values()), round(self.total_latency_ms)
        pieces = []
        for kind, calls in kinds.items():
            latency = latency_left * calls // calls_left
            calls_left, latency_left = calls_left - calls, latency_left - latency
            via_gateway = kind == "measured" or is_alias(model)
            # A mixed row does not say whose its tokens are, and its resolved model is only one call's. So the tokens
            # go to the last piece, which is never the measured one and names no model: nothing can price them.
            named = kind == "measured" or len(kinds) == 1
            counted = not calls_left and usage.tokens > 0
            resolved = concrete(name(self.resolved_model) or (None if via_gateway else model))
            # Since the migration, measurements have been added to the same column as the old guesses.
            guessed_nano = reported_nano(self.total_cost_usd - self.measured_cost_usd) or 0
            piece = Evidence(
                f"import-{run.id}-{row_key}-{kind}",
                Source.IMPORT,
                Outcome.SUCCESS,
                to_micros(run.started_at),
                model,
                run_id=run.id,
                case_id=name(run.case_id),
                latency_ms=latency,
                resolved_model=resolved if named else None,
                via_gateway=via_gateway,
                report=gateway_report(self.measured_cost_usd) if kind == "measured" else None,
                call_count=calls,
                cache_uncounted=counted,
                historical_nano=guessed_nano if kind == "old" else None,
                usage=usage if counted else None,
            )
            pieces.append(piece)
        return pieces
