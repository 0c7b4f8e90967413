"""What the same tokens would have cost on another model or tier. It is arithmetic, and never advice."""

import re
from collections import defaultdict

from msgspec.structs import replace

from aisoc_cost.cost import states, wording
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.figures import Display, figures
from aisoc_cost.cost.labels import is_text
from aisoc_cost.cost.models import concrete, split
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.cost.totals import Totals
from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects.usage import service_tier
from aisoc_cost.errors import UserError
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import totals
from aisoc_cost.ledger.read.waste import lots
from aisoc_cost.ledger.read.waste.lots import Lot
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.prices.card import Card
from aisoc_cost.reports.breakdown import select
from aisoc_cost.savings import rates
from aisoc_cost.savings.shapes import Estimate, LeftOut, Reason, WhatIf

TIERS = ("standard", "batch", "flex", "priority", "fast")
_REASONS: dict[Reason, str] = {
    "no_counts": "They have no token counts of their own, for one model.",
    "too_long": "Their prompts do not fit in that model's context window.",
    "other_kind": "That model does not do their kind of work, such as making embeddings.",
    "no_rate": "There is no rate for all that they used, at that model and tier on their date.",
    "subscription": "A subscription covers them, so they have no cost to compare with.",
}
_PAID_BY_THE_CALL = [basis for basis in (*states.Rule, *states.Reason) if basis != states.Reason.SUBSCRIPTION]
_NEWER_CLAUDE = re.compile(r"claude-(opus-4[-.][7-9]\b|(opus|sonnet|haiku)-[5-9]|fable|mythos)")
_OLDER_OPENAI = re.compile(r"gpt-(3|4$|4-)|text-embedding")
_TASKS = {
    "embeddings": "embed",
    "ranking": "rerank",
    "moderation": "moderation",
    "transcription": "whisper|transcribe",
    "speech": "tts",
    "images": "image|dall-e",
}
_LIMITS = "This prices the same tokens. It knows nothing of the quality of the answers, or of how long they would take."


def of(
    who: Principal, asked: PeriodRequest, filters: Filters, books: PriceBooks, as_model: str | None, as_tier: str | None
) -> WhatIf:
    """Each call keeps its own model or tier, where no other is given."""
    if not (as_model or as_tier):
        raise UserError("Name the model or the tier to price the calls at.")
    with who.read_own() as db:
        book = books.of(db, tenants.get(db, who.tenant_id))
        model = _known_model(book, as_model) if as_model else None
        period, query = select(db, who, asked, filters)
        left_out: dict[Reason, Totals] = defaultdict(Totals)
        if (covered := totals(db, query.where("basis", [states.Reason.SUBSCRIPTION]))).calls:
            left_out["subscription"], query = covered, query.where("basis", _PAID_BY_THE_CALL)
        with Scan(db, query) as calls:
            used = lots.models(calls)
            cuts = rates.cuts(book, [model] if model else used, period)
            tier = _known_tier(book, as_tier, [model] if model else used) if as_tier else None
            window = book.context_window(model)
            found = lots.read(calls, replace(cuts, sizes={*cuts.sizes, window}) if window else cuts)
    compared: list[Lot] = []
    would_nano = 0
    for lot in found:
        priced = _price(book, lot, model, tier if as_tier else lot.service_tier)
        if isinstance(priced, int):
            compared.append(lot)
            would_nano += priced
        else:
            left_out[priced] += lot.totals
    actual = Totals.sum(lot.totals for lot in compared)
    would_cost = Estimate.of(would_nano, actual.calls, sum(sums.calls for sums in left_out.values()))
    where = " ".join(filter(None, (model and f"on {split(model)[1]}", as_tier and f"at the {as_tier.lower()} tier")))
    return WhatIf(
        period=period,
        as_model=model,
        as_tier=as_tier,
        summary=_summary(would_cost, actual, where),
        actual=actual,
        actual_in_words=Display(amount=wording.spent(actual), note=wording.counts(actual)),
        would_cost=would_cost,
        left_out=[LeftOut(**figures(sums), reason=why, explanation=_REASONS[why]) for why, sums in left_out.items()],
        warnings=[_LIMITS, *(_warnings(compared, model) if model else ())],
    )


def _summary(would_cost: Estimate, actual: Totals, where: str) -> str:
    if not actual.calls:
        return f"None of these calls can be priced {where}."
    found = f"The same tokens would have cost {would_cost.display.amount} {where}, against {wording.spent(actual)}."
    if 0 < actual.unpriced_count < actual.calls:
        return f"{found} The real cost of {wording.counted(actual.unpriced_count)} is not known."
    return found


def _known_model(book: PriceBook, name: str) -> str:
    model = concrete(name.strip()) if is_text(name) else None
    if model is None or not any(card.rates for card in book.cards(sample_call(model))):
        raise UserError(f"No price is known for {name[:60]!r}. Write it as provider/model, such as openai/gpt-4.1.")
    return model


def _known_tier(book: PriceBook, name: str, models: list[str]) -> str | None:
    """None is the standard tier."""
    cards = (card for model in models for card in book.cards(sample_call(model)))
    tiers = {*TIERS, *(card.service_tier for card in cards if card.service_tier and card.rates)}
    if (tier := service_tier(name)) and tier not in tiers:
        raise UserError(f"{name[:60]!r} is not a tier. Use one of {', '.join(sorted(tiers))}.")
    return tier


def _price(book: PriceBook, lot: Lot, model: str | None, tier: str | None) -> NanoUsd | Reason:
    if not lot.is_counted:
        return "no_counts"
    if (window := book.context_window(model)) and lot.longest_prompt > window:
        return "too_long"
    if model and _task(model) != _task(lot.model or ""):
        return "other_kind"
    call = rates.typical_call(lot, model or lot.model, tier)
    card = book.card(call)
    charges = card and rates.charges(book, call, _as_billed(lot.usage, card) if model else lot.usage, lot.totals.calls)
    return sum(charges.values()) if charges else "no_rate"


def _task(model: str) -> str:
    """The kind of work that a model does. No list says, but its name does."""
    return next((task for task, names in _TASKS.items() if re.search(names, model, re.IGNORECASE)), "text")


def _as_billed(usage: Usage, card: Card) -> Usage:
    """A model that has no rate for writing to its cache bills that as plain input, and has no choice of life."""
    other = {kind: n for kind, n in usage.other.items() if kind in card.rates or not kind.startswith("cache_write")}
    return replace(usage, cache_write=usage.cache_write if "cache_write" in card.rates else 0, other=other)


def _tokenizer(model: str) -> str:
    name = split(model)[1]
    if "claude" in name:
        return "newer Claude" if _NEWER_CLAUDE.search(name) else "older Claude"
    if re.match(r"gpt-|o\d|chatgpt|text-embedding", name):
        return "older OpenAI" if _OLDER_OPENAI.match(name) else "OpenAI"
    return "Gemini" if name.startswith("gemini") else name


def _warnings(compared: list[Lot], model: str) -> list[str]:
    moved = [lot for lot in compared if lot.model != model]
    others = {lot.model or "an unknown model" for lot in moved}
    differing = sorted({split(other)[1] for other in others if _tokenizer(other) != _tokenizer(model)})
    found = ["Another model would also write, and reason, at another length."] if moved else []
    if differing:
        found.append(
            f"{split(model)[1]} does not share a tokenizer with {wording.first_few(differing, 3)}, so it would count"
            " the same text differently. Even Claude's two tokenizers differ by up to 35%."
        )
    if any(lot.totals.cache_read_tokens for lot in moved):
        found.append("It assumes that as much of the input would be read from a cache.")
    return found
