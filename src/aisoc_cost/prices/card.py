"""One set of rates, and what a call comes to at them."""

from collections.abc import Collection
from decimal import Decimal
from functools import cached_property

import msgspec

from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.states import Price
from aisoc_cost.cost.usage import KINDS, PART_OF, Unit, Usage

# A model with no rate of its own for these bills them as ordinary input.
PLAIN_INPUT_UNLESS_RATED = ("input_image", "input_video")
PARTLY_CACHED = "_partly_cached"
_ATTO_PER_NANO, _ATTO_PER_USD = 10**9, 10**18


class Card(msgspec.Struct, dict=True, omit_defaults=True):
    """Dollars by kind, each for as many as its unit says, and the calls to which they apply."""

    source: str
    model: str
    rates: dict[str, Decimal]
    since: Micros = 0
    hours: tuple[Micros, Micros] | None = None
    """From and until, within the UTC day."""
    above_input_tokens: int = 0
    service_tier: str | None = None
    units: dict[str, Unit] = {}
    """Those of the kinds that we do not know, as the operator named them."""
    percent_off: Decimal | None = None
    """Set if it is a discount on a provider's list. Its model is then `provider/*`, and it has no rates."""
    all_tenants: bool = False

    def unit(self, kind: str) -> Unit:
        return KINDS.get(kind) or self.units[kind]

    @property
    def slot(self) -> tuple[str, Micros, str | None, bool]:
        """There is one own price for each."""
        return self.model, self.since, self.service_tier, self.all_tenants

    @property
    def precedence(self) -> tuple[bool, Micros]:
        """A tenant's own price overrides one for all tenants, and a later one an earlier one."""
        return not self.all_tenants, self.since

    def covers(self, started_at: Micros, service_tier: str | None, input_tokens: int) -> bool:
        if started_at < self.since or service_tier != self.service_tier:
            return False
        if self.above_input_tokens and input_tokens <= self.above_input_tokens:
            return False
        return self.hours is None or (started_at - self.hours[0]) % DAY < (self.hours[1] - self.hours[0]) % DAY

    @cached_property
    def price(self) -> Price:
        return Price(self.source, self.model, tuple(self.rates.items()), units=tuple(self.units.items()))

    @cached_property
    def _atto_each(self) -> dict[str, int]:
        return {kind: round(usd * _ATTO_PER_USD / self.unit(kind).per) for kind, usd in self.rates.items()}

    def charge(self, used: dict[str, int]) -> NanoUsd | None:
        """None unless there is a rate for everything in `used`: a partial price is a wrong one."""
        each, atto = self._atto_each, 0
        for kind, count in used.items():
            if count:
                if count < 0 or kind not in each:
                    return None
                atto += count * each[kind]
        return (atto + _ATTO_PER_NANO // 2) // _ATTO_PER_NANO


def quantities(usage: Usage, rated: Collection[str]) -> dict[str, int]:
    """Each token and use once, under the kind at whose rate it is billed. `rated` is the kinds that have a rate."""
    used = {
        "input": usage.input - usage.cache_read - usage.cache_write,
        "output": usage.output or 0,
        "cache_read": usage.cache_read,
        "cache_write": usage.cache_write,
    }
    for kind, count in usage.other.items():
        if kind in PLAIN_INPUT_UNLESS_RATED:
            if kind not in rated:
                continue
            if usage.cache_read and "cache_image_read" not in usage.other:
                # Nothing says how many of them came from the cache, so no rate can be right.
                kind = kind + PARTLY_CACHED
        if kind == "input_audio":
            count -= usage.other.get("cache_audio_read", 0)
        if kind == "input_image":
            count -= usage.other.get("cache_image_read", 0)
        if kind in PART_OF:
            used[PART_OF[kind]] -= count
        used[kind] = count
    return used


def itemised(usage: Usage, price: Price) -> list[tuple[Card, str, int]]:
    """An estimate's sum: each kind and quantity, with the card that has its rate."""
    card = Card(price.source, price.model, dict(price.rates), units=dict(price.units))
    used = usage.fees if price.steps else quantities(usage, card.rates)
    own = [(card, kind, count) for kind, count in used.items() if count and kind in card.rates]
    return [*(line for step in zip(usage.steps, price.steps, strict=False) for line in itemised(*step)), *own]
