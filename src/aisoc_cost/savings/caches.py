"""What the price lists do not say about the providers' caches: how long they live, and who turns them on."""

from collections.abc import Mapping
from enum import Enum

from msgspec.structs import replace

from aisoc_cost.cost.clock import HOUR, MINUTE
from aisoc_cost.cost.models import split
from aisoc_cost.ledger.read.waste.caching import Cache
from aisoc_cost.prices.book import PriceBook, price_keys, sample_call

# For a model whose minimum no list gives. Too high a guess only hides a finding.
UNLISTED_MINIMUM, OPENAI_MINIMUM = 4_096, 1_024


class Maker(Enum):
    """Whose way of caching and of choosing a tier a model follows."""

    ANTHROPIC = "anthropic"
    BEDROCK = "bedrock"
    OPENAI = "openai"
    GOOGLE = "google"
    OTHER = "other"

    @classmethod
    def of(cls, model: str) -> "Maker":
        vendor, name = split(model)
        if vendor == "aws":
            return cls.BEDROCK
        if "claude" in name:
            return cls.ANTHROPIC
        return {"openai": cls.OPENAI, "azure": cls.OPENAI, "google": cls.GOOGLE}.get(vendor, cls.OTHER)


def cache_of(model: str, book: PriceBook, minimums: Mapping[str, int]) -> Cache | None:
    """None if the model has no cheaper rate for cached tokens, or a cache that we do not know."""
    maker, card = Maker.of(model), book.card(replace(sample_call(model), named_by_reply=True))
    if maker is Maker.OTHER or card is None or "cache_read" not in card.rates:
        return None
    counts_writes = "cache_write" in card.rates
    life = 30 * MINUTE if maker is Maker.OPENAI and counts_writes else 5 * MINUTE
    longest = HOUR if "cache_write_1h" in card.rates else 30 * MINUTE if maker is Maker.OPENAI else life
    unlisted = OPENAI_MINIMUM if maker is Maker.OPENAI else UNLISTED_MINIMUM
    return Cache(
        life=life,
        longest_life=longest,
        shortest_prefix=next((minimums[key] for key in price_keys(model) if key in minimums), unlisted),
        is_automatic=maker in (Maker.OPENAI, Maker.GOOGLE),
        counts_writes=counts_writes,
    )
