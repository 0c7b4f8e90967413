"""The published price list: genai-prices' data, reduced to exact names and plain cards that can be stored."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import time
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from aisoc_cost.cost.clock import DAY, HOUR, MINUTE, Micros, to_day
from aisoc_cost.cost.usage import KINDS, Unit
from aisoc_cost.prices.card import Card

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Every call to such a model is billed for something that its reply does not let us count.
_UNCOUNTABLE = frozenset({"output_reasoning_mtok", "output_citation_mtok", "input_text_messages_kcount"})

_CONSTRAINTS = ({"start_date"}, {"start_time", "end_time"})
# The list's name for each rate that we can use. Its units are ours.
_SUFFIXES = {Unit.TOKENS: "mtok", Unit.USES: "kcount"}
_KINDS = {f"{kind}_{_SUFFIXES[unit]}": kind for kind, unit in KINDS.items() if unit in _SUFFIXES}
_KINDS |= {"input_mchars": "input_characters", "input_audio_hours": "audio_seconds"}


class _Entry(Struct):
    id: str
    models: list[dict[str, Any]]


class _Page(Struct):
    providers: list[_Entry]


class PriceList(Struct, frozen=True):
    version: str
    cards: dict[str, list[Card]]
    """By `vendor/model id`, in order of precedence."""
    names: dict[str, str]
    """Each exact name of a model, to its key in `cards`."""
    taken_at: Micros = 0
    """When it was fetched or installed. A list carries no date of its own, so it is at least that old."""
    context_windows: dict[str, int] = {}
    """By key in `cards`, where the list gives one."""

    @property
    def priced_models(self) -> int:
        return sum(any(card.rates for card in cards) for cards in self.cards.values())


@cache
def bundled() -> PriceList:
    import genai_prices  # It takes most of a second, so it waits until a price is needed.

    providers = genai_prices.data_snapshot.get_snapshot().providers
    installed_at = Path(genai_prices.__file__).stat().st_mtime_ns // 1000
    models = ((provider.id, model) for provider in providers for model in provider.models)
    return _price_list(models, f"genai-prices {genai_prices.__version__}", installed_at)


def downloaded(content: bytes, version: str, taken_at: Micros) -> PriceList:
    """A model whose entry is in a form that we do not know gets no price. Raises ValueError if this is no list."""
    page = msgspec.json.decode(content, type=list[_Entry] | _Page)
    entries = page if isinstance(page, list) else page.providers
    models = ((entry.id, model) for entry in entries for model in filter(None, map(_read_model, entry.models)))
    return _price_list(models, version, taken_at)


def _read_model(model: dict[str, Any]) -> "ModelInfo | None":
    """The library's own reader would refuse the whole list for one entry."""
    unpriced: dict[str, Any] = {"id": model.get("id"), "match": model.get("match"), "prices": {}}
    for version in (model, unpriced) if _has_known_constraints(model) else (unpriced,):
        with suppress(ValueError, TypeError, KeyError):
            return _model_reader()(version)
    return None


@cache
def _model_reader() -> "Callable[[dict[str, Any]], ModelInfo]":
    from genai_prices.types import ModelInfo, ModelPrice, TieredPrices
    from pydantic import ConfigDict, TypeAdapter

    rates = TypeAdapter[Any](dict[str, Decimal | TieredPrices | None]).validate_python
    models = TypeAdapter(list[ModelInfo], config=ConfigDict(arbitrary_types_allowed=True)).validate_python

    def typed(entry: Any) -> Any:
        """A model or a dated price, with its rates as the library's class, which pydantic cannot build."""
        prices = entry["prices"]
        prices = list(map(typed, prices)) if isinstance(prices, list) else ModelPrice(**rates(prices))
        return entry | {"prices": prices, "price_variants": list(map(typed, entry.get("price_variants") or ()))}

    return lambda model: models([typed(model)])[0]


def _has_known_constraints(model: dict[str, Any]) -> bool:
    """The library passes over a key that it does not know, such as the weekdays of a daily rate."""
    lists = (found for key in ("prices", "price_variants") if isinstance(found := model.get(key), list))
    constraints = (price.get("constraint") for found in lists for price in found if isinstance(price, dict))
    return all(isinstance(one, dict) and one.keys() - {"type"} in _CONSTRAINTS for one in constraints if one)


def _price_list(models: "Iterable[tuple[str, ModelInfo]]", version: str, taken_at: Micros) -> PriceList:
    cards: dict[str, list[Card]] = {}
    names: dict[str, str] = {}
    windows: dict[str, int] = {}
    for provider, model in models:
        key = f"{provider}/{model.id}".lower()
        cards[key] = list(_cards(model, key, version))
        # A rate for prompts beyond the window shows that a request can opt in to a longer one.
        if model.context_window and all(card.above_input_tokens < model.context_window for card in cards[key]):
            windows[key] = model.context_window
        for name in (*_exact_names(model.match), *(_regional_names(model) if provider == "aws" else ())):
            names.setdefault(f"{provider}/{name}".lower(), key)
    for key in cards:
        names.setdefault(key, key)
    for key in cards:
        names.setdefault(key.removesuffix("-latest"), key)
    return PriceList(version, cards, names, taken_at, windows)


def _exact_names(clause: Any) -> Iterator[str]:
    if hasattr(clause, "equals"):
        yield clause.equals
    for inner in getattr(clause, "or_", ()):
        yield from _exact_names(inner)


def _regional_names(model: "ModelInfo") -> Iterator[str]:
    """Bedrock's ids for a group of regions, such as `eu.anthropic.claude-…`, where the list gives them this price."""
    names = (f"{region}.{model.id.removeprefix('regional.')}" for region in ("us", "eu", "apac", "au", "jp", "ca"))
    return filter(model.is_match, () if model.id.startswith("global.") else names)


def _cards(model: "ModelInfo", key: str, version: str) -> Iterator[Card]:
    dated: list[Any] = model.prices[::-1] if isinstance(model.prices, list) else [model]
    for entry in (*dated, *(model.price_variants or ())):
        tier = "+".join(getattr(entry, "when", {}).values()) or None
        constraint = getattr(entry, "constraint", None)
        since = to_day(constraint.start_date) * DAY if constraint and hasattr(constraint, "start_date") else 0
        hours = None
        if constraint and hasattr(constraint, "start_time"):
            hours = (_into_day(constraint.start_time), _into_day(constraint.end_time))
        prices = {name: price for name, price in vars(entry.prices).items() if price is not None}
        if _UNCOUNTABLE & prices.keys():
            prices = {}
        steps = {step.start for price in prices.values() for step in getattr(price, "tiers", ())}
        for above in sorted({0, *steps}, reverse=True):
            rates = {_KINDS[name]: _rate(price, above) for name, price in prices.items() if name in _KINDS}
            yield Card(version, key, rates, since, hours, above, tier)


def _rate(price: Any, above: int) -> Decimal:
    if isinstance(price, Decimal):
        return price
    return Decimal([price.base, *(step.price for step in price.tiers if step.start <= above)][-1])


def _into_day(moment: time) -> Micros:
    offset = moment.utcoffset()
    return moment.hour * HOUR + moment.minute * MINUTE - (int(offset.total_seconds()) // 60 * MINUTE if offset else 0)
