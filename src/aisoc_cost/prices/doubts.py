"""The grounds on which a gateway's report is not believed. Merely differing from the list is none of them."""

from collections.abc import Iterator
from typing import Protocol

from msgspec.structs import replace

from aisoc_cost.cost.evidence import Evidence, Report, Source
from aisoc_cost.cost.models import is_moving_alias, runs_on_own_hardware
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.states import Doubt, Estimated
from aisoc_cost.cost.usage import PART_OF, Usage
from aisoc_cost.prices.card import Card
from aisoc_cost.prices.corrections import fees_of_every_call

# A gateway's list may have rounded a rate, so an earlier price is recognised within this.
NEAR_PERCENT = 1

# Where the list has no rate for these, the gateway's own is as good as any.
_SEARCHES = frozenset({"web_searches", "web_search_previews", "storage_searches", "grounded_prompts"})
_UNKNOWN_TO_GATEWAYS = "cache_write_12h"


class ListPrices(Protocol):
    """A `PriceBook` without the operator's own prices."""

    def estimate(self, call: Evidence) -> Estimated | None: ...
    def tokens_price(self, call: Evidence, usage: Usage) -> NanoUsd | None: ...
    def card(self, call: Evidence) -> Card | None: ...
    def cards(self, call: Evidence) -> list[Card]: ...


def ground(call: Evidence, listed: ListPrices) -> Doubt | None:
    report, usage = call.report, call.usage
    if report and report.by_provider:
        return None
    if call.guessed or call.miscounted:
        return Doubt.GUESSED_COUNTS if call.guessed else Doubt.IMPOSSIBLE_COUNTS
    # On one's own hardware nothing is billed but the rates that the operator set, so there is no extra to miss.
    if runs_on_own_hardware(call.resolved_model or ""):
        return None
    if report and call.beyond_counts:
        return Doubt.EXTRA_CHARGES
    if report is None or usage is None:
        return None
    fees = usage.fees if usage.other else {}
    fees = dict.fromkeys(fees_of_every_call(call.resolved_model or ""), call.call_count) | fees
    are_wrong = _fees_are_wrong(report, call, usage, fees, listed) if fees else report.tools_nano and _was_read(call)
    if are_wrong or any(step.model for step in usage.steps):
        return None if _same(_listed(call, listed), report.before_discount) else Doubt.EXTRA_CHARGES
    return None if report.own_rates or not usage.tokens else _ground_in_tokens(report, call, usage, listed)


def _was_read(call: Evidence) -> bool:
    """The proxy or the SDK read its reply, and would have counted any tool that ran."""
    return call.origin == Source.REPLY or (call.origin == Source.BATCH and call.api is not None)


def _same(one: NanoUsd | None, other: NanoUsd) -> bool:
    """The gateway sums floats, and each of its parts is rounded by itself."""
    return one is not None and abs(one - other) <= 2


def _near(one: NanoUsd | None, other: NanoUsd) -> bool:
    return one is not None and 100 * abs(one - other) <= NEAR_PERCENT * one


def _listed(call: Evidence, listed: ListPrices) -> NanoUsd | None:
    estimate = listed.estimate(call)
    return estimate.priced if estimate else None


def _fees_are_wrong(report: Report, call: Evidence, usage: Usage, fees: dict[str, int], listed: ListPrices) -> bool:
    if not usage.tokens:
        return len(fees) > 1  # Otherwise the report is for that one kind.
    if not report.tools_nano:
        return True
    card = listed.card(replace(call, usage=replace(usage, service_tier=None)))
    due = card.charge(fees) if card and not report.own_rates else None
    return not (len(fees) == 1 and fees.keys() <= _SEARCHES) if due is None else not _same(due, report.tools_nano)


def _ground_in_tokens(report: Report, call: Evidence, usage: Usage, listed: ListPrices) -> Doubt | None:
    """Whether the part of a report that is for tokens is the price of a simpler call, or of an earlier date."""
    changes = {card.since for card in listed.cards(call) if 0 < card.since <= call.started_at}
    is_alias = is_moving_alias(call.resolved_model or "")
    if not (changes or is_alias or usage.other or usage.cache_read or usage.steps or usage.service_tier):
        return None

    def price(usage: Usage, started_at: int = call.started_at) -> NanoUsd | None:
        return listed.tokens_price(replace(call, started_at=started_at), usage)

    stated, due = report.before_discount - (report.tools_nano or 0), price(usage)
    if _same(due, stated):
        return None
    simpler = list(_simpler(usage, is_priced=due is not None))
    if _UNKNOWN_TO_GATEWAYS in usage.other or any(_same(price(one), stated) for one in simpler):
        return Doubt.EXTRA_CHARGES
    earlier = (price(one, change - 1) for change in changes for one in (usage, *simpler))
    if is_alias or (not _near(due, stated) and any(_near(one, stated) for one in earlier)):
        return Doubt.OLD_PRICE
    return None


def _simpler(usage: Usage, *, is_priced: bool) -> Iterator[Usage]:
    """The call without each thing that is billed differently from plain tokens, and without all of them."""
    if usage.service_tier:
        yield replace(usage, service_tier=None)
    for kind in usage.other.keys() & PART_OF.keys():
        yield replace(usage, other={one: n for one, n in usage.other.items() if one != kind}, steps=())
    if usage.cache_read:
        yield replace(usage, cache_read=0, steps=())
    # Where the list has no rate for writing to a cache, that seldom costs more than plain input.
    if usage.cache_write and is_priced:
        yield replace(usage, cache_write=0, other={}, steps=())
    for step in usage.steps[-1:]:
        yield replace(step, service_tier=usage.service_tier)
    if usage.service_tier or usage.other or usage.cache_read:
        yield Usage(usage.input, usage.output)
