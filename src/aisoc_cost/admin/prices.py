"""Setting and removing a tenant's own prices, and finding the models that need one."""

from collections import Counter
from difflib import get_close_matches
from typing import Literal

from msgspec import Struct

from aisoc_cost.budgets.changes import check_unlocked
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import DAY, Day
from aisoc_cost.cost.models import split
from aisoc_cost.cost.states import MissingRates, Reason
from aisoc_cost.dialects.usage import service_tier
from aisoc_cost.errors import NotFound, UserError
from aisoc_cost.ledger import audit, prices, rows, tenants
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import DEFAULT_LIMIT, Query, breakdown
from aisoc_cost.ledger.tenants import EVERY_TENANT
from aisoc_cost.ledger.upkeep.repricing import RepricedCalls, called_models, reprice
from aisoc_cost.prices.book import PriceBook, price_keys
from aisoc_cost.prices.card import Card
from aisoc_cost.prices.own import NewPrice, price_name

PriceStatus = Literal["in_force", "upcoming", "replaced"]


class Repricing(Struct, frozen=True):
    change: RepricedCalls
    dry_run: bool
    warning: str | None = None

    @property
    def words(self) -> str:
        return wording.repriced(self.change.before, self.change.after, self.dry_run)


def own(who: Principal) -> list[Card]:
    with who.read() as db:
        return prices.own(db, who.tenant_id)


def book(who: Principal, books: PriceBooks) -> PriceBook:
    """The prices that apply in their tenant. Over every tenant, the published ones."""
    with who.read() as db:
        return PriceBook(books.published(db)) if who.reach is EVERY_TENANT else books.of(db, tenants.get(db, who.reach))


def called(who: Principal) -> list[tuple[str, str]]:
    """Each model that was asked for, with the one that answered."""
    with who.read() as db:
        return called_models(db, who.tenant_id)


def set_price(who: Principal, price: NewPrice, *, dry_run: bool = False) -> Repricing:
    tenant_id, models = who.tenant_id, called(who)
    with who.read() if dry_run else who.write() as db:
        if not dry_run:
            tenants.lock(db, [tenant_id])
        check_unlocked(db, who, tenant_id, "prices")
        card = price.card(existing := prices.own(db, tenant_id))
        _refuse_alias(card.model, models)
        if not dry_run:
            prices.set_own(db, tenant_id, card)
            was = "".join(f" It was {_rates(old)}." for old in existing if old.slot == card.slot)
            audit.record(db, who, tenant_id, "price", f"Set the price of {title(card)} to {_rates(card)}.{was}")
    supposing = [*(one for one in existing if one.slot != card.slot), card] if dry_run else None
    return Repricing(
        reprice(who.database, tenant_id, card.model, supposing=supposing), dry_run, unmatched(card, models)
    )


def remove_price(
    who: Principal, model: str, since: Day | None, tier: str | None, *, dry_run: bool = False
) -> Repricing:
    """Remove the one price with this first day and tier, or given neither, all of the model's."""
    tenant_id, model = who.tenant_id, price_name(model)
    slot = None if since is None and tier is None else (model, max(0, since or 0) * DAY, service_tier(tier))
    with who.read() if dry_run else who.write() as db:
        check_unlocked(db, who, tenant_id, "prices")
        cards = prices.own(db, tenant_id)
        going = [card for card in cards if card.model == model and slot in (None, card.slot)]
        for card in () if dry_run else going:
            prices.remove_own(db, tenant_id, [card])
            audit.record(db, who, tenant_id, "price", f"Removed the price of {title(card)}. It was {_rates(card)}.")
    kept = [card for card in cards if card not in going]
    # Even with no such price, since an earlier removal may have been killed half way.
    change = reprice(who.database, tenant_id, model, supposing=kept if dry_run else None)
    if not going and not change.after.calls:
        raise NotFound(f"There is no such price for {model}. The list of own prices shows them.")
    return Repricing(change, dry_run)


def price_unpriced(who: Principal) -> RepricedCalls:
    """After the published list has changed."""
    return reprice(who.database, who.tenant_id, bases=[Reason.NO_PUBLISHED_PRICE])


def standing(card: Card, cards: list[Card]) -> PriceStatus:
    """A later price overrides an earlier one rate by rate, so that one is in force until all of its rates are."""
    now = clock.now()
    if card.since > now:
        return "upcoming"
    later = [one for one in cards if one.model == card.model and one.covers(now, card.service_tier, 0)]
    overridden = {kind for one in later if one.since > card.since for kind in one.rates}
    return "replaced" if overridden.issuperset(card.rates) else "in_force"


def unpriced(who: Principal) -> list[tuple[MissingRates, int]]:
    """The rates that calls have lacked, by model and tier, with the number of those calls. The most called is first."""
    query = Query(who.tenant_id).where("reason", [Reason.NO_PUBLISHED_PRICE])
    with who.read() as db:
        groups = breakdown(db, query, ("resolved_model", "missing_rates"), None).groups
    found: list[MissingRates] = []
    calls: Counter[tuple[str, str | None]] = Counter()
    for group in groups:
        whole_price = MissingRates(group.by["resolved_model"] or "", ("input", "output"))
        for one in rows.read_missing(group.by["missing_rates"]) or [whole_price]:
            found.append(one)
            calls[one.model, one.service_tier] += group.totals.calls
    counted = [(one, calls[one.model, one.service_tier]) for one in MissingRates.merged(found)]
    return sorted(counted, key=lambda pair: -pair[1])[:DEFAULT_LIMIT]


def unmatched(card: Card, called: list[tuple[str, str]]) -> str | None:
    """A warning for a name that is perhaps misspelt. It is no error, since a price may come before the first call."""
    names = {name for _, resolved in called for name in price_keys(resolved)}
    if card.model in names:
        return None
    guess = "".join(f" Did you mean {name}?" for name in get_close_matches(card.model, names, 1, 0.8))
    return f"No call so far has resolved to {card.model}.{guess}"


def title(card: Card) -> str:
    since = f" from {clock.to_date(card.since // DAY)}" if card.since else ""
    return card.model + since + (f" in the tier {card.service_tier}" if card.service_tier else "")


def _rates(card: Card) -> str:
    return "; ".join(wording.rate(kind, usd, card.unit(kind)) for kind, usd in card.rates.items())


def _refuse_alias(name: str, called: list[tuple[str, str]]) -> None:
    if "/" not in name and not any(name in price_keys(resolved) for _, resolved in called):
        for asked, resolved in called:
            if asked.lower() == name:
                raise UserError(f"{name!r} is an alias, not a model. Price what it resolves to: {resolved!r}.")
            if split(resolved)[1] == name:
                raise UserError(f"{name!r} lacks its provider. In the ledger it is {resolved!r}.")
