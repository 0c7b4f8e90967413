"""The three grounds on which a gateway's report is not believed. Merely differing from the list is none of them."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from aisoc_cost.cost.evidence import Evidence, Report
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.states import Doubt
from aisoc_cost.cost.usage import PART_OF, Usage
from aisoc_cost.prices.corrections import fees_of_every_call

if TYPE_CHECKING:
    from aisoc_cost.prices.book import PriceBook

# Where the list has no rate for these, the gateway's own is as good as any.
_SEARCHES = frozenset({"web_searches", "web_search_previews", "storage_searches", "grounded_prompts"})
_TOKENS_THAT_GATEWAYS_PRICE = PART_OF.keys() - {"cache_write_12h"}


def ground(call: Evidence, listed: "PriceBook") -> Doubt | None:
    report, usage = call.report, call.usage
    if call.guessed:
        return Doubt.GUESSED_COUNTS
    if report is None or report.by_provider or usage is None:
        return None
    if _fees_are_wrong(report, call, usage, listed) or _tokens_are_wrong(report, call, usage, listed):
        found = Doubt.EXTRA_CHARGES
    elif not report.own_rates and _is_an_old_price(report, call, listed):
        found = Doubt.OLD_PRICE
    else:
        return None
    return None if _matches(report, call, listed) else found


def _same(one: NanoUsd, other: NanoUsd) -> bool:
    """The gateway sums floats, and each of its parts is rounded by itself."""
    return abs(one - other) <= 2


def _matches(report: Report, call: Evidence, listed: "PriceBook") -> bool:
    estimate = listed.estimate(call)
    return estimate is not None and _same(estimate.priced, report.original_nano or report.nano)


def _fees_are_wrong(report: Report, call: Evidence, usage: Usage, listed: "PriceBook") -> bool:
    fees = dict.fromkeys(fees_of_every_call(call.resolved_model or ""), call.call_count) | usage.fees
    if not fees:
        return False
    if not report.tools_nano:
        return True
    card = listed.card(replace(call, usage=replace(usage, service_tier=None)))
    due = card.charge(fees) if card and not report.own_rates else None
    return not (len(fees) == 1 and fees.keys() <= _SEARCHES) if due is None else not _same(due, report.tools_nano)


def _tokens_are_wrong(report: Report, call: Evidence, usage: Usage, listed: "PriceBook") -> bool:
    if not (usage.other or usage.cache_read or usage.steps):
        return False
    if any(step.model for step in usage.steps):
        return True
    if report.own_rates:
        return False
    if usage.other.keys() - usage.fees.keys() - _TOKENS_THAT_GATEWAYS_PRICE:
        return True
    # It is what the call would cost without its longer cache, its cached input, or the steps that compacted it.
    as_if = [replace(usage, other=usage.fees, steps=())] if "cache_write_1h" in usage.other else []
    as_if += [replace(usage, cache_read=0)] if usage.cache_read else []
    as_if += [replace(step, other=step.other | usage.fees) for step in usage.steps[-1:]]
    return any(_matches(report, replace(call, usage=partial), listed) for partial in as_if)


def _is_an_old_price(report: Report, call: Evidence, listed: "PriceBook") -> bool:
    changes = {card.since for card in listed.cards(call) if 0 < card.since <= call.started_at}
    return any(_matches(report, replace(call, started_at=change - 1), listed) for change in changes)
