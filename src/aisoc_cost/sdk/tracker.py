"""A run: the labels that its calls carry, their totals, and its budget."""

import asyncio
import logging
import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.evidence import MINTED_PREFIX
from aisoc_cost.cost.labels import check_tags
from aisoc_cost.cost.money import reported_nano, to_wire
from aisoc_cost.cost.totals import Totals
from aisoc_cost.dialects.responses import ledger_id
from aisoc_cost.errors import Unavailable
from aisoc_cost.ingest.batch import ReportedCall
from aisoc_cost.sdk import outbox
from aisoc_cost.sdk.remote import Budget
from aisoc_cost.sdk.reports import checked, label, new_id
from aisoc_cost.sdk.tally import Tally

log = logging.getLogger("aisoc_cost")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Tracking(NamedTuple):
    """The run and step that a task or thread is in."""

    tracker: "CostTracker"
    step: str | None
    opener: object
    outer: "Tracking | None"


current_tracking: ContextVar[Tracking | None] = ContextVar("aisoc_cost", default=None)


def current_cost_tracker() -> "CostTracker | None":
    """The tracker of the innermost `with` block that this task or thread is in."""
    tracking = current_tracking.get()
    return tracking.tracker if tracking else None


def _leave(opener: object) -> None:
    # Not `ContextVar.reset`, which raises when a generator or a framework ends a block in another context.
    tracking = current_tracking.get()
    while tracking and tracking.opener is not opener:
        tracking = tracking.outer
    if tracking:
        current_tracking.set(tracking.outer)


class Step:
    """A block, sync or async, whose calls carry a step's name."""

    def __init__(self, tracker: "CostTracker", name: str | None) -> None:
        self._tracker, self._name = tracker, name

    def __enter__(self) -> None:
        current_tracking.set(Tracking(self._tracker, self._name, self, current_tracking.get()))

    def __exit__(self, *_: object) -> None:
        _leave(self)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


class CostTracker:
    """The calls of one run. `url`, `api_key`, `spool_dir` and `self_hosted_models` default to their variables."""

    def __init__(
        self,
        run_id: str | uuid.UUID | None = None,
        *,
        case_id: str | uuid.UUID | None = None,
        user: str | uuid.UUID | None = None,
        tags: Mapping[str, object] | None = None,
        url: str | None = None,
        api_key: str | None = None,
        spool_dir: str | os.PathLike[str] | None = None,
        self_hosted_models: Iterable[str] | None = None,
        persist: bool = True,
    ) -> None:
        self.run_id = label(run_id) or str(uuid.uuid4())
        self.case_id = label(case_id)
        self.user = label(user)
        self.tags = {name: text for name, value in (tags or {}).items() if (text := label(value))}
        check_tags(self.tags)
        self.outbox = outbox.configured(url, api_key, spool_dir) if persist else None
        self.tally = Tally(self_hosted_models)

    def __enter__(self) -> Self:
        current_tracking.set(Tracking(self, None, self, current_tracking.get()))
        return self

    def __exit__(self, *_: object) -> None:
        _leave(self)
        if self.outbox:
            self.outbox.hand_over()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        _leave(self)
        if self.outbox and self.outbox.pending:
            await asyncio.to_thread(self.outbox.hand_over)

    def step(self, name: str) -> Step:
        return Step(self, label(name))

    def carry(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        """`function`, made to run within this run and its present step on whichever thread calls it."""
        step = Step(self, self._step())

        @wraps(function)
        def carried(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            with step:
                return function(*arguments, **options)

        return carried

    def record(
        self,
        model: str,
        prompt_tokens: int | None = None,
        completion_tokens: int | None = None,
        latency_ms: float | None = None,
        *,
        step: str | None = None,
        provider: str | None = None,
        resolved_model: str | None = None,
        gateway_cost: float | str | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        other_usage: Mapping[str, int] | None = None,
        service_tier: str | None = None,
        cache_hit: bool = False,
        failed: bool = False,
        call_id: str | None = None,
        response_id: str | None = None,
    ) -> None:
        """Add a call that no instrumented client saw. It never raises.

        `prompt_tokens` includes the cached ones. `other_usage` has any other kinds, such as `{"audio_seconds": 90}`.
        """
        try:
            now = clock.now()
            call = ReportedCall(
                label(call_id) or new_id(now),
                clock.to_datetime(now),
                label(model) or "unknown",
                provider=label(provider),
                resolved_model=label(resolved_model),
                status="failed" if failed else None,
                run_id=self.run_id,
                case_id=self.case_id,
                step=label(step) or self._step(),
                user=self.user,
                tags=self.tags or None,
                response_id=ledger_id(response_id),
                latency_ms=latency_ms,
                input_tokens=prompt_tokens,
                output_tokens=completion_tokens,
                cache_read_tokens=cache_read_tokens,
                cache_write_tokens=cache_write_tokens,
                other_usage=dict(other_usage) if other_usage else None,
                service_tier=label(service_tier),
                cache_hit=bool(cache_hit) or None,
                reported_cost_usd=None if gateway_cost is None else to_wire(reported_nano(str(gateway_cost)) or 0),
            )
            line, evidence = checked(call)
            self.tally.add(evidence)
            if self.outbox and not call.call_id.startswith(MINTED_PREFIX):
                self.outbox.put(line)
        except Exception:
            log.exception("A call could not be recorded.")

    def budget(self) -> Budget:
        """Ask the server whether to use a hosted model. If it cannot say, the state is `unknown` and the answer yes."""
        if self.outbox is None:
            return Budget("unknown", True, "No server is named, so no budget applies. Set AISOC_URL.")
        self.outbox.hand_over()
        try:
            return self.outbox.remote.budget(self.run_id, self.user, self.tags)
        except Unavailable as error:
            return Budget("unknown", True, f"The budget is not known. {error}.")

    async def abudget(self) -> Budget:
        return await asyncio.to_thread(self.budget)

    def flush(self, timeout: float = 10) -> bool:
        """Send now. False if calls still wait after `timeout` seconds, or one was refused since the last flush."""
        return self.outbox is None or self.outbox.flush(timeout)

    async def aflush(self, timeout: float = 10) -> bool:  # noqa: ASYNC109
        return await asyncio.to_thread(self.flush, timeout)

    def summary(self) -> dict[str, Any]:
        """The run's figures at one instant, ready for JSON."""
        totals = self.totals
        display = wording.display(totals)
        return {
            "run_id": self.run_id,
            "case_id": self.case_id,
            "measured_cost_usd": _usd(totals.measured_nano, totals.measured_count),
            "measured_call_count": totals.measured_count,
            "estimated_cost_usd": _usd(totals.estimated_nano, totals.estimated_count),
            "estimated_call_count": totals.estimated_count,
            "unpriced_call_count": totals.unpriced_count,
            "calls_made": totals.calls,
            "prompt_tokens": totals.input_tokens,
            "completion_tokens": totals.output_tokens,
            "total_tokens": totals.tokens,
            "total_latency_ms": totals.latency_ms,
            "resolved_models": self.resolved_models,
            "attribution_sources": self.attribution_sources,
            "display": {"amount": display.amount, "note": display.note},
        }

    @property
    def totals(self) -> Totals:
        return self.tally.totals()

    @property
    def display(self) -> wording.Display:
        return wording.display(self.totals)

    @property
    def measured_cost_usd(self) -> float | None:
        totals = self.totals
        return _usd(totals.measured_nano, totals.measured_count)

    @property
    def estimated_cost_usd(self) -> float | None:
        totals = self.totals
        return _usd(totals.estimated_nano, totals.estimated_count)

    @property
    def measured_call_count(self) -> int:
        return self.totals.measured_count

    @property
    def estimated_call_count(self) -> int:
        return self.totals.estimated_count

    @property
    def unpriced_call_count(self) -> int:
        return self.totals.unpriced_count

    @property
    def calls_made(self) -> int:
        return self.totals.calls

    @property
    def prompt_tokens(self) -> int:
        return self.totals.input_tokens

    @property
    def completion_tokens(self) -> int:
        return self.totals.output_tokens

    @property
    def total_tokens(self) -> int:
        return self.totals.tokens

    tokens_used = total_tokens

    @property
    def total_latency_ms(self) -> int:
        return self.totals.latency_ms

    @property
    def resolved_models(self) -> list[str]:
        return sorted(self.tally.models)

    @property
    def attribution_sources(self) -> list[str]:
        """Who named those models: `gateway`, the provider's `reply`, or only the `request`."""
        return sorted(self.tally.sources)

    def _step(self) -> str | None:
        tracking = current_tracking.get()
        return tracking.step if tracking and tracking.tracker is self else None


def _usd(nano: int, count: int) -> float | None:
    return to_wire(nano) if count else None
