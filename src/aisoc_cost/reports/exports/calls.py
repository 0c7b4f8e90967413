"""Calls as CSV. A call's money is in the column of its state, and the other is empty."""

from collections.abc import Iterator, Mapping

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.evidence import Outcome, Source
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read import calls
from aisoc_cost.ledger.read.calls import Call
from aisoc_cost.ledger.rows import write_tags
from aisoc_cost.reports.breakdown import key_names
from aisoc_cost.reports.calls import select
from aisoc_cost.reports.exports.sheets import lines, text_cell

_TEXTS = ("call_id", "model", "resolved_model", "run_id", "case_id", "step")
_TOKENS = ("input", "cache_read", "cache_write", "output")
_COUNTS = ("call_count", *(f"{kind}_tokens" for kind in _TOKENS), "latency_ms")
_COST = ("state", "basis", "measured_cost_usd", "estimated_cost_usd", "display")
_LABELS = ("key", "user", "provider", "tags", "key_name", "service_tier", "source", "api", "error")
COLUMNS = ("started_at", *_TEXTS, "status", *_COUNTS, *_COST, *_LABELS)


def as_csv(who: Principal, asked: PeriodRequest, filters: Filters) -> Iterator[str]:
    query, names = select(who, asked, filters), key_names(who)
    yield lines([COLUMNS])
    for page in calls.every(who.database, query):
        yield lines(_row(call, names) for call in page)


def _row(call: Call, names: Mapping[str, str]) -> list[object]:
    known, totals = call.evidence, call.totals
    return [
        clock.to_datetime(known.started_at).isoformat(),
        *[text_cell(getattr(known, name)) for name in _TEXTS],
        Outcome(known.outcome).name.lower(),
        known.call_count,
        *[known.usage and getattr(known.usage, kind) for kind in _TOKENS],
        known.latency_ms,
        call.cost.state,
        call.basis,
        wording.exact(totals.measured_nano, totals.measured_count),
        wording.exact(totals.estimated_nano, totals.estimated_count),
        wording.display(totals).amount,
        *map(text_cell, (known.key_id, known.user, known.provider, write_tags(known.tags))),
        text_cell(names.get(known.key_id or "")),
        text_cell(known.service_tier),
        Source(known.origin).name.lower(),
        *map(text_cell, (known.api, known.error)),
    ]
