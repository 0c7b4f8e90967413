"""What providers bill that the published list cannot express. Left alone, it would give these calls a wrong price."""

import re
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from functools import lru_cache

from msgspec.structs import replace

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.cost.models import billed_by_grounded_prompt
from aisoc_cost.cost.usage import TOOL_USES
from aisoc_cost.prices.card import PLAIN_INPUT_UNLESS_RATED, Card

_REASONING_MODEL = re.compile(r"(openai|azure)/(o\d|gpt-[5-9](?!.*-chat))")
_ALWAYS_SEARCHES = re.compile(r"-search-(api|preview)|:online$", re.IGNORECASE)
_DEEPSEEK_WEEKENDS_SINCE = date(2026, 8, 23)
_SATURDAY = 5
_ONE_RATE_FOR_ALL_INPUT = re.compile(r"google/gemini-(2\.5-pro|3(\.\d)?-pro|3\.5-flash)(-preview)?")
_AUDIO = {"input_audio": "input", "cache_audio_read": "cache_read"}
# The Gemini API has sent these models' calls to newer ones since then, at their rates. Vertex has not.
_REROUTED = ("google/gemini-2.5-pro", "google/gemini-2.5-flash")
_REROUTED_SINCE = clock.to_day(date(2026, 12, 1)) * DAY
# These cost half in a batch, although the list has no batch rates for some of them.
_HALF_IN_A_BATCH = ("openai/text-embedding-3", "anthropic/claude-")


def corrected(cards: Sequence[Card], model: str) -> list[Card]:
    """A model's cards from the list. `model` is its name in the call, which tells the host."""
    if model.lower().startswith("vertex_ai"):
        cards = [card for card in cards if card.model not in _REROUTED or card.since < _REROUTED_SINCE]
    if all(card.model.startswith(_HALF_IN_A_BATCH) and card.service_tier != "batch" for card in cards):
        cards = [*cards, *(_halved(card) for card in cards if card.service_tier is None)]
    # A tier changes the price of tokens, and not that of a tool.
    standard = next((card.rates for card in cards if card.service_tier is None), {})
    fees = {kind: usd for kind, usd in standard.items() if kind in TOOL_USES}
    return [_corrected(card, fees if card.service_tier and card.rates else {}) for card in cards]


def _halved(card: Card) -> Card:
    rates = {kind: usd / 2 for kind, usd in card.rates.items() if kind not in TOOL_USES}
    return replace(card, rates=rates, service_tier="batch")


def _corrected(card: Card, fees: dict[str, Decimal]) -> Card:
    rates = card.rates | {kind: usd for kind, usd in fees.items() if kind not in card.rates}
    for kind in PLAIN_INPUT_UNLESS_RATED:
        if kind in rates and rates[kind] == rates.get("input"):
            del rates[kind]
    if card.model.startswith("openai/") and "cache_write" in rates and "cache_write_12h" not in rates:
        rates["cache_write_12h"] = 2 * rates["cache_write"]
    # On other models the preview tool costs more than the list's rate for a search.
    if "web_searches" in rates and _REASONING_MODEL.match(card.model):
        rates["web_search_previews"] = rates["web_searches"]
    if card.model.startswith("google/") and billed_by_grounded_prompt(card.model) and "web_searches" in rates:
        rates["grounded_prompts"] = rates.pop("web_searches")
    # These models take in only audio, or put out only images or audio, so their plain rate is for that.
    if card.model.startswith("openai/") and card.model.endswith("-transcribe") and "input" in rates:
        rates["input_audio"] = rates["input"]
    if card.model.startswith("openai/gpt-image") and "output" in rates and "output_image" not in rates:
        rates["output_image"] = rates["output"]
    if "-tts" in card.model and "output" in rates and "output_audio" not in rates:
        rates["output_audio"] = rates["output"]
    # The list gives no rate for these, since they cost the same as any other input.
    if card.model.startswith("cerebras/") and "input" in rates and "cache_read" not in rates:
        rates["cache_read"] = rates["input"]
    if _ONE_RATE_FOR_ALL_INPUT.fullmatch(card.model) and "input_audio" not in rates:
        rates |= {kind: rates[plain] for kind, plain in _AUDIO.items() if plain in rates}
    # Its fee depends on how much it searched, and the list has only the highest.
    if card.model.startswith("perplexity/"):
        rates.pop("requests", None)
    return replace(card, rates=rates)


@lru_cache(maxsize=4096)
def fees_of_every_call(model: str) -> tuple[str, ...]:
    """Fees that no reply counts."""
    if _ALWAYS_SEARCHES.search(model):
        return ("web_searches",)
    return ("requests",) if model.lower().startswith("perplexity/sonar") else ()


def is_off_peak_all_day(card: Card, started_at: Micros) -> bool:
    day = clock.to_date(started_at // DAY)
    return card.model.startswith("deepseek/") and day >= _DEEPSEEK_WEEKENDS_SINCE and day.weekday() >= _SATURDAY
