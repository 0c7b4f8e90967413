"""Own prices, for one tenant or for all."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from aisoc_cost.admin import prices
from aisoc_cost.admin.prices import OwnPrice, Repriced
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.prices.own import ModelName, NewPrice
from aisoc_cost.server.api.access import WideAdmin, key_with
from aisoc_cost.server.dependencies import Id

router = APIRouter(prefix="/prices", tags=["prices"])

AllTenants = Annotated[bool, Query(description="For the operator: the prices for all tenants, in place of one's own.")]


@router.get("")
def list_prices(
    who: Annotated[Principal, Depends(key_with(Scope.READ, Scope.ADMIN))], all_tenants: AllTenants = False
) -> list[OwnPrice]:
    """A tenant's list includes the prices for all tenants."""
    return prices.listed(prices.owner(who, all_tenants))


@router.put("")
def set_price(who: WideAdmin, price: NewPrice, all_tenants: AllTenants = False, dry_run: bool = False) -> Repriced:
    """Answers once the calls that the price covers have been estimated again."""
    return prices.set_price(prices.owner(who, all_tenants), price, dry_run=dry_run)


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
    return prices.remove_price(prices.owner(who, all_tenants), model, since, service_tier, dry_run=dry_run)
