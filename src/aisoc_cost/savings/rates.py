"""The rates of a lot of calls: its own, and those that it would have had on another model, tier or size."""

from collections.abc import Iterable

from msgspec.structs import replace

from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.usage import Usage
from aisoc_cost.ledger.read.waste.lots import Cuts, Lot
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.prices.card import Card, quantities


def cuts(book: PriceBook, models: Iterable[str], period: Period) -> Cuts:
    cards = [card for model in models for card in book.cards(replace(sample_call(model), named_by_reply=True))]
    return Cuts(
        times={card.since for card in cards if period.start < card.since < period.end},
        times_of_day={edge for card in cards for edge in card.hours or ()},
        sizes={card.above_input_tokens for card in cards} - {0},
    )


def typical_call(lot: Lot, model: str | None, tier: str | None, prompt: int | None = None) -> Evidence:
    """A call that gets the same card as the lot's would, on this model and tier."""
    usage = Usage(lot.longest_prompt if prompt is None else prompt, 0, service_tier=tier)
    call = Evidence("", Source.REPLY, Outcome.SUCCESS, lot.started_at, "", resolved_model=model, usage=usage)
    return replace(call, named_by_reply=lot.is_listed)


def charges(book: PriceBook, call: Evidence, usage: Usage, count: int) -> dict[str, NanoUsd] | None:
    """What so many calls like this one cost for each kind of their summed usage. None unless all of it has a rate."""
    card, unused = book.card(call), book.estimate(replace(call, usage=Usage(0, 0, service_tier=call.service_tier)))
    if card is None or unused is None:
        return None
    # What a call that used nothing costs is the fee on every call.
    found = {"requests": unused.priced * count}
    for kind, used in quantities(usage, card.rates).items():
        if (nano := card.charge({kind: used})) is None:
            return None
        found[kind] = nano
    return found


def price(card: Card, kind: str, tokens: int) -> NanoUsd:
    """For a kind that the card is known to have a rate for."""
    nano = card.charge({kind: tokens})
    assert nano is not None, f"{card.model} has no rate for {kind}"
    return nano
