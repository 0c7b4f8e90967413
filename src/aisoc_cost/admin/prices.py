"""Setting and removing own prices, for one tenant or for all, and finding the models that need one."""

from collections import Counter
from datetime import date
from difflib import get_close_matches
from typing import Literal

from msgspec.structs import replace
from pydantic import Field
from sqlalchemy import Connection

from aisoc_cost.budgets.changes import check_unlocked
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.figures import Shape, WireTotals
from aisoc_cost.cost.models import concrete, split
from aisoc_cost.cost.states import MissingRates, Reason
from aisoc_cost.cost.totals import Totals
from aisoc_cost.cost.usage import Unit
from aisoc_cost.dialects.usage import service_tier
from aisoc_cost.errors import Forbidden, NotFound, UserError
from aisoc_cost.ledger import audit, prices, rows, statements, tenants
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import DEFAULT_LIMIT, Query, breakdown
from aisoc_cost.ledger.tenants import EVERY_TENANT
from aisoc_cost.ledger.upkeep.repricing import RepricedCalls, called_models, reprice
from aisoc_cost.prices.book import PriceBook, price_keys, provider_key, sample_call
from aisoc_cost.prices.card import Card
from aisoc_cost.prices.own import NewPrice, price_name

PriceStatus = Literal["in_force", "upcoming", "replaced"]


class OwnPrice(Shape):
    model: str
    since: date | None
    service_tier: str | None
    standing: PriceStatus = Field(description="Whether it applies to a call made now.")
    rates: dict[str, str] = Field(description="Dollars per million tokens or characters, per hour, or per thousand.")
    units: dict[str, Unit] = Field(description="What each kind is counted in.")
    percent_off: str | None = Field(description="Null unless it is a discount on a provider's list.")
    all_tenants: bool
    card: Card = Field(exclude=True)


class Repriced(Shape):
    """The calls whose cost changed, or in a dry run would."""

    dry_run: bool
    changed_call_count: int
    before: WireTotals
    after: WireTotals
    warning: str | None = Field(description="Set if no call so far has used the model that was named.")

    @property
    def words(self) -> str:
        return wording.repriced(self.before, self.after, self.dry_run)


def owner(who: Principal, all_tenants: bool) -> Principal:
    """As they act on the prices of their tenant, or on those for all tenants, which must be asked for by name."""
    if not all_tenants:
        return who.in_one_tenant()
    who.require(Scope.OPERATOR)
    return replace(who, reach=EVERY_TENANT, tenant_name="")


def listed(who: Principal) -> list[OwnPrice]:
    """Those that apply in their tenant, which include those for all tenants."""
    with who.read() as db:
        cards = prices.own(db, who.owner_id)
    return [
        OwnPrice(
            model=card.model,
            since=clock.to_date(card.since // DAY) if card.since else None,
            service_tier=card.service_tier,
            standing=_standing(card, cards),
            rates={kind: f"{usd:f}" for kind, usd in card.rates.items()},
            units={kind: card.unit(kind) for kind in card.rates},
            percent_off=None if card.percent_off is None else f"{card.percent_off:f}",
            all_tenants=card.all_tenants,
            card=card,
        )
        for card in cards
    ]


def why_read_only(who: Principal) -> str | None:
    """Why an admin cannot change the tenant's prices."""
    with who.read() as db:
        try:
            _check_may_change(db, who)
        except Forbidden as error:
            return str(error)
    return None


def _check_may_change(db: Connection, who: Principal) -> None:
    if not who.is_operator:
        check_unlocked(db, who, who.tenant_id, "prices")
        if statements.terms(db, who.tenant_id):
            raise Forbidden("The operator charges for this tenant's calls, so only the operator can set its prices.")


def book(who: Principal, books: PriceBooks) -> PriceBook:
    """The prices that apply in their tenant. Over every tenant, those that all of them have."""
    with who.read() as db:
        if who.reach is EVERY_TENANT:
            return PriceBook(books.published(db), prices.own(db, who.owner_id))
        return books.of(db, tenants.get(db, who.reach))


def load(who: Principal, books: PriceBooks, model: str | None) -> None:
    """Load the list now, so that the first call need not, and check that the BYOK reference has a price."""
    with who.read() as db:
        published, call = PriceBook(books.published(db)), sample_call(model and concrete(model))
        if not model or published.card(call) or any(books.of(db, one).card(call) for one in tenants.every(db)):
            return
    raise UserError(f"AISOC_BYOK_REFERENCE_MODEL is {model!r}, which has no price. Name one as provider/model.")


def called(who: Principal) -> list[tuple[str, str]]:
    """Each model that was asked for, with the one that answered."""
    with who.read() as db:
        return called_models(db, who.reach)


def set_price(who: Principal, price: NewPrice, *, dry_run: bool = False) -> Repriced:
    """`who` comes from `owner`, here and in `remove_price`."""
    models = called(who)
    with who.read() if dry_run else who.write() as db:
        if not dry_run:
            prices.lock(db, who.owner_id)
        _check_may_change(db, who)
        card = price.card(existing := prices.own(db, who.owner_id), all_tenants=who.reach is EVERY_TENANT)
        _refuse_alias(card.model, models)
        replaced = [old for old in existing if old.slot == card.slot]
        if not dry_run:
            prices.set_own(db, who.owner_id, card)
            was = "".join(f" It was {_rates(old)}." for old in replaced)
            audit.record(db, who, who.owner_id, "price", f"Set the price of {title(card)} to {_rates(card)}.{was}")
    return _reprice(who, card.model, replaced, [card], dry_run, unmatched(card, models))


def remove_price(
    who: Principal, model: str, since: date | None, tier: str | None, *, dry_run: bool = False
) -> Repriced:
    """Remove the one price with this first day and tier, or given neither, all of the model's."""
    model, all_tenants = price_name(model), who.reach is EVERY_TENANT
    start = max(0, clock.to_day(since)) * DAY if since else 0
    slot = None if since is None and tier is None else (model, start, service_tier(tier), all_tenants)
    with who.read() if dry_run else who.write() as db:
        _check_may_change(db, who)
        named = [card for card in prices.own(db, who.owner_id) if card.model == model]
        removed = [card for card in named if card.all_tenants == all_tenants and slot in (None, card.slot)]
        for card in () if dry_run else removed:
            prices.remove_own(db, who.owner_id, [card])
            audit.record(db, who, who.owner_id, "price", f"Removed the price of {title(card)}. It was {_rates(card)}.")
    # Even with no such price, since an earlier removal may have been killed half way.
    change = _reprice(who, model, removed, [], dry_run)
    if not removed and not change.changed_call_count:
        if not all_tenants and any(card.all_tenants for card in named):
            raise NotFound(f"The price of {model} is for all tenants, so the operator must remove it for all.")
        raise NotFound(f"There is no such price for {model}. The list of own prices shows them.")
    return change


def _reprice(
    who: Principal, model: str, removed: list[Card], added: list[Card], dry_run: bool, warning: str | None = None
) -> Repriced:
    """In each tenant that the change reaches. In a dry run, the prices have not been changed."""
    with who.read() as db:
        reached = [tenant.id for tenant in tenants.every(db)] if who.reach is EVERY_TENANT else [who.reach]
        supposed = {one: [*(card for card in prices.own(db, one) if card not in removed), *added] for one in reached}
    changes = [reprice(who.database, one, model, supposing=supposed[one] if dry_run else None) for one in reached]
    before, after = Totals.sum(one.before for one in changes), Totals.sum(one.after for one in changes)
    return Repriced(dry_run=dry_run, changed_call_count=after.calls, before=before, after=after, warning=warning)


def price_unpriced(who: Principal) -> RepricedCalls:
    """After the published list has changed."""
    return reprice(who.database, who.tenant_id, bases=[Reason.NO_PUBLISHED_PRICE])


def _standing(card: Card, cards: list[Card]) -> PriceStatus:
    """A later price overrides an earlier one rate by rate, so that one is in force until all of its rates are."""
    now = clock.now()
    if card.since > now:
        return "upcoming"
    later = [one for one in cards if one.model == card.model and one.covers(now, card.service_tier, 0)]
    later = [one for one in later if one.precedence > card.precedence]
    overridden = {kind for one in later for kind in one.rates}
    return "replaced" if later and overridden.issuperset(card.rates) else "in_force"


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
    names = {name for _, resolved in called for name in (*price_keys(resolved), provider_key(resolved))}
    if card.model in names:
        return None
    guess = "".join(f" Did you mean {name}?" for name in get_close_matches(card.model, names, 1, 0.8))
    return f"No call so far has resolved to {card.model}.{guess}"


def title(card: Card) -> str:
    since = f" from {clock.to_date(card.since // DAY)}" if card.since else ""
    tier = f" in the tier {card.service_tier}" if card.service_tier else ""
    return card.model + since + tier + (" for all tenants" if card.all_tenants else "")


def rates(card: Card) -> list[str]:
    if card.percent_off is not None:
        return [f"{card.percent_off:f}% off the list"]
    return [wording.rate(kind, usd, card.unit(kind)) for kind, usd in card.rates.items()]


def _rates(card: Card) -> str:
    return "; ".join(rates(card))


def _refuse_alias(name: str, called: list[tuple[str, str]]) -> None:
    if "/" not in name and not any(name in price_keys(resolved) for _, resolved in called):
        for asked, resolved in called:
            if asked.lower() == name:
                raise UserError(f"{name!r} is an alias, not a model. Price what it resolves to: {resolved!r}.")
            if split(resolved)[1] == name:
                raise UserError(f"{name!r} lacks its provider. In the ledger it is {resolved!r}.")
