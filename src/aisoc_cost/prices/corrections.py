"""What providers bill that the published list cannot express. Left alone, it would give these calls a wrong price."""

import re
from datetime import date
from functools import lru_cache

from msgspec.structs import replace

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.prices.card import PLAIN_INPUT_UNLESS_RATED, Card

_REASONING_MODEL = re.compile(r"(openai|azure)/(o\d|gpt-[5-9](?!.*-chat))")
_ALWAYS_SEARCHES = re.compile(r"-search-(api|preview)|:online$", re.IGNORECASE)
_DEEPSEEK_WEEKENDS_SINCE = date(2026, 8, 23)
_SATURDAY = 5


def corrected(card: Card) -> Card:
    rates = dict(card.rates)
    for kind in PLAIN_INPUT_UNLESS_RATED:
        if kind in rates and rates[kind] == rates.get("input"):
            del rates[kind]
    if card.model.startswith("openai/") and "cache_write" in rates and "cache_write_12h" not in rates:
        rates["cache_write_12h"] = 2 * rates["cache_write"]
    # On other models the preview tool costs more than the list's rate for a search.
    if "web_searches" in rates and _REASONING_MODEL.match(card.model):
        rates["web_search_previews"] = rates["web_searches"]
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
