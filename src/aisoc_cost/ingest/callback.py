"""The records that a LiteLLM gateway posts to its callback."""

from typing import Any, Literal

import msgspec

from aisoc_cost.cost.clock import SECOND, Micros
from aisoc_cost.cost.evidence import MAX_LATENCY_MS, Evidence, Id, Outcome, Source
from aisoc_cost.cost.models import concrete
from aisoc_cost.cost.money import reported_nano
from aisoc_cost.dialects.usage import name, part, read_usage
from aisoc_cost.errors import TooLarge, UserError
from aisoc_cost.ingest.batch import MAX_BATCH_CALLS, plausible_start

_CLIENT_HUNG_UP = "499"


class _Metadata(msgspec.Struct):
    usage_object: dict[str, Any] | None = None
    spend_logs_metadata: Any = None
    requester_custom_headers: Any = None


class _Parameters(msgspec.Struct):
    stream: Any = None


class _Failure(msgspec.Struct):
    error_code: Any = None


class Record(msgspec.Struct):
    """What is read of a record. Prompts and replies are skipped without being decoded."""

    litellm_call_id: Id
    status: Literal["success", "failure"]
    startTime: float
    endTime: float | None = None
    model: str | None = None
    model_group: str | None = None
    custom_llm_provider: str | None = None
    response_cost: Any = None
    cache_hit: bool | None = None
    stream: bool | None = None
    model_parameters: _Parameters | None = None
    prompt_tokens: Any = None
    completion_tokens: Any = None
    metadata: _Metadata | None = None
    cost_breakdown: dict[str, Any] | None = None
    error_information: _Failure | None = None

    def evidence(self, now: Micros, source: Source = Source.CALLBACK) -> Evidence:
        """Raises ValueError or OverflowError for a record that cannot be right."""
        started_at = round(self.startTime * SECOND)
        if not plausible_start(started_at, now):
            raise ValueError("startTime")
        latency_ms = None if self.endTime is None else round((self.endTime - self.startTime) * 1000)
        reported = reported_nano(self.response_cost) or None
        streamed = self.stream or (self.model_parameters is not None and self.model_parameters.stream is True)
        if self.status == "failure":
            # When a provider breaks off a stream, the gateway prices guessed tokens, as it does for a cancelled one.
            outcome = Outcome.CANCELLED if streamed and reported else Outcome.FAILED
        elif self.error_information and str(self.error_information.error_code) == _CLIENT_HUNG_UP:
            outcome = Outcome.CANCELLED
        else:
            outcome = Outcome.SUCCESS
        metadata = self.metadata or _Metadata()
        counts = {"prompt_tokens": self.prompt_tokens, "completion_tokens": self.completion_tokens}
        tier = (self.cost_breakdown or {}).get("service_tier")
        usage = read_usage(metadata.usage_object or {}, tier) or read_usage(counts, tier)
        labels = msgspec.structs.asdict(metadata)
        own, headers = part(labels, "spend_logs_metadata"), part(labels, "requester_custom_headers")
        # With no provider, the gateway never resolved the name, and `model` only repeats what was asked.
        provider, model = name(self.custom_llm_provider), name(self.model)
        return Evidence(
            self.litellm_call_id,
            source,
            outcome,
            started_at,
            name(self.model_group) or model or "unknown",
            run_id=name(own.get("run_id") or headers.get("x-aisoc-run-id")),
            case_id=name(own.get("case_id") or headers.get("x-aisoc-case-id")),
            step=name(own.get("step") or headers.get("x-aisoc-step")),
            latency_ms=latency_ms if latency_ms is not None and 0 <= latency_ms <= MAX_LATENCY_MS else None,
            resolved_model=concrete(model, provider) if provider or (model and "/" in model) else None,
            via_gateway=True,
            cache_hit=self.cache_hit or None,
            reported_nano=reported,
            **(usage.fields() if usage else {}),
        )


_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_record = msgspec.json.Decoder(Record).decode


def read_callback(body: bytes, now: Micros) -> tuple[list[Evidence], int]:
    """The good records, and how many were malformed. The gateway never resends, so one must not cost the rest."""
    try:
        items = _decode_list(body)
    except (ValueError, RecursionError) as error:
        raise UserError(f"The body must be a JSON list of LiteLLM records: {error}") from None
    if len(items) > MAX_BATCH_CALLS:
        raise TooLarge(f"A callback holds at most {MAX_BATCH_CALLS:,} records, and this one has {len(items):,}.")
    calls = []
    for item in items:
        try:
            calls.append(_decode_record(item).evidence(now))
        except (ValueError, OverflowError, RecursionError):
            continue
    return calls, len(items) - len(calls)
