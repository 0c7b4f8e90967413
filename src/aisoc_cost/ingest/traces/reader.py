"""From an OTLP export to traced calls. No prompt, reply or sender's own cost gets past this module."""

import re
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.evidence import MAX_ID_LENGTH, MAX_LATENCY_MS, MAX_TOKENS, MINTED_PREFIX, Outcome, Source
from aisoc_cost.cost.models import SELF_HOSTED_PROVIDERS, concrete
from aisoc_cost.cost.traced import CUSTOM_HOST, TracedCall, conversation_span, custom_host_span, short_id
from aisoc_cost.cost.usage import REFUSAL, Usage
from aisoc_cost.dialects import blocks, hosts
from aisoc_cost.dialects.openai_usage import allow_for_total
from aisoc_cost.dialects.reply import error_name, may_be_a_refusal
from aisoc_cost.dialects.responses import ledger_id
from aisoc_cost.dialects.usage import MAX_KINDS, checked, kind_name, name, region, service_tier
from aisoc_cost.ingest.batch import plausible_start
from aisoc_cost.ingest.traces import conventions
from aisoc_cost.ingest.traces.conventions import Facts, Names
from aisoc_cost.ingest.traces.otlp import Record, records

PREFIX = "otel_"
# A shorter id does not tell calls apart: Ollama draws its ids from `chatcmpl-0` to `chatcmpl-998`.
SHORTEST_RESPONSE_ID = 13
MAX_BLOCK_LENGTH = 8192
OPENING_TOKENS = 64

_LABELS, _SPANS = Names(conventions.LABELS), Names(*conventions.SPANS)
_EVENTS = {event: Names(conventions.LABELS, table) for event, table in conventions.EVENTS.items()}
_GEMINI_CLI_REPLY = _EVENTS["gen_ai.client.inference.operation.details"]
_IN_EVENTS = {conventions.EVENT_NAME, *(key for names in _EVENTS.values() for key in names.fields)}
_CLAUDE_CODE, _CODEX = _EVENTS["api_request"], _EVENTS["codex.sse_event"]
_OTHER_KINDS = ("cache_write_1h", "input_audio", "input_image", "output_audio", "output_image", "web_searches")
_AT_OUTPUT_LIMIT = re.compile("length|max_tokens|max_output_tokens", re.IGNORECASE)
_ERROR = (2, "STATUS_CODE_ERROR")


def read_export(body: bytes, *, logs: bool, json: bool, now: Micros, own_address: str) -> list[TracedCall]:
    """`own_address` is the host and port at which the sender reached this server."""
    own = _host_and_port(f"//{own_address}")
    found = records(body, logs=logs, json=json, wanted=_IN_EVENTS if logs else _SPANS.fields)
    traced = (_event(record, now) if logs else _span(record, now, own) for record in found if record.attributes)
    return list(filter(None, traced))


def _span(record: Record, now: Micros, own: tuple[str, int | None] | None) -> TracedCall | None:
    facts, span = _facts(_SPANS, record), record.item
    operation = name(facts.operation)
    is_call = conventions.CALL_OPERATION.fullmatch(operation) if operation else facts.input
    outcome = Outcome.FAILED if span.status is not None and span.status.code in _ERROR else Outcome.SUCCESS
    if not is_call or not (facts.model or facts.reply_model or facts.input or outcome == Outcome.FAILED):
        return None
    embeds = "embed" in (operation or str(facts.model)).lower()
    reply = _decoded(facts.reply, _decode_reply)
    if not (reply and reply.model and (reply.object or reply.usage)):
        reply = _Reply()  # It may be only what the model wrote, with an `id` of its own.
    response_id = ledger_id(facts.response_id or reply.id)
    if response_id and len(response_id) < SHORTEST_RESPONSE_ID:
        response_id = None
    url = facts.url or (_decoded(facts.gateway_details, _decode_details) or _Details()).api_base
    address = _address(facts, url)
    usage = _usage(facts, reply, embeds, region(address and address[0]))
    if usage and not _SPANS.fields.keys() >= record.attributes.keys():
        usage.other = _unknown_counts(record.attributes) | usage.other
    if usage and _is_cut_short(facts, usage):
        outcome, usage.output = min(outcome, Outcome.CANCELLED), None
    if record.scope.startswith("logfire.") and not (response_id or usage or outcome == Outcome.FAILED):
        return None  # It only opens a stream. Logfire reports the rest on another span, which is not its child.
    start, end = span.start_time_unix_nano or 0, span.end_time_unix_nano or 0
    # An embedding made within a chat, by a tool, is no duplicate of that chat.
    trace, span_id, parent = (embeds, _id(span.trace_id)), _id(span.span_id) or start, _id(span.parent_span_id)
    # With a response id, the ledger can tell for itself whether it has the call.
    recorded = not response_id and bool(facts.recorded or (address and address == own))
    return _traced_call(
        facts,
        response_id or (trace, span_id),
        _provider(facts, address),
        start // 1000,
        now,
        outcome=outcome,
        response_id=response_id,
        latency_ms=min((end - start) // 1_000_000, MAX_LATENCY_MS) if 0 < start < end else None,
        usage=usage,
        uncounted=_uncounted(facts, reply, usage),
        api="embeddings" if embeds else None,
        error=error_name(facts.status, facts.error) if outcome == Outcome.FAILED else None,
        truncated=bool(facts.finish_reason and _AT_OUTPUT_LIMIT.search(str(facts.finish_reason))),
        cache_uncounted=bool(
            usage and not (embeds or usage.cache_read) and record.scope in conventions.DROP_CACHED_COUNTS
        ),
        span=short_id(trace, span_id),
        parent=short_id(trace, parent) if parent else None,
        skipped=recorded or str(facts.gateway_call_id).startswith(MINTED_PREFIX),
    )


def _uncounted(facts: Facts, reply: "_Reply", usage: Usage | None, event: Names | None = None) -> tuple[str, ...]:
    """What bears on the bill, and what this sender does not say."""
    if usage is None:
        return ()
    asked_tier = None if facts.tier or reply.service_tier or usage.service_tier else service_tier(facts.asked_tier)
    found = {
        f"{asked_tier}_tier": asked_tier,
        REFUSAL: may_be_a_refusal(str(facts.reply_model or facts.model), usage),
        "cache_lifetime": event is _CLAUDE_CODE and usage.cache_write and facts.cache_write_1h is None,
        "warm_up": event is _CODEX and not usage.output,
    }
    return tuple(what for what, applies in found.items() if applies)


def _unknown_counts(attributes: dict[str, Any]) -> dict[str, int]:
    unknown = (key for key in attributes if key not in _SPANS.fields and not conventions.RESTATED_COUNT.search(key))
    counts = (
        (f"other_{kind_name(key.split('.', 2)[2])}", _count(attributes[key])) for key in islice(unknown, MAX_KINDS)
    )
    return {kind: count for kind, count in counts if count}


def _is_cut_short(facts: Facts, usage: Usage) -> bool:
    """Claude's streams open with a count of the first few tokens, which some instrumentations report as the total."""
    is_claude = "claude" in str(facts.reply_model or facts.model)
    return is_claude and facts.finish_reason is None and (usage.output or 0) <= OPENING_TOKENS


def _event(record: Record, now: Micros) -> TracedCall | None:
    if (names := _EVENTS.get(record.attributes.get(conventions.EVENT_NAME, ""))) is None:
        return None
    facts = _facts(names, record)
    run_id = _label(facts.conversation)
    if run_id and facts.conversations_provider not in (None, "OpenAI", "openai") and not facts.stated_provider:
        marker = {"outcome": Outcome.UNKNOWN, "span": custom_host_span(run_id), "skipped": True, "is_event": True}
        return _traced_call(facts, run_id, None, now, now, **marker)
    if not facts.model or (facts.input is None and facts.uncached_input is None):
        return None
    ended, duration = record.item.time_unix_nano or record.item.observed_time_unix_nano or 0, _count(facts.duration_ms)
    if facts.tier == "normal":
        facts.tier = None
    usage = _usage(facts, _Reply(), False, None)
    identity: tuple[object, ...] = (run_id, ended, str(facts.sequence), facts.model, usage and usage.tokens)
    if facts.timestamp:  # Gemini CLI's two events about one call agree on these.
        identity = (run_id, str(facts.timestamp), _count(facts.input))
    if names is _GEMINI_CLI_REPLY:
        if not (facts.timestamp and (response_id := ledger_id(facts.response_id))):
            return None
        only_id = {"outcome": Outcome.UNKNOWN, "response_id": response_id, "span": short_id(response_id)}
        return _traced_call(facts, identity, name(facts.stated_provider), ended // 1000, now, **only_id)
    return _traced_call(
        facts,
        identity,
        name(facts.stated_provider) or (CUSTOM_HOST if facts.url in (True, "true") else _provider(facts, None)),
        ended // 1000 - (duration or 0) * 1000,
        now,
        outcome=Outcome.SUCCESS,
        latency_ms=duration,
        usage=usage,
        uncounted=_uncounted(facts, _Reply(), usage, names),
        span=short_id(identity),
        parent=conversation_span(run_id) if run_id else None,
        is_event=True,
        subscription=facts.login in conventions.PLAN_LOGINS,
    )


def _facts(names: Names, record: Record) -> Facts:
    return Facts(**_LABELS.read(record.resource) | names.read(record.attributes))


def _traced_call(
    facts: Facts, identity: object, provider: str | None, start: Micros, now: Micros, **more: Any
) -> TracedCall:
    model, reply_model = name(facts.model), name(facts.reply_model)
    service, environment = _label(facts.service), _label(facts.environment)
    tags = {"environment": environment} if environment else {}
    if service and not service.startswith("unknown_service"):
        tags["service"] = service
    return TracedCall(
        PREFIX + blake2b(repr(identity).encode(), digest_size=16).hexdigest(),
        Source.TRACE,
        started_at=start if plausible_start(start, now) else now,
        model=model or reply_model or "unknown",
        run_id=_label(facts.conversation),
        step=_label(facts.step),
        user=_label(facts.user),
        tags=tags or None,
        resolved_model=concrete(reply_model or model, provider),
        named_by_reply=reply_model is not None,
        **more,
    )


def _provider(facts: Facts, address: tuple[str, int | None] | None) -> str | None:
    """A span names the client library's maker, so the host that was called outranks it."""
    if stated := name(facts.stated_provider):
        return stated
    claimed = _our_name(name(facts.provider) or "")
    if address is None or claimed in SELF_HOSTED_PROVIDERS:
        return claimed
    return hosts.known(address[0]) or hosts.unknown("https", *address)


@lru_cache(maxsize=256)
def _our_name(provider: str) -> str | None:
    parts = provider.lower().split(".")
    return conventions.PROVIDERS.get(".".join(parts[:2])) or conventions.PROVIDERS.get(parts[0], parts[0]) or None


def _address(facts: Facts, url: object) -> tuple[str, int | None] | None:
    if host := name(facts.host):
        url = f"//[{host}]" if host.count(":") > 1 else f"//{host}"
        url += f":{port}" if (port := _count(facts.port)) else ""
    return _host_and_port(url[:MAX_ID_LENGTH]) if isinstance(url, str) else None


@lru_cache(maxsize=256)
def _host_and_port(url: str) -> tuple[str, int | None] | None:
    try:
        parts = urlsplit(url)
        host, port = name(parts.hostname), parts.port
    except ValueError:
        return "unknown.host", None
    return (host, None if port in (80, 443) else port) if host else None


class _Reply(msgspec.Struct, gc=False):
    id: str | None = None
    model: str | None = None
    object: str | None = None
    usage: msgspec.Raw = msgspec.Raw()
    service_tier: str | None = None


class _Details(msgspec.Struct, gc=False):
    api_base: str | None = None


_decode_reply, _decode_details = msgspec.json.Decoder(_Reply).decode, msgspec.json.Decoder(_Details).decode
_decode_block = msgspec.json.Decoder(dict).decode


def _decoded(text: object, decode: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return decode(text) if text and isinstance(text, str | msgspec.Raw) else None


def _usage(facts: Facts, reply: _Reply, embeds: bool, regional: str | None) -> Usage | None:
    """The provider's own usage block has the most detail, where it was passed on. No input at all means no usage."""
    block: str | msgspec.Raw = reply.usage
    tiers = (facts.tier, reply.service_tier, regional)
    if isinstance(facts.usage_block, str):
        block = facts.usage_block
        for python, json in (("'", '"'), ("None", "null"), ("True", "true"), ("False", "false")):
            block = block.replace(python, json)
    model = str(facts.reply_model or facts.model)
    decoded = _decoded(block, _decode_block) if len(block) <= MAX_BLOCK_LENGTH else None
    try:
        usage = (decoded and blocks.read_usage(decoded, model)) or _from_attributes(facts, model, embeds)
    except ValueError:
        return None
    return replace(usage, service_tier=service_tier(*tiers, usage.service_tier)) if usage and usage.input else None


def _from_attributes(facts: Facts, model: str, embeds: bool) -> Usage | None:
    """Raises ValueError for counts that cannot be true."""
    read, written = _count(facts.cache_read) or 0, _count(facts.cache_write) or 0
    asked = _count(facts.input) or _count(facts.uncached_input) or 0
    answered, total = 0 if embeds else _count(facts.output), _count(facts.total) or 0
    if answered is not None:
        answered += _count(facts.thoughts) or 0
    # A count can only have left its cached part out if it is smaller than that, or the total is larger by as much.
    if facts.uncached_input is not None or asked < read + written or total == asked + read + written + (answered or 0):
        asked += read + written
    other = {kind: count for kind in _OTHER_KINDS if (count := _count(getattr(facts, kind)))}
    usage = Usage(asked + (_count(facts.tool_input) or 0), answered, read, written, other)
    if asked and answered is not None:
        allow_for_total(usage, total, model)
    return checked(usage)


def _count(value: Any) -> int | None:
    if isinstance(value, str):
        value = int(value) if value.isdecimal() and len(value) < 20 else None
    return int(value) if value is not None and 0 <= value <= MAX_TOKENS else None


def _label(value: Any) -> str | None:
    return name(str(value)[:MAX_ID_LENGTH]) if value else None


def _id(value: bytes | str | None) -> str:
    return value.hex() if isinstance(value, bytes) else (value or "").lower()
