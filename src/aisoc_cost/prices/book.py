"""Finding the price for a call: the operator's own first, then the published list, and never a default."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.models import concrete, is_alias, split
from aisoc_cost.cost.money import MAX_CALL_USD, NANO_PER_USD, NanoUsd
from aisoc_cost.cost.states import OPERATOR, Doubt, Estimated, MissingRates
from aisoc_cost.cost.usage import KINDS, REFUSAL, Unit, Usage
from aisoc_cost.prices import corrections, doubts
from aisoc_cost.prices.card import PARTLY_CACHED, Card, quantities
from aisoc_cost.prices.published import PriceList

# A part of a call that has one card: its model, that card if there is one, and what it used by kind.
LineItem = tuple[str, Card | None, dict[str, int]]

_MAX_CALL_NANO = MAX_CALL_USD * NANO_PER_USD
# With any of these, a call's tokens may cost less than at the standard rates.
_MAY_COST_LESS = re.compile(f"flex|batch|provisioned|warm_up|{REFUSAL}")
_DATED = re.compile(r"(-latest|[-@]20\d\d(-?)(0[1-9]|1[0-2])\2[0-3]\d)$")


@lru_cache(maxsize=4096)
def price_keys(model: str) -> tuple[str, ...]:
    """The names under which a model may be priced: its own, and its own without a date or `-latest`."""
    if is_alias(model):
        return ()
    key = "/".join(filter(None, split(model)))
    return tuple(dict.fromkeys((key, _DATED.sub("", key))))


def provider_key(model: str) -> str:
    """The name under which a discount on the model's provider is kept."""
    return f"{split(model)[0]}/*"


def sample_call(model: str | None) -> Evidence:
    """An ordinary call to a model, made now, for asking what would become of one."""
    return Evidence("", Source.REPLY, Outcome.SUCCESS, clock.now(), "", resolved_model=model, usage=Usage(1, 0))


class PriceBook:
    def __init__(self, published: PriceList, own: Iterable[Card] = ()) -> None:
        self.published = published
        self._own: dict[str, list[Card]] = {}
        self._discounts: dict[str, list[Card]] = {}
        for card in sorted(own, key=lambda card: card.precedence):
            (self._own if card.percent_off is None else self._discounts).setdefault(card.model, []).append(card)
        self.listed: PriceBook = PriceBook(published) if self._own or self._discounts else self
        """The same book without the operator's own prices."""
        self._listed_cards = lru_cache(maxsize=4096)(self._find_listed)
        self._change_dates = lru_cache(maxsize=4096)(self._find_change_dates)
        self._overlays: dict[tuple[int, ...], tuple[Card, object]] = {}

    def doubt(self, call: Evidence) -> Doubt | None:
        return doubts.find(call, self.listed)

    def estimate(self, call: Evidence) -> Estimated | None:
        """None unless there is a rate for all that the call used."""
        if call.resolved_model is None or call.usage is None or call.usage.output is None:
            return None
        if call.beyond_counts or call.reported_nano == 0:
            return None
        nano, prices = 0, []
        for _, card, used in self._line_items(call, call.usage):
            if card is None or (charge := card.charge(used)) is None:
                return None
            nano += charge
            prices.append(card.price)
        price = prices[0]
        if len(prices) > 1:
            source = next((one for one in prices if one.source == OPERATOR), price).source
            price = replace(price, source=source, steps=tuple(prices[1:]))
        return Estimated(nano, price) if nano <= _MAX_CALL_NANO else None

    def tokens_price(self, call: Evidence, usage: Usage) -> NanoUsd | None:
        """What those tokens would have cost in that call, without any fees."""
        if call.resolved_model and not (usage.other or usage.steps):
            card = self._card(call.resolved_model, call, usage.service_tier, usage.input)
            return card.charge(quantities(usage, ())) if card else None
        total = None
        for _, card, used in self._line_items(call, usage):
            if card is None or (charge := card.charge(_tokens(used))) is None:
                return None
            total = (total or 0) + charge
        return total

    def missing(self, call: Evidence) -> tuple[MissingRates, ...]:
        kinds: dict[str, dict[str, int]] = {}
        for model, card, used in self._line_items(call, call.usage) if call.usage else ():
            lacking = {kind: n for kind, n in used.items() if n and (card is None or kind not in card.rates)}
            kinds[model] = kinds.get(model, {}) | lacking
        tier = call.usage.service_tier if call.usage else None
        return tuple(MissingRates(model, tuple(lacking), tier) for model, lacking in kinds.items() if lacking)

    def floor(self, call: Evidence) -> NanoUsd | None:
        """The least that a call with no figure can have cost: the part of it that does have a price."""
        usage, report = call.usage or call.at_least or Usage(0, 0), call.report
        standard = self._line_items(call, replace(usage, service_tier=None))
        own = self._line_items(call, usage) if usage.service_tier else standard
        fees = _known(standard, of_tokens=False)
        if _MAY_COST_LESS.search(" ".join((usage.service_tier or "", *call.uncounted))):
            tokens = _known(own, of_tokens=True) if usage.service_tier else 0
        elif report and self.doubt(call) in (None, Doubt.EXTRA_CHARGES):
            tokens = max(0, report.nano - (report.tools_nano or 0))
        else:
            tokens = _known(own if own and own[0][1] else standard, of_tokens=True)
        return min(tokens + fees, _MAX_CALL_NANO) or None

    def card(self, call: Evidence) -> Card | None:
        """The rates in force for the call's own model."""
        return self._line_items(call, call.usage)[0][1] if call.usage and call.resolved_model else None

    def cards(self, call: Evidence) -> list[Card]:
        """Every card for the call's model, whatever its date, size or tier."""
        model = call.resolved_model
        return [*self._own_cards(model), *self._listed_cards(model, call.named_by_reply)] if model else []

    def change_dates(self, call: Evidence) -> list[Micros]:
        """When the listed price of the call's model has changed, in the standard tier or in the call's own."""
        return self._change_dates(call.resolved_model or "", call.named_by_reply, call.service_tier)

    def context_window(self, model: str | None) -> int | None:
        cards = self._listed_cards(model, False) if model else ()
        return self.published.context_windows.get(cards[0].model) if cards else None

    def _line_items(self, call: Evidence, usage: Usage) -> list[LineItem]:
        """The call's own model comes first. If the call ran in steps, that part has only the fees."""
        if (model := call.resolved_model) is None:
            return []
        tier, implied = usage.service_tier, corrections.fees_of_every_call(model)
        card = self._card(model, call, tier, 0 if usage.steps else usage.input)
        used = usage.fees if usage.steps else quantities(usage, card.rates if card else ())
        if card and "requests" in card.rates:
            implied = (*implied, "requests")
        for kind in implied:
            used.setdefault(kind, call.call_count)
        parts = [(model, card, used)]
        for step in usage.steps:
            name = (concrete(step.model, split(model)[0]) or step.model) if step.model else model
            card = self._card(name, call, tier, step.input)
            parts.append((name, card, quantities(step, card.rates if card else ())))
        return parts

    def _card(self, model: str, call: Evidence, tier: str | None, input_tokens: int) -> Card | None:
        listed = _in_force(self._listed_cards(model, call.named_by_reply), call.started_at, tier, input_tokens)
        # The rate for long prompts goes by one call's size, which a row for several calls does not give.
        if listed and listed.above_input_tokens and call.call_count > 1:
            listed = None
        if listed and self._discounts:
            discounts = [one for one in self._discounts.get(provider_key(model), ()) if one.since <= call.started_at]
            listed = self._overlay([listed, discounts[-1]]) if discounts and discounts[-1].percent_off else listed
        if self._own and (own := [one for one in self._own_cards(model) if one.covers(call.started_at, tier, 0)]):
            return self._overlay([listed, *own] if listed else own)
        return listed

    def _overlay(self, layers: list[Card]) -> Card:
        """Own prices override the list rate by rate, so setting one never takes an estimate away."""
        key = tuple(map(id, layers))
        if key not in self._overlays:
            rates = {kind: usd for layer in layers for kind, usd in layer.rates.items()}
            units = {kind: unit for layer in layers for kind, unit in layer.units.items()}
            model = layers[-1].model
            if percent := layers[-1].percent_off:
                model, rates = layers[0].model, {kind: usd * (100 - percent) / 100 for kind, usd in rates.items()}
            # The layers are kept too, so that their ids stay theirs.
            self._overlays[key] = (Card(OPERATOR, model, rates, units=units), layers)
        return self._overlays[key][0]

    def _own_cards(self, model: str) -> list[Card]:
        """The one that takes precedence comes last."""
        cards = (card for key in reversed(price_keys(model)) for card in self._own.get(key, ()))
        return sorted(cards, key=lambda card: not card.all_tenants)

    def _find_change_dates(self, model: str, named_by_reply: bool, tier: str | None) -> list[Micros]:
        cards = self._listed_cards(model, named_by_reply)
        return sorted({card.since for card in cards if card.since and card.service_tier in (None, tier)})

    def _find_listed(self, model: str, named_by_reply: bool) -> Sequence[Card]:
        keys = price_keys(model)
        if model.lower().startswith("openai/gpt-oss"):
            # Here `openai/` is part of the name under which every host serves these open weights.
            return ()
        if split(model)[0] == "azure":
            # A deployment may be called anything; only the reply knows which model is behind it.
            keys = (*keys, *(key.replace("azure/", "openai/", 1) for key in keys)) if named_by_reply else ()
        names = self.published.names
        found: Sequence[Card] = next((self.published.cards[names[key]] for key in keys if key in names), ())
        return corrections.corrected(found, model)


def _is_tokens(kind: str) -> bool:
    return KINDS.get(kind.removesuffix(PARTLY_CACHED)) is Unit.TOKENS


def _tokens(used: dict[str, int]) -> dict[str, int]:
    return {kind: count for kind, count in used.items() if _is_tokens(kind)}


def _known(parts: list[LineItem], *, of_tokens: bool) -> NanoUsd:
    """The sum of what has a rate, among the tokens or else among the rest."""
    lines = ((card, kind, count) for _, card, used in parts if card for kind, count in used.items())
    charges = (card.charge({kind: count}) for card, kind, count in lines if _is_tokens(kind) == of_tokens)
    return sum(filter(None, charges))


def _in_force(cards: Sequence[Card], started_at: Micros, tier: str | None, input_tokens: int) -> Card | None:
    for index, card in enumerate(cards):
        if card.covers(started_at, tier, input_tokens):
            if card.hours is None:
                return card
            # The list cannot date a rate for certain hours, so it is known only since the latest change of price.
            if any(later.since > started_at for later in cards[index:] if later.service_tier == tier):
                return None
            if not corrections.is_off_peak_all_day(card, started_at):
                return card
    return None
