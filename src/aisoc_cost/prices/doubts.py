"""The reasons not to believe a gateway's report. Merely differing from the list is not one of them."""

from collections.abc import Iterator
from typing import Protocol

from msgspec.structs import replace

from aisoc_cost.cost.clock import Micros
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
    def change_dates(self, call: Evidence) -> list[Micros]: ...


def find(call: Evidence, listed: ListPrices) -> Doubt | None:
    report, usage, model = call.report, call.usage, call.resolved_model or ""
    if report and report.by_provider:
        return None
    if call.guessed or call.miscounted:
        return Doubt.GUESSED_COUNTS if call.guessed else Doubt.IMPOSSIBLE_COUNTS
    # On one's own hardware nothing is billed but the rates that the operator set, so there is no extra to miss.
    if report is None or runs_on_own_hardware(model):
        return None
    if call.beyond_counts:
        return Doubt.EXTRA_CHARGES
    if usage is None:
        return None
    fees = usage.fees if usage.other else {}
    if implied := fees_of_every_call(model):
        fees = dict.fromkeys(implied, call.call_count) | fees
    are_wrong = _fees_are_wrong(report, call, usage, fees, listed) if fees else report.tools_nano and _was_read(call)
    if are_wrong or (usage.steps and any(step.model for step in usage.steps)):
        estimate = listed.estimate(call)
        return None if estimate and _same(estimate.priced, report.before_discount) else Doubt.EXTRA_CHARGES
    return None if report.own_rates or not usage.tokens else _doubt_about_tokens(report, call, usage, listed)


def _was_read(call: Evidence) -> bool:
    """The proxy or the SDK read its reply, and would have counted any tool that ran."""
    return call.origin == Source.REPLY or (call.origin == Source.BATCH and call.api is not None)


def _same(one: NanoUsd | None, other: NanoUsd) -> bool:
    """The gateway sums floats, and each of its parts is rounded by itself."""
    return one is not None and abs(one - other) <= 2


def _near(one: NanoUsd | None, other: NanoUsd) -> bool:
    return one is not None and 100 * abs(one - other) <= NEAR_PERCENT * one


def _fees_are_wrong(report: Report, call: Evidence, usage: Usage, fees: dict[str, int], listed: ListPrices) -> bool:
    if not usage.tokens:
        return len(fees) > 1  # Otherwise the report is for that one kind.
    if not report.tools_nano:
        return True
    card = listed.card(replace(call, usage=replace(usage, service_tier=None)))
    due = card.charge(fees) if card and not report.own_rates else None
    return not (len(fees) == 1 and fees.keys() <= _SEARCHES) if due is None else not _same(due, report.tools_nano)


def _doubt_about_tokens(report: Report, call: Evidence, usage: Usage, listed: ListPrices) -> Doubt | None:
    """Whether the part of a report that is for tokens is the price of a simpler call, or of an earlier date."""
    changes, is_alias = listed.change_dates(call), is_moving_alias(call.resolved_model or "")
    if not (changes or is_alias or usage.other or usage.cache_read or usage.steps or usage.service_tier):
        return None
    stated, due = report.before_discount - (report.tools_nano or 0), listed.tokens_price(call, usage)
    if _same(due, stated):
        return None
    simpler = list(_simpler(usage, is_priced=due is not None))
    if _UNKNOWN_TO_GATEWAYS in usage.other or any(_same(listed.tokens_price(call, one), stated) for one in simpler):
        return Doubt.EXTRA_CHARGES
    if is_alias:
        return Doubt.OLD_PRICE
    if not _near(due, stated):
        for earlier in (replace(call, started_at=change - 1) for change in changes if change <= call.started_at):
            if any(_near(listed.tokens_price(earlier, one), stated) for one in (usage, *simpler)):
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
