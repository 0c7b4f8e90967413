"""The calls that a client reports."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from aisoc_cost.cost.clock import DAY, HOUR, MINUTE, SECOND, Micros, to_datetime, to_micros
from aisoc_cost.cost.evidence import MAX_ID_LENGTH, MAX_LATENCY_MS, Evidence, Outcome, Report, Source, Tokens
from aisoc_cost.cost.labels import check_tags
from aisoc_cost.cost.models import billed_seconds, concrete
from aisoc_cost.cost.money import MAX_CALL_USD, to_nano
from aisoc_cost.cost.usage import MAIN_KINDS, PART_OF, TOOL_USES, Usage
from aisoc_cost.dialects import raw_json
from aisoc_cost.dialects.usage import kind_name, service_tier
from aisoc_cost.errors import TooLarge, UserError

MAX_BATCH_CALLS = 10_000
_TOO_MANY = f"A batch holds at most {MAX_BATCH_CALLS:,} calls. Send it in parts."
_LONGEST_CALL, _MOST_VALUES = 256 * 1024, 500_000

# A pattern on each field would be a third of reading a batch, so `read_batch` looks for NULs once.
Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]

_YEAR_2000 = 10_957 * DAY
_MAIN_KINDS = frozenset({*MAIN_KINDS, "requests"})
# The APIs whose calls have no output tokens to count.
_NO_OUTPUT = ("embeddings", "rerank", "moderations")
_OUTCOMES = {
    "success": Outcome.SUCCESS,
    "failed": Outcome.FAILED,
    "failure": Outcome.FAILED,
    "error": Outcome.FAILED,
    "cancelled": Outcome.CANCELLED,
    "unknown": Outcome.UNKNOWN,
}


def plausible_start(started_at: Micros, now: Micros) -> bool:
    return _YEAR_2000 <= started_at <= now + HOUR


Counts = Annotated[dict[Id, Tokens], Meta(max_length=20, description="Counts that have rates of their own.")]
Word = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]{0,99}$")]
ErrorCode = Annotated[str, Meta(pattern=r"^(\d{3}|(\d{3} )?[A-Za-z][A-Za-z0-9_.-]{0,63})$")]
Usd = Annotated[float, Meta(ge=0, le=MAX_CALL_USD)]


class ReportedStep(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A part of a call that the provider billed by itself. The call's own counts include it."""

    input_tokens: Tokens
    output_tokens: Tokens
    cache_read_tokens: Tokens | None = None
    cache_write_tokens: Tokens | None = None
    other_usage: Counts | None = None
    model: Annotated[Id, Meta(description="If it is not the call's own.")] | None = None


class ReportedCall(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """One call. A `resolved_model` or a `reported_cost_usd` says that a gateway answered it."""

    call_id: Id
    started_at: Annotated[datetime, Meta(description="RFC 3339. A time with no offset is UTC.")]
    model: Annotated[Id, Meta(description="The name that was asked for.")]
    provider: Id | None = None
    resolved_model: Annotated[Id, Meta(description="The model that a gateway chose.")] | None = None
    reply_model: Annotated[Id, Meta(description="The model that a provider's own reply named.")] | None = None
    status: Literal["success", "failed", "failure", "error", "cancelled", "unknown"] | None = None
    run_id: Id | None = None
    case_id: Id | None = None
    step: Id | None = None
    latency_ms: Annotated[float, Meta(ge=0, le=MAX_LATENCY_MS)] | None = None
    input_tokens: Annotated[Tokens, Meta(description="Cached tokens included.")] | None = None
    cache_read_tokens: Tokens | None = None
    cache_write_tokens: Tokens | None = None
    output_tokens: Annotated[Tokens, Meta(description="Reasoning included.")] | None = None
    other_usage: Counts | None = None
    service_tier: Id | None = None
    cache_hit: Annotated[bool, Meta(description="A gateway answered from its own cache.")] | None = None
    reported_cost_usd: Usd | None = None
    reported_original_cost_usd: Annotated[Usd, Meta(description="Before a discount or margin.")] | None = None
    reported_tool_cost_usd: Annotated[Usd, Meta(description="The part that was for tools.")] | None = None
    reported_by_provider: Annotated[bool, Meta(description="The provider's own reply stated the cost.")] = False
    steps: Annotated[list[ReportedStep], Meta(max_length=1_000)] | None = None
    response_id: Annotated[Id, Meta(description="The id in the provider's reply.")] | None = None
    user: Id | None = None
    tags: Annotated[dict[str, str], Meta(description="At most 16.")] | None = None
    api: Annotated[Word, Meta(description="Such as `chat`, `images` or `rerank`.")] | None = None
    error: Annotated[ErrorCode, Meta(description="The HTTP status, the provider's error code, or both.")] | None = None
    truncated: Annotated[bool, Meta(description="The output limit cut the reply off.")] = False
    uncounted: Annotated[list[Word], Meta(max_length=20, description="What was billed and not counted.")] | None = None

    def evidence(self, now: Micros, source: Source = Source.BATCH) -> Evidence:
        """Raises ValueError or UserError, starting with the field at fault, for a call that cannot be right."""
        started_at = to_micros(self.started_at)
        if not plausible_start(started_at, now):
            raise ValueError("started_at must lie between the year 2000 and an hour from now")
        if self.tags:
            check_tags(self.tags)
        via_gateway = self.resolved_model is not None or self.reported_cost_usd is not None or bool(self.cache_hit)
        name = self.resolved_model if via_gateway else self.reply_model or self.model
        resolved = concrete(name or self.reply_model, self.provider)
        usage, report = _usage(self), self._report()
        if usage:
            if usage.output is None and (self.api in _NO_OUTPUT or "embed" in (name or self.model)):
                usage.output = 0
            if "audio_seconds" in usage.other:
                usage.other["audio_seconds"] = billed_seconds(resolved, usage.other["audio_seconds"])
            if usage.output and (self.api == "images" or "gpt-image" in (resolved or "")):
                usage.other.setdefault("output_image", usage.output)
            if self.service_tier:
                usage.service_tier = service_tier(self.service_tier)
            if self.steps:
                usage.steps = self._steps(usage)
        # A gateway that priced a cancelled stream can only have guessed its counts.
        guessed = self.status == "cancelled" and report is not None and not report.by_provider
        return Evidence(
            self.call_id,
            source,
            _OUTCOMES[self.status or ("failed" if self.error else "success")],
            started_at,
            self.model,
            self.run_id,
            self.case_id,
            self.step,
            user=self.user,
            tags=self.tags or None,
            response_id=self.response_id,
            latency_ms=None if self.latency_ms is None else round(self.latency_ms),
            resolved_model=resolved,
            via_gateway=via_gateway,
            named_by_reply=resolved is not None and self.resolved_model is None and self.reply_model is not None,
            cache_hit=self.cache_hit or None,
            usage=None if guessed else usage,
            report=report,
            guessed=guessed,
            uncounted=tuple(sorted(set(self.uncounted))) if self.uncounted else (),
            api=self.api,
            error=self.error,
            truncated=self.truncated,
        )

    def _report(self) -> Report | None:
        if self.reported_cost_usd is None:
            return None
        if not (nano := to_nano(self.reported_cost_usd)):
            return Report(0, by_provider=True) if self.reported_by_provider else None
        original, tools = self.reported_original_cost_usd, self.reported_tool_cost_usd
        tools_nano = None if tools is None else to_nano(tools)
        return Report(nano, to_nano(original) if original else None, tools_nano, self.reported_by_provider)

    def _steps(self, whole: Usage) -> tuple[Usage, ...]:
        steps = [replace(usage, model=step.model) for step in self.steps or () if (usage := _usage(step))]
        if sum(step.tokens for step in steps) != whole.tokens:
            raise ValueError("steps must add up to input_tokens and output_tokens")
        return tuple(steps)


def _usage(counts: ReportedCall | ReportedStep) -> Usage | None:
    asked, read, written = counts.input_tokens, counts.cache_read_tokens or 0, counts.cache_write_tokens or 0
    if read + written > (asked or 0):
        field = "cache_read_tokens" if read > (asked or 0) else "cache_write_tokens"
        raise ValueError(f"{field} puts the cached tokens above input_tokens, which must include them")
    other = {kind_name(kind): n for kind, n in counts.other_usage.items() if n} if counts.other_usage else {}
    if not _MAIN_KINDS.isdisjoint(other):
        raise ValueError("other_usage must not repeat a count that has a field of its own")
    if asked is not None and (asked or counts.output_tokens):
        return Usage(asked, counts.output_tokens, read, written, other)
    if not other or not PART_OF.keys().isdisjoint(other):
        return None
    # A tool's uses come on top of tokens, which were not counted. Any other kind can be all that a call used.
    return Usage(0, None if counts.output_tokens or other.keys() <= set(TOOL_USES) else 0, other=other)


class Batch(msgspec.Struct, forbid_unknown_fields=True):
    calls: Annotated[list[ReportedCall], Meta(max_length=MAX_BATCH_CALLS)]


# Not strict, so that a count written as 1200.0 or "1200" is still that count.
_decode = msgspec.json.Decoder(Batch, strict=False).decode


def _decode_naming_non_finite(body: bytes) -> Batch:
    try:
        return _decode(body)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        # NaN is not JSON, but Python clients write it, and a byte offset would not tell them which field has it.
        _decode(body.replace(b"NaN", b"1e999").replace(b"Infinity", b"1e999"))
        raise


def _refuse_nul(call: ReportedCall) -> None:
    for field, value in msgspec.structs.asdict(call).items():
        if "\0" in ("".join(step.model or "" for step in value or ()) if field == "steps" else str(value)):
            raise ValueError(f"{field} holds a NUL, which the ledger cannot store")


def _check_size(body: bytes) -> None:
    """The decoder checks a list's or a text's length only once it has built it."""
    if body.count(b"{") > _MOST_VALUES // 2:
        raw_json.check_shape(body, _MOST_VALUES)
    calls = raw_json.fields(body).get("calls", b"[]")
    for index, call in enumerate(raw_json.items(calls)):
        if index == MAX_BATCH_CALLS:
            raise TooLarge(_TOO_MANY)
        if len(call) > _LONGEST_CALL:
            raise ValueError(f"calls[{index}] is over {_LONGEST_CALL // 1024} KiB long")


def clock_error(sent_at: float | None, now: Micros) -> Micros | None:
    """How far a sender's clock is ahead, if it said what time it has. Under a minute may be only the way here."""
    if sent_at is None:
        return None
    error = round(sent_at * SECOND) - now
    return error if abs(error) > MINUTE else 0


def read_batch(body: bytes, now: Micros, source: Source = Source.BATCH, ahead: Micros | None = None) -> list[Evidence]:
    """Every call of a batch, or an error that names the item and field at fault. `ahead` is from `clock_error`."""
    try:
        if len(body) > raw_json.SMALL:
            _check_size(body)
        batch = _decode_naming_non_finite(body)
    except (ValueError, RecursionError) as error:
        if str(error).endswith(f"<= {MAX_BATCH_CALLS} - at `$.calls`"):
            raise TooLarge(_TOO_MANY) from None
        raw_json.check_nesting(body)
        raise UserError(f"{str(error).replace('`$.', '`')}. Nothing was stored.") from None
    calls: list[Evidence] = []
    may_hold_nul = b"\\u0000" in body
    try:
        for call in batch.calls:
            if may_hold_nul:
                _refuse_nul(call)
            if ahead is not None:
                # The clock may have been set since the call was recorded, and still no call lies in the future.
                started_at = to_micros(call.started_at) - ahead
                if ahead or started_at > now + MINUTE:
                    call.started_at = to_datetime(started_at if _YEAR_2000 <= started_at <= now else now)
            calls.append(call.evidence(now, source))
    except (ValueError, UserError) as error:
        raise UserError(f"calls[{len(calls)}].{error}. Nothing was stored.") from None
    return calls
