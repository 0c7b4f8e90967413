"""Own prices, for one tenant or for all."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field

from aisoc_cost.admin import prices as own_prices
from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.figures import Figures, figures
from aisoc_cost.cost.usage import Unit
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.prices.own import ModelName, NewPrice
from aisoc_cost.server.api.access import WideAdmin, key_with
from aisoc_cost.server.dependencies import Id

router = APIRouter(prefix="/prices", tags=["prices"])

AllTenants = Annotated[bool, Query(description="For the operator: the prices for all tenants, in place of one's own.")]


class OwnPrice(BaseModel):
    model: str
    since: date | None
    service_tier: str | None
    standing: own_prices.PriceStatus = Field(description="Whether it applies to a call made now.")
    rates: dict[str, str] = Field(description="Dollars per million tokens or characters, per hour, or per thousand.")
    units: dict[str, Unit] = Field(description="What each kind is counted in.")
    percent_off: str | None = Field(description="Null unless it is a discount on a provider's list.")
    all_tenants: bool


class Repriced(BaseModel):
    """The calls whose cost changed, or in a dry run would."""

    dry_run: bool
    changed_call_count: int
    before: Figures
    after: Figures
    warning: str | None = Field(description="Set if no call so far has used the model that was named.")

    @classmethod
    def of(cls, outcome: own_prices.Repricing) -> "Repriced":
        change = outcome.change
        before, after = (Figures(**figures(totals)) for totals in (change.before, change.after))
        return cls(
            dry_run=outcome.dry_run,
            changed_call_count=change.after.calls,
            before=before,
            after=after,
            warning=outcome.warning,
        )


@router.get("")
def list_prices(
    who: Annotated[Principal, Depends(key_with(Scope.READ, Scope.ADMIN))], all_tenants: AllTenants = False
) -> list[OwnPrice]:
    """A tenant's list includes the prices for all tenants."""
    cards = own_prices.own(own_prices.owner(who, all_tenants))
    return [
        OwnPrice(
            model=card.model,
            since=clock.to_date(card.since // DAY) if card.since else None,
            service_tier=card.service_tier,
            standing=own_prices.standing(card, cards),
            rates={kind: f"{usd:f}" for kind, usd in card.rates.items()},
            units={kind: card.unit(kind) for kind in card.rates},
            percent_off=None if card.percent_off is None else f"{card.percent_off:f}",
            all_tenants=card.all_tenants,
        )
        for card in cards
    ]


@router.put("")
def set_price(who: WideAdmin, price: NewPrice, all_tenants: AllTenants = False, dry_run: bool = False) -> Repriced:
    """Answers once the calls that the price covers have been estimated again."""
    return Repriced.of(own_prices.set_price(own_prices.owner(who, all_tenants), price, dry_run=dry_run))


@router.delete("")
def remove_price(
    who: WideAdmin,
    model: ModelName,
    since: date | None = None,
    service_tier: Id | None = None,
    all_tenants: AllTenants = False,
    dry_run: bool = False,
) -> Repriced:
    """Without `since` or `service_tier`, all of the model's prices go."""
    day = clock.to_day(since) if since else None
    outcome = own_prices.remove_price(own_prices.owner(who, all_tenants), model, day, service_tier, dry_run=dry_run)
    return Repriced.of(outcome)
