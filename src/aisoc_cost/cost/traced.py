"""What one span or log event says of a call. Several may describe the same call, as when two libraries trace it."""

from hashlib import blake2b
from typing import Any

from msgspec.structs import astuple, replace

from aisoc_cost.cost.evidence import Evidence

# The provider of a coding agent that says it was sent to another host than its maker's, but not to which.
CUSTOM_HOST = "custom.host"
# These makers' client libraries are used with many other hosts, and an instrumentation reports the library's name.
_LIBRARIES = ("", "openai", "anthropic")


class TracedCall(Evidence, frozen=True, gc=False):
    """Duplicates that have a response id share a `call_id`. Those that lack one are found by `span` and `parent`."""

    span: int = 0
    parent: int | None = None
    """None for a root span. For a log event, `conversation_span(run_id)`."""
    is_event: bool = False
    skipped: bool = False
    """It is not to be filed: the proxy or the SDK has recorded the call, or it only marks a custom host."""

    @property
    def droppable_id(self) -> str | None:
        """Its call's id, if it has no response id. Only then can its parent or its child show it to be a duplicate."""
        return None if self.response_id or self.skipped else self.call_id

    @property
    def evidence(self) -> Evidence:
        return Evidence(*astuple(self)[: len(Evidence.__struct_fields__)])


def short_id(*parts: object) -> int:
    """A hash that fits the ledger's integers, to stand for a span or another long id."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest(), signed=True)


def conversation_span(run_id: str) -> int:
    """Log events have no parent span, so their conversation is given one."""
    return short_id("conversation", run_id)


def custom_host_span(run_id: str) -> int:
    """A marker among the stored spans. If it is there, the conversation's calls go to `CUSTOM_HOST`."""
    return short_id(CUSTOM_HOST, run_id)


def combine(one: Evidence, other: Evidence) -> Evidence:
    """The best of each part of two traces of one call. Their order and any repeats make no difference."""
    both, outcome = (one, other), max(one.outcome, other.outcome)
    named, counted = max(both, key=_knows_model), max(both, key=_knows_usage)
    # The outer span starts first, and takes longest.
    first = min(both, key=lambda call: (call.started_at, call.model))
    labels: dict[str, Any] = {
        name: max((value for call in both if (value := getattr(call, name)) is not None), default=None)
        for name in ("run_id", "step", "user", "key_id", "latency_ms", "api", "response_id")
    }
    return replace(
        first,
        outcome=outcome,
        error=max((call.error for call in both if call.error and call.outcome == outcome), default=None),
        subscription=one.subscription or other.subscription,
        truncated=one.truncated or other.truncated,
        tags=dict(sorted([*(one.tags or {}).items(), *(other.tags or {}).items()])) or None,
        resolved_model=named.resolved_model,
        named_by_reply=named.named_by_reply,
        usage=counted.usage,
        uncounted=counted.uncounted,
        cache_uncounted=counted.cache_uncounted,
        **labels,
    )


def _knows_model(call: Evidence) -> tuple[bool, bool, bool, str]:
    provider = call.provider or ""
    is_host = "." in provider or ":" in provider
    return is_host, provider not in _LIBRARIES, call.named_by_reply, call.resolved_model or ""


def _knows_usage(call: Evidence) -> tuple[object, ...]:
    if (usage := call.usage) is None:
        return (call.outcome,)
    # Where two traces differ by a token, it is because one has added up a stream's running counts.
    cached = usage.cache_read + usage.cache_write
    detail = (usage.output is not None, cached, usage.detail, not call.cache_uncounted)
    return call.outcome, detail, -usage.tokens, repr(usage), call.uncounted
