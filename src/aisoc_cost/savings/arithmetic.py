"""What each kind of waste cost a tally of calls, line by line. A line below zero is a cost of the fix."""

from collections.abc import Callable, Iterator
from enum import IntEnum, StrEnum
from functools import cached_property, partial
from typing import NamedTuple

from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.ledger.read.waste.tallies import Tally
from aisoc_cost.prices.book import PriceBook
from aisoc_cost.prices.card import Card, quantities
from aisoc_cost.savings.rates import price, typical_call

# In real agents' logs, 746 of 782 calls within the cache's life read all that the call before had left.
_PERCENT_READ = 95
# A run has run away when it costs ten times a large one, so a cap above any usual run saves at least the rest.
_PERCENT_BEYOND_CAP = 90
_TOKENS = {
    "input": "Uncached input",
    "output": "Output",
    "cache_read": "Cache reads",
    "cache_write": "Cache writes",
    "cache_write_1h": "One-hour cache writes",
}


class Kind(StrEnum):
    UNREAD_CACHE = "unread_cache"
    BROKEN_CACHE = "broken_cache"
    UNCACHED_PREFIX = "uncached_prefix"
    PREMIUM_TIER = "premium_tier"
    LONG_PROMPT = "long_prompt"
    WASTED_CALLS = "wasted_calls"


class Waste(NamedTuple):
    kind: Kind
    cause: str
    """What sets it apart within its kind. Each cause has its own fix."""


NEVER_REPAID = Waste(Kind.UNREAD_CACHE, "never_repaid")
NEEDLESS_HOUR = Waste(Kind.UNREAD_CACHE, "needless_hour")
EXPIRED = Waste(Kind.BROKEN_CACHE, "expired")
NEVER_CACHED = Waste(Kind.UNCACHED_PREFIX, "never_cached")
REGIONAL = Waste(Kind.PREMIUM_TIER, "regional")


class Bound(IntEnum):
    """Which saving is wanted. It is also the place of that count in `Tokens`."""

    LEAST = 0
    LIKELY = 1
    MOST = 2


class Line(NamedTuple):
    words: str
    tokens: int
    """Zero if the line is not a number of tokens times a rate."""
    nano: NanoUsd


Lines = Callable[[Bound], list[Line]]


class PricedTally:
    """A tally of calls that cost something, with its rates."""

    def __init__(self, tally: Tally, book: PriceBook) -> None:
        self.tally, self.lot, self._book = tally, tally.lot, book
        self._usage = self.lot.usage
        self._hour_writes = self._usage.other.get("cache_write_1h", 0)
        self._writes = self._usage.cache_write - self._hour_writes
        self.card = self._card(self.lot.model, self.lot.service_tier)

    @cached_property
    def list_nano(self) -> NanoUsd | None:
        """What its tokens cost at its card."""
        return self.card.charge(quantities(self._usage, self.card.rates)) if self.card else None

    def wastes(self) -> Iterator[tuple[Waste, Lines]]:
        """Each waste that these calls have a part in. The part may be a gain, which counts against the waste."""
        tally, card, lot = self.tally, self.card, self.lot
        if tally.fate:
            yield Waste(Kind.WASTED_CALLS, tally.fate), self._spent
        if lot.service_tier and (standard := self._card(lot.model, None)):
            premium = Waste(Kind.PREMIUM_TIER, lot.service_tier)
            if card:
                yield premium, partial(self._beyond, card, standard, "the standard tier")
            elif not tally.has_other_usage:
                yield premium, partial(self._reported_beyond, standard)
        if card is None:
            return
        if not lot.service_tier and (anywhere := self._global(card)):
            yield REGIONAL, partial(self._beyond, card, anywhere, "global routing")
        if (threshold := self._threshold()) and (short := self._card(lot.model, lot.service_tier, prompt=0)):
            yield Waste(Kind.LONG_PROMPT, str(threshold)), partial(self._beyond, card, short, "a shorter prompt")
        if {"input", "cache_read"} <= card.rates.keys():
            yield from self._cache_wastes(card)

    def _cache_wastes(self, card: Card) -> Iterator[tuple[Waste, Lines]]:
        miss, is_cached = self.tally.miss, self._usage.cache_read + self._usage.cache_write > 0
        has_hour = {"cache_write", "cache_write_1h"} <= card.rates.keys()
        if is_cached and "cache_write" in card.rates:
            yield NEVER_REPAID, partial(self._never_repaid, card)
        if is_cached and has_hour:
            yield NEEDLESS_HOUR, partial(self._needless_hour, card)
            yield EXPIRED, partial(self._expired, card)
        if miss and not (miss == EXPIRED.cause and has_hour):
            yield Waste(Kind.BROKEN_CACHE, miss), partial(self._missed, card)
        if self.tally.repeat:
            yield NEVER_CACHED, partial(self._never_cached, card)

    def _card(self, model: str | None, tier: str | None, prompt: int | None = None) -> Card | None:
        """None unless it has a rate for all of the tokens."""
        card = self._book.card(typical_call(self.lot, model, tier, prompt)) if self.lot.is_counted else None
        return card if card and card.charge(quantities(self._usage, card.rates)) is not None else None

    def _global(self, card: Card) -> Card | None:
        """Bedrock's list has a model for each of its two ways of routing."""
        name = card.model.replace("aws/regional.", "aws/global.")
        return self._card(name, None) if name != card.model else None

    def _threshold(self) -> int:
        listed = self._book.listed.card(typical_call(self.lot, self.lot.model, self.lot.service_tier))
        return listed.above_input_tokens if listed else 0

    def _spent(self, bound: Bound) -> list[Line]:
        percent = _PERCENT_BEYOND_CAP if self.tally.fate == "runaway_run" and bound == Bound.LEAST else 100
        return [Line("What the calls cost", 0, self.lot.totals.rank_nano * percent // 100)]

    def _beyond(self, card: Card, other: Card, name: str, _: Bound) -> list[Line]:
        return [
            Line(f"{_TOKENS[kind]}, above the rate for {name}", n, price(card, kind, n) - price(other, kind, n))
            for kind, n in quantities(self._usage, card.rates).items()
        ]

    def _reported_beyond(self, standard: Card, _: Bound) -> list[Line]:
        """For a tier that only the gateway or the provider has priced."""
        used = quantities(self._usage, standard.rates)
        return [
            Line("What the calls cost", 0, self.lot.totals.rank_nano),
            *(Line(f"{_TOKENS[kind]} at the standard tier", n, -price(standard, kind, n)) for kind, n in used.items()),
        ]

    def _never_repaid(self, card: Card, _: Bound) -> list[Line]:
        return [
            _line("Cache writes, above plain input", self._writes, card, "cache_write", "input"),
            _line("One-hour cache writes, above plain input", self._hour_writes, card, "cache_write_1h", "input"),
            _line("Cache reads, which would be plain input", self._usage.cache_read, card, "cache_read", "input"),
        ]

    def _needless_hour(self, card: Card, bound: Bound) -> list[Line]:
        late = self.tally.late[Bound.MOST - bound]
        return [
            _line("One-hour writes, above five-minute ones", self._hour_writes, card, "cache_write_1h", "cache_write"),
            _line("Reads after five minutes, which would be writes", late, card, "cache_read", "cache_write"),
        ]

    def _expired(self, card: Card, bound: Bound) -> list[Line]:
        lost = self._lost(bound) if self.tally.miss == EXPIRED.cause else 0
        if bound == Bound.MOST:
            # With a longer life, a run's first call may also find what another run left.
            lost = max(lost, min(self._writes, self.tally.cold_writes))
        return [
            _line("Written again after a pause, and not read", lost, card, "cache_write", "cache_read"),
            _line(
                "Other writes, which would be for an hour", self._writes - lost, card, "cache_write", "cache_write_1h"
            ),
        ]

    def _missed(self, card: Card, bound: Bound) -> list[Line]:
        paid_as = "cache_write_1h" if self._hour_writes else "cache_write" if self._writes else "input"
        return [_line("Paid for again, and not read from the cache", self._lost(bound), card, paid_as, "cache_read")]

    def _lost(self, bound: Bound) -> int:
        return self.tally.lost[bound] * (_PERCENT_READ if bound == Bound.LEAST else 100) // 100

    def _never_cached(self, card: Card, bound: Bound) -> list[Line]:
        tokens = self.tally.prefix[bound]
        if self.tally.repeat == "warm":
            return [_line("Sent again as plain input, and not read from a cache", tokens, card, "input", "cache_read")]
        written_as = "cache_write" if "cache_write" in card.rates else "input"
        return [_line("Plain input that would be written to the cache", tokens, card, "input", written_as)]


def _line(words: str, tokens: int, card: Card, paid_as: str, would_be: str) -> Line:
    return Line(words, tokens, price(card, paid_as, tokens) - price(card, would_be, tokens))
