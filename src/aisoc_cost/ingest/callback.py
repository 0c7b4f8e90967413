"""The records that a LiteLLM gateway posts to its callback."""

import re
from itertools import islice
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from aisoc_cost.cost import labels
from aisoc_cost.cost.clock import SECOND, Micros
from aisoc_cost.cost.evidence import MAX_LATENCY_MS, Evidence, Id, Outcome, Source
from aisoc_cost.cost.models import concrete
from aisoc_cost.cost.usage import REFUSAL, Usage
from aisoc_cost.dialects import blocks, charges, chat, raw_json
from aisoc_cost.dialects.reply import error_name, may_be_a_refusal
from aisoc_cost.dialects.responses import ledger_id
from aisoc_cost.dialects.usage import MAX_KINDS, Json, name, part, region, service_tier
from aisoc_cost.errors import TooLarge, UserError
from aisoc_cost.ingest.batch import MAX_BATCH_CALLS, plausible_start

# A failed attempt that may have cost money goes under its call's id and this suffix.
ATTEMPT = re.compile(r"-attempt-\d+$")
MAX_ATTEMPTS = 100
_SAME_IN_EACH_ATTEMPT = ("source", "started_at", "model", "api", "via_gateway", "guessed", *labels.CALLERS_LABELS)

_CLIENT_HUNG_UP, _RELAYED = "499", "allm_passthrough_route"
_ONLY_TOKENS = ("mcp", "mcp_toolset")
# The API behind each of LiteLLM's types of call, which may start with an `a`.
_APIS = {
    "completion": "chat",
    "text_completion": "completions",
    "responses": "responses",
    "anthropic_messages": "messages",
    "embedding": "embeddings",
    "generate_content": "gemini",
    "generate_content_stream": "gemini",
    "image_generation": "images",
    "image_edit": "images",
    "transcription": "transcriptions",
    "speech": "speech",
    "moderation": "moderations",
    "rerank": "rerank",
}
_APIS |= {f"a{call_type}": api for call_type, api in _APIS.items()}
# These are free, though the record of a fetched response repeats the usage of the call that made it.
_NOT_CALLS = ("aget_responses", "adelete_responses", "alist_input_items")
# LiteLLM's name for whoever holds its master key.
_MASTER_KEY_USER = "default_user_id"


class _Metadata(msgspec.Struct):
    usage_object: dict[str, Any] | None = None
    spend_logs_metadata: Any = None
    requester_custom_headers: Any = None
    user_api_key_end_user_id: Any = None
    user_api_key_user_id: Any = None
    user_api_key_team_alias: Any = None
    user_api_key_team_id: Any = None
    user_api_key_request_route: Any = None


class _Parameters(msgspec.Struct):
    stream: Any = None
    tools: msgspec.Raw = msgspec.Raw()


class _Failure(msgspec.Struct):
    error_code: Any = None
    error_class: Any = None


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
    call_type: Any = None
    id: Any = None
    api_base: Any = None
    end_user: Any = None
    request_tags: Any = None
    aisoc_cost: dict[str, Any] | None = None
    """Our hook's notes."""

    def evidence(self, now: Micros, source: Source = Source.CALLBACK) -> Evidence:
        """Raises ValueError or OverflowError for a record that cannot be right."""
        started_at = round(self.startTime * SECOND)
        if not plausible_start(started_at, now):
            raise ValueError("startTime")
        latency_ms = None if self.endTime is None else round((self.endTime - self.startTime) * 1000)
        metadata, notes, breakdown = self.metadata or _Metadata(), self.aisoc_cost or {}, self.cost_breakdown or {}
        block, failure = metadata.usage_object or {}, self.error_information or _Failure()
        parts = (breakdown.get("original_cost"), breakdown.get("tool_usage_cost")) if self.response_cost else ()
        report = charges.best_report(charges.gateway_report(self.response_cost, *parts), block, notes)
        streamed = self.stream or (self.model_parameters is not None and self.model_parameters.stream is True)
        if self.status == "failure":
            # When a provider breaks off a stream, the gateway prices guessed tokens, as it does for a cancelled one.
            outcome = Outcome.CANCELLED if streamed and report else Outcome.FAILED
        elif str(failure.error_code) == _CLIENT_HUNG_UP:
            outcome = Outcome.CANCELLED
        else:
            outcome = Outcome.SUCCESS
        guessed = outcome == Outcome.CANCELLED or charges.is_guess(notes, streamed=bool(streamed))
        # With no provider, the gateway never resolved the name, and `model` only repeats what was asked.
        provider, model = name(self.custom_llm_provider), name(self.model)
        resolved = concrete(model, provider) if provider or (model and "/" in model) else None
        resolved, report = charges.behind_alias(resolved, notes.get("model"), report)
        api = _APIS.get(str(self.call_type))
        # The gateway's figure for speech leaves out spaces or guesses tokens. A streamed transcript's goes by length.
        guessed = guessed or api == "speech" or (api == "transcriptions" and bool(streamed))
        if self.call_type == _RELAYED and notes.get("guessed") and outcome == Outcome.SUCCESS:
            # Its guess adds nothing to the provider's own counts, which the proxy read in the reply.
            record = replace(self, response_cost=None, prompt_tokens=None, completion_tokens=None, aisoc_cost=None)
            return replace(record, metadata=replace(metadata, usage_object=None)).evidence(now, source)
        try:
            usage, miscounted = self._usage(block, notes, resolved), False
        except ValueError:
            usage, miscounted = None, not guessed
        uncounted = charges.unseen_charges(report, resolved) if streamed else ()
        if usage and outcome == Outcome.SUCCESS and not guessed:
            uncounted = (*uncounted, *self._uncounted(usage, notes, resolved or ""))
        return Evidence(
            self._call_id(metadata),
            source,
            outcome,
            started_at,
            name(self.model_group) or model or "unknown",
            response_id=ledger_id(self.id) if self.id != self.litellm_call_id else None,
            latency_ms=latency_ms if latency_ms is not None and 0 <= latency_ms <= MAX_LATENCY_MS else None,
            resolved_model=resolved,
            via_gateway=True,
            cache_hit=self.cache_hit or None,
            usage=None if guessed else usage,
            report=report,
            guessed=guessed,
            miscounted=miscounted,
            uncounted=uncounted,
            api=api,
            error=error_name(failure.error_code, failure.error_class) if outcome == Outcome.FAILED else None,
            at_least=_lower_bound(usage) if usage and outcome == Outcome.CANCELLED else None,
            **self._labels(metadata),
        )

    def _usage(self, block: Json, notes: Json, model: str | None) -> Usage | None:
        """Raises ValueError for counts that cannot be true."""
        counts = {"prompt_tokens": self.prompt_tokens, "completion_tokens": self.completion_tokens}
        usage = blocks.from_hook(notes, model) or blocks.read_usage(block, blocks.model_for_totals(model))
        if usage := usage or blocks.read_usage(counts):
            # The gateway's tier may be only the one that was asked for.
            tier = None if blocks.states_tier(notes) else (self.cost_breakdown or {}).get("service_tier")
            usage.service_tier = service_tier(tier, region(self.api_base, self.model), usage.service_tier)
        return usage

    def _uncounted(self, usage: Usage, notes: Json, model: str) -> list[str]:
        """A record has the tools that were offered, but of the reply only its usage block."""
        offered = self.model_parameters.tools if self.model_parameters else None
        counted = {*usage.other, *blocks.counted_by_hook(notes), *_ONLY_TOKENS}
        counted |= chat.API.countable_tools("anthropic", via_gateway=True) if "claude" in model else set()
        try:
            found = sorted(set(chat.API.tools({"tools": offered} if offered else {})) - counted)[:MAX_KINDS]
        except ValueError:
            found = ["tools"]
        found += charges.added_by_deployment(notes)
        return [*found, REFUSAL] if may_be_a_refusal(model, usage) else found

    def earlier_attempts(self, call: Evidence) -> list[Evidence]:
        """Each attempt that failed after the provider may have billed it is a call, with no figure."""
        models = (self.aisoc_cost or {}).get("attempts")
        known = {name: getattr(call, name) for name in _SAME_IN_EACH_ATTEMPT}
        known["outcome"] = Outcome.UNKNOWN
        return [
            Evidence(f"{call.call_id}-attempt-{number}", resolved_model=concrete(name(model)), **known)
            for number, model in enumerate(models[:MAX_ATTEMPTS] if isinstance(models, list) else (), 1)
        ]

    def _call_id(self, metadata: _Metadata) -> str:
        """When the gateway translates a call to Gemini's API, it logs it under a new id instead of the caller's."""
        headers = metadata.requester_custom_headers
        if isinstance(headers, dict) and str(metadata.user_api_key_request_route).endswith("enerateContent"):
            return name(headers.get("x-litellm-call-id")) or self.litellm_call_id
        return self.litellm_call_id

    def _labels(self, metadata: _Metadata) -> dict[str, Any]:
        known = msgspec.structs.asdict(metadata)
        own, headers = part(known, "spend_logs_metadata"), part(known, "requester_custom_headers")
        users = (headers.get("x-aisoc-user"), self.end_user, metadata.user_api_key_end_user_id)
        user = next(filter(name, (*users, metadata.user_api_key_user_id)), None)
        written = str(headers.get("x-aisoc-tags", "")).split(",")
        if team := name(metadata.user_api_key_team_alias) or name(metadata.user_api_key_team_id):
            written.append(f"team={team}")
        return {
            "run_id": name(own.get("run_id") or headers.get("x-aisoc-run-id")),
            "case_id": name(own.get("case_id") or headers.get("x-aisoc-case-id")),
            "step": name(own.get("step") or headers.get("x-aisoc-step")),
            "user": None if user == _MASTER_KEY_USER else user,
            "tags": labels.free_tags(written + (self.request_tags if isinstance(self.request_tags, list) else [])),
        }


def _lower_bound(guess: Usage) -> Usage:
    """The gateway counted real text, but perhaps with another model's tokenizer, and cannot know what was cached."""
    asked = guess.input * 2 // 3
    return Usage(asked, (guess.output or 0) * 2 // 3, cache_read=asked)


_decode_record = msgspec.json.Decoder(Record).decode


def read_callback(body: bytes, now: Micros) -> tuple[list[Evidence], int]:
    """The good records, and how many were malformed. The gateway never resends, so one must not cost the rest."""
    try:
        items = list(islice(raw_json.items(body), MAX_BATCH_CALLS + 1))
    except (ValueError, RecursionError) as error:
        raw_json.check_nesting(body)
        raise UserError(f"The body must be a JSON list of LiteLLM records: {error}") from None
    if len(items) > MAX_BATCH_CALLS:
        raise TooLarge(f"A callback holds at most {MAX_BATCH_CALLS:,} records. Send it in parts.")
    calls: list[Evidence] = []
    malformed = 0
    for item in items:
        try:
            call = (record := _decode_record(raw_json.trimmed(item))).evidence(now)
        except (ValueError, OverflowError, RecursionError, UserError):
            malformed += 1
        else:
            calls += () if record.call_type in _NOT_CALLS else (call, *record.earlier_attempts(call))
        if len(calls) > 2 * MAX_BATCH_CALLS:
            raise TooLarge(f"A callback holds at most {2 * MAX_BATCH_CALLS:,} attempts. Send it in parts.")
    return calls, malformed
