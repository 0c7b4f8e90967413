"""Finding the price for a call: the operator's own first, then the published list, and never a default."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.models import is_alias, split
from aisoc_cost.cost.states import Estimated
from aisoc_cost.prices.card import Card
from aisoc_cost.prices.published import PriceList

_DATED = re.compile(r"(-latest|[-@]20\d\d(-?)(0[1-9]|1[0-2])\2[0-3]\d)$")


@lru_cache(maxsize=4096)
def price_keys(model: str) -> tuple[str, ...]:
    """The names under which a model may be priced: its own, and its own without a date or `-latest`."""
    if is_alias(model):
        return ()
    key = "/".join(filter(None, split(model)))
    return tuple(dict.fromkeys((key, _DATED.sub("", key))))


def sample_call(model: str | None) -> Evidence:
    """An ordinary call to a model, made now, for asking what would become of one."""
    return Evidence(
        "", Source.REPLY, Outcome.SUCCESS, clock.now(), "", resolved_model=model, input_tokens=1, output_tokens=0
    )


class PriceBook:
    def __init__(self, published: PriceList, own: Iterable[Card] = ()) -> None:
        self.published = published
        self._own: dict[str, list[Card]] = {}
        for card in sorted(own, key=lambda card: -card.since):
            self._own.setdefault(card.model, []).append(card)
        self._listed = lru_cache(maxsize=4096)(self._find_listed)

    def estimate(self, call: Evidence) -> Estimated | None:
        card = self.card(call)
        return card.estimate(call) if card else None

    def at_list_price(self, call: Evidence) -> Estimated | None:
        card = self._listed_card(call)
        return card.estimate(call) if card else None

    def card(self, call: Evidence) -> Card | None:
        return (self._own and _in_force(self._own_cards(call), call)) or self._listed_card(call)

    def cards(self, call: Evidence) -> list[Card]:
        """Every card for the call's model, whatever its date, size or tier."""
        listed = self._listed(call.resolved_model, call.named_by_reply) if call.resolved_model else ()
        return [*self._own_cards(call), *listed]

    def _own_cards(self, call: Evidence) -> list[Card]:
        keys = price_keys(call.resolved_model) if call.resolved_model else ()
        return [card for key in keys for card in self._own.get(key, ())]

    def _listed_card(self, call: Evidence) -> Card | None:
        if call.resolved_model is None:
            return None
        card = _in_force(self._listed(call.resolved_model, call.named_by_reply), call)
        # The rate for long prompts goes by one call's size, which a row for several calls does not give.
        return None if card and card.above_input_tokens and call.call_count > 1 else card

    def _find_listed(self, model: str, named_by_reply: bool) -> Sequence[Card]:
        keys = price_keys(model)
        if model.lower().startswith("openai/gpt-oss"):
            # Here `openai/` is part of the name under which every host serves these open weights.
            return ()
        if split(model)[0] == "azure":
            # A deployment may be called anything; only the reply knows what runs behind it.
            keys = (*keys, *(key.replace("azure/", "openai/", 1) for key in keys)) if named_by_reply else ()
        names = self.published.names
        return next((self.published.cards[names[key]] for key in keys if key in names), ())


def _in_force(cards: Sequence[Card], call: Evidence) -> Card | None:
    for card in cards:
        if card.covers(call.started_at, call.service_tier, call.input_tokens or 0):
            return card
    return None
