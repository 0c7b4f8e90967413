"""A call as a row of `calls`. What is filtered or summed has a column, and the rest is in one of JSON."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from aisoc_cost.cost.evidence import Evidence, Outcome, Prefix, Report, Source
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.states import (
    Cost,
    Doubt,
    Estimated,
    Measured,
    MissingRates,
    NotMeasured,
    Reason,
    Rule,
    State,
    basis,
)
from aisoc_cost.cost.usage import Usage
from aisoc_cost.ledger import prices
from aisoc_cost.ledger.schema.calls import calls

# A tenant's id and its evidence about one call.
Entry = tuple[int, Evidence]
# A tenant's id and a call's.
CallKey = tuple[int, str]

_NAMES = calls.c.keys()
COST_COLUMNS = _NAMES[_NAMES.index("state") :]


class _Detail(Struct, omit_defaults=True, gc=False):
    named_by_reply: bool = False
    cache_hit: bool | None = None
    other: dict[str, int] | None = None
    steps: tuple[Usage, ...] | None = None
    report: Report | None = None
    guessed: bool = False
    miscounted: bool = False
    uncounted: tuple[str, ...] | None = None
    unvouched: bool = False
    cache_uncounted: bool = False
    subscription: bool = False
    at_least: Usage | None = None
    historical_nano: NanoUsd | None = None
    sources: dict[str, Source] | None = None


_NO_DETAIL, _NO_USAGE = _Detail(), Usage(0, None)
_encode, _encode_sorted = msgspec.json.Encoder().encode, msgspec.json.Encoder(order="deterministic").encode
_decode_detail = msgspec.json.Decoder(_Detail).decode
read_evidence = msgspec.json.Decoder(Evidence).decode
_decode_accounts = msgspec.json.Decoder(list[Evidence]).decode
_decode_missing = msgspec.json.Decoder(tuple[MissingRates, ...]).decode


def write_tags(tags: dict[str, str] | None) -> str | None:
    return _encode_sorted(tags).decode() if tags else None


def evidence_row(call: Evidence) -> tuple[Any, ...]:
    """The columns from `call_id` to `detail`."""
    usage = call.usage or _NO_USAGE
    detail = _Detail(
        named_by_reply=call.named_by_reply,
        cache_hit=call.cache_hit,
        other=usage.other or None,
        steps=usage.steps or None,
        report=call.report,
        guessed=call.guessed,
        miscounted=call.miscounted,
        uncounted=call.uncounted or None,
        unvouched=call.unvouched,
        cache_uncounted=call.cache_uncounted,
        subscription=call.subscription,
        at_least=call.at_least,
        historical_nano=call.historical_nano,
        sources=call.sources,
    )
    return (
        *(call.call_id, int(call.source), int(call.origin), int(call.outcome), call.started_at, call.model),
        *(call.run_id, call.case_id, call.step, call.key_id, call.user, write_tags(call.tags), call.response_id),
        *(call.latency_ms, call.resolved_model, call.provider, call.via_gateway, call.route, call.call_count),
        *((usage.input, usage.output, usage.cache_read, usage.cache_write) if call.usage else (None,) * 4),
        *(call.api, usage.service_tier, call.error, call.truncated),
        *((call.prefix.tools, call.prefix.system, call.prefix.length) if call.prefix else (None,) * 3),
        None if detail == _NO_DETAIL else _encode(detail).decode(),
    )


def to_evidence(row: Any) -> Evidence:
    """From a row that has the columns from `call_id` to `detail`."""
    detail, usage = _decode_detail(row.detail) if row.detail else _NO_DETAIL, None
    if row.input_tokens is not None:
        counts = (row.input_tokens, row.output_tokens, row.cache_read_tokens, row.cache_write_tokens)
        usage = Usage(*counts, detail.other or {}, row.service_tier, detail.steps or ())
    return Evidence(
        call_id=row.call_id,
        source=Source(row.source),
        outcome=Outcome(row.outcome),
        started_at=row.started_at,
        model=row.model,
        run_id=row.run_id,
        case_id=row.case_id,
        step=row.step,
        key_id=row.key_id,
        user=row.user,
        tags=row.tags and msgspec.json.decode(row.tags),
        response_id=row.response_id,
        latency_ms=row.latency_ms,
        resolved_model=row.resolved_model,
        via_gateway=row.via_gateway,
        named_by_reply=detail.named_by_reply,
        route=row.route,
        cache_hit=detail.cache_hit,
        usage=usage,
        report=detail.report,
        guessed=detail.guessed,
        miscounted=detail.miscounted,
        uncounted=detail.uncounted or (),
        unvouched=detail.unvouched,
        cache_uncounted=detail.cache_uncounted,
        subscription=detail.subscription,
        at_least=detail.at_least,
        call_count=row.call_count,
        historical_nano=detail.historical_nano,
        sources=detail.sources,
        api=row.api,
        error=row.error,
        truncated=bool(row.truncated),
        prefix=None if row.prefix_bytes is None else Prefix(row.tools_digest, row.system_digest, row.prefix_bytes),
    )


def write_accounts(accounts: Sequence[Evidence]) -> str | None:
    """A single account is the row itself."""
    return _encode(accounts).decode() if len(accounts) > 1 else None


def to_accounts(row: Any) -> list[Evidence]:
    return _decode_accounts(row.accounts) if row.accounts else [to_evidence(row)]


def cost_row(call: Evidence, cost: Cost, list_nano: NanoUsd | None, hosted: bool) -> tuple[Any, ...]:
    """The values of COST_COLUMNS."""
    state = (cost.state.value, basis(cost).value)
    if isinstance(cost, Measured):
        return (*state, cost.reported, None, list_nano, None, None, None, None, hosted)
    doubt = cost.doubt and cost.doubt.value
    if isinstance(cost, Estimated):
        return (*state, cost.priced, cost.price and prices.price_id(cost.price), None, None, None, doubt, None, hosted)
    floor_tokens = call.at_least.tokens if call.at_least and not call.usage else None
    missing = _encode(cost.missing).decode() if cost.missing else None
    return (*state, None, None, list_nano, cost.floor, floor_tokens, doubt, missing, hosted)


def to_cost(row: Any) -> Cost:
    """From a row that has COST_COLUMNS, and its `price_id` looked up as `price`."""
    if row.state == State.MEASURED:
        return Measured(row.cost_nano, Rule(row.basis))
    doubt = Doubt(row.doubt) if row.doubt else None
    if row.state == State.ESTIMATED:
        return Estimated(row.cost_nano, row.price and prices.read_used(row.price), doubt)
    return NotMeasured(Reason(row.basis), row.floor_nano, doubt, read_missing(row.missing_rates))


def read_missing(stored: str | None) -> tuple[MissingRates, ...]:
    return _decode_missing(stored) if stored else ()
