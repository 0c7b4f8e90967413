"""What is known about a call, whichever way it came in."""

import os
from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.models import hidden_charges, split
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.usage import Usage

MAX_ID_LENGTH = 200
MAX_TOKENS = 100_000_000
MAX_LATENCY_MS = 7 * 24 * 3600 * 1000
MINTED_PREFIX = "aisoc_"

# PostgreSQL cannot hold a NUL.
Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$")]
Tokens = Annotated[int, Meta(ge=0, le=MAX_TOKENS)]


class Source(IntEnum):
    """Who gave an account of a call."""

    TRACE = 0
    IMPORT = 1
    BATCH = 2
    REPLY = 3
    CALLBACK = 4


class Outcome(IntEnum):
    """How the call ended. A later member outranks an earlier one."""

    PENDING = 0
    UNKNOWN = 1
    FAILED = 2
    CANCELLED = 3
    SUCCESS = 4


class Report(Struct, frozen=True, gc=False, omit_defaults=True):
    """What a gateway or a provider said that a call cost."""

    nano: NanoUsd
    """Zero only if the provider itself stated that, since a gateway's zero proves nothing."""
    original_nano: NanoUsd | None = None
    """Before the operator's discount or margin, if there was one."""
    tools_nano: NanoUsd | None = None
    """The part that the gateway put down to tools, if it said."""
    by_provider: bool = False
    own_rates: bool = False
    """The gateway used rates that the operator set."""

    @property
    def before_discount(self) -> NanoUsd:
        return self.original_nano or self.nano


class Prefix(Struct, frozen=True, gc=False):
    """What is kept of a request's tools and system prompt: a keyed digest of each, and their length together."""

    tools: int
    system: int
    length: int
    """In bytes."""


class Evidence(Struct, frozen=True, gc=False, omit_defaults=True):
    """One account of a call, or several that `merging` has combined."""

    call_id: str
    source: Source
    outcome: Outcome
    started_at: Micros
    model: str
    """The name that was asked for, which is often an alias."""
    run_id: str | None = None
    case_id: str | None = None
    step: str | None = None
    key_id: str | None = None
    user: str | None = None
    tags: dict[str, str] | None = None
    response_id: str | None = None
    latency_ms: int | None = None
    resolved_model: str | None = None
    via_gateway: bool = False
    named_by_reply: bool = False
    """The provider's own reply gave `resolved_model`, so it is not the name of a deployment."""
    route: str | None = None
    """Which way the proxy sent it, and why."""
    cache_hit: bool | None = None
    usage: Usage | None = None
    """The provider's own counts, and never a guess."""
    report: Report | None = None
    guessed: bool = False
    """The gateway never got the provider's counts, so any that it gives, and its cost, are made up."""
    at_least: Usage | None = None
    """What a stream that ended before its counts came is known to have used."""
    unvouched: bool = False
    """It is a gateway's record, but the key that sent it was only an `ingest` key."""
    cache_uncounted: bool = False
    """Its instrumentation, or the tool that it was imported from, is known to leave out cached counts."""
    call_count: int = 1
    """An imported row may stand for several calls."""
    historical_nano: NanoUsd | None = None
    """What another tool once booked. It is kept, and never summed."""
    sources: dict[str, Source] | None = None
    """If accounts were combined: which source gave the labels, the model, the usage and the report."""
    conversation: str | None = None
    """A coding agent's own name for its conversation, if that is not the run. It finds the call's log events."""
    stores: tuple[str, ...] = ()
    """The ids of its containers, conversations, items and files at the provider. No other tenant may use them."""
    api: str | None = None
    """The API that it called, such as `chat` or `messages`."""
    error: str | None = None
    """Why it failed: the HTTP status and the provider's error code, as in `429 rate_limit_error`, and never text."""
    truncated: bool = False
    """The output limit cut its reply off."""
    miscounted: bool = False
    """Its reply had counts that cannot be true, and a gateway's figure rests on them."""
    uncounted: tuple[str, ...] = ()
    """What bears on its bill though nothing counts it, such as a tool that was on, whose uses no reply shows."""
    prefix: Prefix | None = None
    """Only the proxy sees it."""
    subscription: bool = False
    """A plan covers it, so nobody is billed for its tokens. No proxied call is one."""

    @property
    def origin(self) -> Source:
        """The way in which the call came. A callback about a proxied call does not change it."""
        return self.sources["labels"] if self.sources else self.source

    @property
    def provider(self) -> str | None:
        return split(self.resolved_model)[0] or None if self.resolved_model else None

    @property
    def service_tier(self) -> str | None:
        return self.usage.service_tier if self.usage else None

    @property
    def beyond_counts(self) -> tuple[str, ...]:
        """All that its counts leave out. With any of it, only the provider can say what the call cost."""
        return self.uncounted or hidden_charges(self.model, self.resolved_model)

    @property
    def reported_nano(self) -> NanoUsd | None:
        return self.report.nano if self.report else None


def mint_call_id(started_at: Micros, prefix: str = MINTED_PREFIX) -> str:
    """Time-ordered, so that the ledger's index grows at one end."""
    return f"{prefix}{started_at:014x}{os.urandom(8).hex()}"
