"""The most that a call could cost, which it holds against its budgets until it settles. It is never shown."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from aisoc_cost.cost.evidence import Evidence, Outcome
from aisoc_cost.cost.models import concrete, is_free, split
from aisoc_cost.cost.money import MAX_CALL_USD, NANO_PER_USD, NanoUsd
from aisoc_cost.cost.usage import TOOL_USES, Unit
from aisoc_cost.dialects import batches
from aisoc_cost.dialects.size import Size
from aisoc_cost.ledger.write.open_calls import Hold
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.prices.card import Card
from aisoc_cost.prices.corrections import fees_of_every_call
from aisoc_cost.routing.catalog import Deployment

# Providers add tokens of their own, such as a system prompt for tools.
HIDDEN_TOKENS = 2_048
# These stand in where neither the request, the gateway nor the price list gives a limit.
LARGEST_INPUT, LARGEST_OUTPUT, MOST_TOOL_USES = 2_000_000, 128_000, 50
_MOST_NAMES = 100_000
_SEARCHES = ("web_searches", "web_search_previews", "grounded_prompts")
_REASONS_ONLY_IF_ASKED = re.compile(r"claude-(3|(haiku|sonnet|opus)-4)")
_STOPS_REASONING_IF_ASKED = re.compile("claude|gemini")


class _Rates(Struct, frozen=True):
    """The highest that a model can be billed at, in dollars for one token or one use."""

    input: float
    output: float
    fees: dict[str, float]
    uses_of_every_call: dict[str, int] = {}


class _Overrun(Struct, frozen=True):
    """The call to a name that cost the most beyond its hold."""

    excess: NanoUsd
    model: str | None


class Holds:
    def __init__(self) -> None:
        self._overruns: dict[tuple[int, str], _Overrun] = {}

    def of(self, tenant_id: int, name: str, hosted: tuple[Deployment, ...], size: Size, book: PriceBook) -> Hold:
        """`hosted` is every hosted deployment that could answer a call to `name`."""
        overrun = self._overruns.get((tenant_id, name))
        # Only the book prices a batch's lines.
        own = _batch_rates if size.service_tier == batches.TIER else _rates
        unpriced, most_usd, most_tokens, hidden_work = [], 0.0, 0, bool(size.tools or size.models)
        for one in hosted:
            if (rates := own(one, book)) is None:
                unpriced.append(one)
                rates = _rates(one, book) or _assumed_rates(one, overrun, book)
            usd, tokens = _upper_bound(one, rates, size, book)
            most_usd, most_tokens = max(most_usd, usd), max(most_tokens, tokens)
            hidden_work = hidden_work or _may_reason(one.model or "", size.reasoning)
        nano = math.ceil(most_usd * NANO_PER_USD)
        return Hold(
            nano=min(nano + (overrun.excess if overrun else 0), MAX_CALL_USD * NANO_PER_USD),
            tokens=most_tokens,
            hosted=True,
            priced=not unpriced,
            rated_nano=0 if overrun is None and any(map(_may_be_charged, unpriced)) else nano,
            unpriced_wildcard=bool(unpriced) and any(one.wildcard for one in unpriced),
            hidden_work=hidden_work,
        )

    def learn(self, tenant_id: int, hold: Hold, settled: Evidence) -> None:
        """If a call cost more than its known rates allowed for, later calls to that name hold the excess too."""
        if settled.outcome == Outcome.SUCCESS and hold.hosted and hold.sized:
            excess = max(0, (settled.reported_nano or 0) - hold.rated_nano)
            overrun = self._overruns.get((tenant_id, settled.model))
            if overrun is None or excess > overrun.excess:
                if len(self._overruns) >= _MOST_NAMES:
                    self._overruns.clear()
                self._overruns[tenant_id, settled.model] = _Overrun(excess, settled.resolved_model)


def _upper_bound(deployment: Deployment, rates: _Rates, size: Size, book: PriceBook) -> tuple[float, int]:
    """Dollars and tokens."""
    window = deployment.max_input_tokens or book.context_window(deployment.model) or LARGEST_INPUT
    # A batch of texts to embed may be longer than the context window.
    context = max(window, size.text_bytes)
    asked = min(size.input_tokens(deployment.model) or context, context) + HIDDEN_TOKENS
    largest = deployment.max_output_tokens or LARGEST_OUTPUT
    answered = (largest if size.output_tokens is None else size.output_tokens) * size.choices
    usd = asked * rates.input + answered * rates.output
    for kind, uses in (rates.uses_of_every_call | size.tools).items():
        if kind in rates.fees:
            usd += rates.fees[kind] * (uses or MOST_TOOL_USES)
    for kind in size.units.keys() & rates.fees.keys():
        usd += rates.fees[kind] * size.units[kind]
    for name in size.models:
        if other := _rates(Deployment(concrete(name, split(deployment.model or "")[0])), book):
            usd += asked * other.input + largest * other.output
    tokens = asked + answered + len(size.models) * (asked + largest)
    return usd * (1 + deployment.margin_ratio) + deployment.margin_usd, tokens


@lru_cache(maxsize=4096)
def _rates(deployment: Deployment, book: PriceBook) -> _Rates | None:
    """The higher of the gateway's and the book's, since a report that is in doubt gives way to an estimate."""
    return _highest_rates(deployment, book.cards(sample_call(deployment.model)))


@lru_cache(maxsize=4096)
def _batch_rates(deployment: Deployment, book: PriceBook) -> _Rates | None:
    cards = book.cards(sample_call(deployment.model))
    return _highest_rates(
        Deployment(deployment.model), [card for card in cards if batches.TIER in (card.service_tier or "")]
    )


def _highest_rates(deployment: Deployment, cards: list[Card]) -> _Rates | None:
    tokens, fees = _highest(cards)
    fees |= {kind: usd for kind, usd in deployment.units_usd if kind not in fees or usd > fees[kind]}
    is_listed = tokens or fees.keys() - {*TOOL_USES, "requests"} or is_free(deployment.model or "")
    if not (deployment.is_priced or is_listed):
        return None
    search = max(deployment.search_usd, *(fees.get(kind, 0) for kind in _SEARCHES))
    return _Rates(
        input=max([deployment.input_usd, *(usd for kind, usd in tokens.items() if not kind.startswith("output"))]),
        output=max([deployment.output_usd, *(usd for kind, usd in tokens.items() if kind.startswith("output"))]),
        fees=fees | dict.fromkeys(_SEARCHES, search),
        uses_of_every_call=dict.fromkeys(("requests", *fees_of_every_call(deployment.model or "")), 1),
    )


def _assumed_rates(deployment: Deployment, overrun: _Overrun | None, book: PriceBook) -> _Rates:
    """Until a call has shown what a model with no known price costs, it may be as expensive as any listed one."""
    if not _may_be_charged(deployment):
        return _Rates(0, 0, {})
    if overrun is None:
        return _most_expensive_listed(book.listed)
    return _rates(replace(deployment, model=overrun.model), book) or _Rates(0, 0, {})


def _may_be_charged(unpriced: Deployment) -> bool:
    """Its reply may bring a cost although no price is known beforehand."""
    return unpriced.model is None or unpriced.states_its_charge


@lru_cache(maxsize=8)
def _most_expensive_listed(book: PriceBook) -> _Rates:
    tokens, _ = _highest(chain.from_iterable(book.published.cards.values()))
    return _Rates(tokens["input"], tokens["output"], {})


def _highest(cards: Iterable[Card]) -> tuple[dict[str, float], dict[str, float]]:
    """Dollars for one of each kind of token, and for one of each other kind."""
    tokens: dict[str, float] = {}
    fees: dict[str, float] = {}
    for card in cards:
        for kind, usd in card.rates.items():
            highest = tokens if (unit := card.unit(kind)) is Unit.TOKENS else fees
            highest[kind] = max(highest.get(kind, 0), float(usd) / unit.per)
    return tokens, fees


@lru_cache(maxsize=4096)
def _may_reason(model: str, is_asked_to: bool | None) -> bool:
    if is_asked_to is None:
        return not _REASONS_ONLY_IF_ASKED.search(model)
    return is_asked_to or not _STOPS_REASONING_IF_ASKED.search(model)
