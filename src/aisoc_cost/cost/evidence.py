"""What is known about a call, whichever way it came in, and how two accounts of one call combine."""

import os
from enum import IntEnum
from operator import itemgetter
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import astuple, replace

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.money import NanoUsd

MAX_ID_LENGTH = 200
MAX_TOKENS = 100_000_000
MAX_LATENCY_MS = 7 * 24 * 3600 * 1000
MINTED_PREFIX = "aisoc_"

# PostgreSQL cannot hold a NUL.
Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$")]
Tokens = Annotated[int, Meta(ge=0, le=MAX_TOKENS)]


class Source(IntEnum):
    """Who gave the evidence, least trusted first."""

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


class Evidence(Struct, frozen=True, gc=False, omit_defaults=True):
    call_id: str
    source: Source
    outcome: Outcome
    started_at: Micros
    model: str
    """The name that was asked for, which is often an alias."""
    run_id: str | None = None
    case_id: str | None = None
    step: str | None = None
    latency_ms: int | None = None
    resolved_model: str | None = None
    via_gateway: bool = False
    named_by_reply: bool = False
    """The provider's own reply gave `resolved_model`, so it is not the name of a deployment."""
    cache_hit: bool | None = None
    input_tokens: int | None = None
    """Cached ones included."""
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    other_usage: str | None = None
    """Counts that have rates of their own, such as audio tokens and web searches, as a JSON object."""
    service_tier: str | None = None
    reported_nano: NanoUsd | None = None
    """Always positive: a reported zero proves nothing."""
    guessed_input_tokens: int | None = None
    """From the text of a stream that ended before its usage came. Only a budget counts these two."""
    guessed_output_tokens: int | None = None
    call_count: int = 1
    """An imported row may stand for several calls."""
    historical_nano: NanoUsd | None = None
    """What another tool once booked. It is kept, and never summed."""
    ranks: str | None = None
    """The source of each group of fields, where they are not all `source`."""

    def as_guessed(self) -> "Evidence":
        return replace(self, input_tokens=self.guessed_input_tokens, output_tokens=self.guessed_output_tokens)


def mint_call_id(started_at: Micros, prefix: str = MINTED_PREFIX) -> str:
    """Time-ordered, so that the ledger's index grows at one end."""
    return f"{prefix}{started_at:014x}{os.urandom(8).hex()}"


def _span(first: str, last: str | None = None) -> slice:
    fields = Evidence.__struct_fields__
    return slice(fields.index(first), fields.index(last or first) + 1)


# Fields that are taken together from one account, in the order of the struct. The first says if a group is known.
_REQUEST = _span("started_at", "model")
_LABELS = (_span("run_id"), _span("case_id"), _span("step"))
_RESULTS = (
    _span("latency_ms"),
    _span("resolved_model", "named_by_reply"),
    _span("cache_hit"),
    _span("input_tokens", "service_tier"),
    _span("reported_nano"),
)
_GROUPS = (
    _REQUEST,
    *_LABELS,
    *_RESULTS,
    _span("guessed_input_tokens", "guessed_output_tokens"),
    _span("call_count", "historical_nano"),
)
# Only the proxy saw what was asked. After a fallback the callback names the alias that answered, and it takes labels
# from the body, where a caller could move a call out of the run whose cap admitted it.
_REQUEST_TRUST = {Source.IMPORT: 1, Source.BATCH: 2, Source.CALLBACK: 3, Source.REPLY: 4}


def _claims(evidence: Evidence) -> list[tuple[tuple[Any, ...], Source, tuple[Any, ...]]]:
    """Each group's values with their source, behind a key that orders any two claims to that group."""
    fields = astuple(evidence)
    ranks = evidence.ranks or f"{evidence.source:d}" * len(_GROUPS)
    claims = []
    for group, digit in zip(_GROUPS, ranks, strict=True):
        values, rank = fields[group], Source(int(digit))
        key: tuple[Any, ...]
        if group is _REQUEST:
            key = (_REQUEST_TRUST[rank], -values[0], values[1])
        else:
            known = values[0] is not None
            tie_break = [(value is not None, value) for value in values]
            # A failed attempt's model and tokens must not fill the gaps in a success.
            outcome = evidence.outcome if group in _RESULTS else 0
            trust = _REQUEST_TRUST[rank] if group in _LABELS else rank
            key = (outcome, known, trust if known else 0, tie_break)
        claims.append((key, rank, values))
    return claims


def merge(one: Evidence, other: Evidence) -> Evidence:
    """Combine two accounts of a call. Any order and any repetition give the same result."""
    source = max(one.source, other.source)
    best = [max(pair, key=itemgetter(0)) for pair in zip(_claims(one), _claims(other), strict=True)]
    ranks = [source if values[0] is None else rank for _, rank, values in best]
    mixed = "".join(f"{rank:d}" for rank in ranks) if set(ranks) != {source} else None
    fields: list[Any] = [value for _, _, values in best for value in values]
    fields.append(mixed)
    return Evidence(one.call_id, source, max(one.outcome, other.outcome), *fields)
