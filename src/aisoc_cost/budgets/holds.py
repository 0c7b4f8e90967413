"""The most that a call could cost, which it holds against the budget until it settles."""

import math
from functools import lru_cache

from msgspec import Struct

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import Evidence, Outcome
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.money import MAX_CALL_USD, NANO_PER_USD, NanoUsd, to_nano
from aisoc_cost.cost.usage import is_tokens
from aisoc_cost.dialects.size import Size
from aisoc_cost.ledger.write.open_calls import Hold
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.routing.catalog import UNKNOWN, Deployment

# Providers add tokens of their own, such as a system prompt for tools.
HIDDEN_TOKENS = 2_048
LARGEST_INPUT, LARGEST_OUTPUT = 2_000_000, 128_000
UNBOUNDED = to_nano(MAX_CALL_USD)
_MOST_ASKERS = 100_000
_FREE = Hold()

# A tenant, and the name that it asks for.
Asker = tuple[int, str]


class _Ceiling(Struct, frozen=True):
    hosted: bool
    priced: bool
    bounded: bool
    input_nano: float
    output_nano: float
    max_input: int
    max_output: int


class Holds:
    def __init__(self, self_hosted: SelfHosted) -> None:
        self._self_hosted = self_hosted
        self._seen: dict[Asker, tuple[NanoUsd, tuple[Deployment, ...]]] = {}
        """The most that a call has cost beyond its rates, and the model that answered it."""
        self._ceiling = lru_cache(maxsize=4096)(self._find_ceiling)

    def of(self, asker: Asker, reach: tuple[Deployment, ...], size: Size, book: PriceBook) -> Hold:
        """`reach` is every deployment that could answer, as far as the gateway tells."""
        excess, answered_by = self._seen.get(asker, (None, ()))
        ceiling = self._ceiling(reach + answered_by if UNKNOWN[0] in reach else reach, book, clock.today())
        if not ceiling.hosted:
            return _FREE
        most = size.input_tokens(reach[0].model if len(reach) == 1 else None)
        asked = ceiling.max_input if most is None else min(most + HIDDEN_TOKENS, LARGEST_INPUT)
        answered = (size.output_tokens or ceiling.max_output) * size.choices
        nano = math.ceil(asked * ceiling.input_nano + answered * ceiling.output_nano)
        # Margins and fees are in no rate, so they are held once a call has shown them.
        beyond = (0 if ceiling.bounded else UNBOUNDED) if excess is None else excess
        return Hold(min(nano + beyond, UNBOUNDED), asked + answered, True, ceiling.priced, nano)

    def learn(self, asker: Asker, hold: Hold, settled: Evidence) -> None:
        excess, seen = max(0, (settled.reported_nano or 0) - hold.rated_nano), self._seen.get(asker)
        if settled.outcome == Outcome.SUCCESS and (seen is None or excess > seen[0]):
            if len(self._seen) >= _MOST_ASKERS:
                self._seen.clear()
            self._seen[asker] = (excess, (Deployment(settled.resolved_model),))

    def _find_ceiling(self, reach: tuple[Deployment, ...], book: PriceBook, _day: int) -> _Ceiling:
        hosted = [one for one in reach if one.model not in self._self_hosted]
        rates = [_dearest_rates(one, book) for one in hosted]
        unpriced = [one for one, rate in zip(hosted, rates, strict=True) if rate is None]
        return _Ceiling(
            hosted=bool(hosted),
            priced=not unpriced,
            bounded=all(one.model and not one.states_its_charge for one in unpriced),
            input_nano=max((rate[0] for rate in rates if rate), default=0),
            output_nano=max((rate[1] for rate in rates if rate), default=0),
            max_input=max((one.max_input_tokens or LARGEST_INPUT for one in hosted), default=0),
            max_output=max((one.max_output_tokens or LARGEST_OUTPUT for one in hosted), default=0),
        )


def _dearest_rates(deployment: Deployment, book: PriceBook) -> tuple[float, float] | None:
    """Nano-dollars a token, in and out: the gateway's price if it has one, or else that of an estimate."""
    if deployment.is_priced:
        return deployment.input_usd * NANO_PER_USD, deployment.output_usd * NANO_PER_USD
    rates = [
        (kind.startswith("output"), float(usd) * 1000)
        for card in book.cards(sample_call(deployment.model))
        for kind, usd in card.rates.items()
        if is_tokens(kind)
    ]
    if not rates:
        return None
    return max((r for out, r in rates if not out), default=0), max((r for out, r in rates if out), default=0)
