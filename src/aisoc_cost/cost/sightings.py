"""What one span or log event says of a call. Sightings of the same call are called twins."""

from hashlib import blake2b
from typing import Any

from msgspec.structs import astuple, replace

from aisoc_cost.cost.evidence import Evidence

# The provider of a coding agent that says it was sent to another host than its maker's, but not to which.
CUSTOM_HOST = "custom.host"
# These makers' client libraries are used with many other hosts, and an instrumentation reports the library's name.
_LIBRARIES = ("", "openai", "anthropic")


class Sighting(Evidence, frozen=True, gc=False):
    """Twins that have a response id share a `call_id`. Those that lack one are found by `span` and `parent`."""

    span: int = 0
    parent: int | None = None
    """None for a root span. For a log event, `conversation(run_id)`."""
    is_event: bool = False
    recorded: bool = False
    """It is not to be filed, as when it shows that the proxy or the SDK has recorded the call."""

    @property
    def weak_id(self) -> str | None:
        """Its call's id, if nothing but its place in the trace can show that it is a repeat."""
        return None if self.response_id or self.recorded else self.call_id

    @property
    def evidence(self) -> Evidence:
        return Evidence(*astuple(self)[: len(Evidence.__struct_fields__)])


def link(*parts: object) -> int:
    """A short name for a span or a conversation, which fits the ledger's integers."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest(), signed=True)


def conversation(run_id: str) -> int:
    return link("conversation", run_id)


def custom_host(run_id: str) -> int:
    """The span of a sighting which is no call, and only says that a conversation's calls go to `CUSTOM_HOST`."""
    return link(CUSTOM_HOST, run_id)


def combine(one: Evidence, other: Evidence) -> Evidence:
    """The best of each part of two twins. Their order and any repeats make no difference."""
    twins, outcome = (one, other), max(one.outcome, other.outcome)
    named, counted = max(twins, key=_knows_model), max(twins, key=_knows_usage)
    # The outer span starts first, and takes longest.
    first = min(twins, key=lambda twin: (twin.started_at, twin.model))
    labels: dict[str, Any] = {
        name: max((value for twin in twins if (value := getattr(twin, name)) is not None), default=None)
        for name in ("run_id", "step", "user", "key_id", "latency_ms", "api", "response_id")
    }
    return replace(
        first,
        outcome=outcome,
        error=max((twin.error for twin in twins if twin.error and twin.outcome == outcome), default=None),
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


def _knows_model(twin: Evidence) -> tuple[bool, bool, bool, str]:
    provider = twin.provider or ""
    is_host = "." in provider or ":" in provider
    return is_host, provider not in _LIBRARIES, twin.named_by_reply, twin.resolved_model or ""


def _knows_usage(twin: Evidence) -> tuple[object, ...]:
    if (usage := twin.usage) is None:
        return (twin.outcome,)
    # Where twins differ by a token, it is because one has added up a stream's running counts.
    cached = usage.cache_read + usage.cache_write
    detail = (usage.output is not None, cached, usage.detail, not twin.cache_uncounted)
    return twin.outcome, detail, -usage.tokens, repr(usage), twin.uncounted
