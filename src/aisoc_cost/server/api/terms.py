"""A tenant's terms, for the operator."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from aisoc_cost.admin import terms
from aisoc_cost.cost.terms import USD, Terms
from aisoc_cost.server.api.access import Operator
from aisoc_cost.server.dependencies import PathId

router = APIRouter(prefix="/tenants/{name}/terms", tags=["administration"])


class TenantTerms(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    markup_percent: Annotated[str, Field(description="Decimal text. A negative one is a discount.", examples=["15"])]
    currency: str = USD
    charge_estimates: bool = False

    @classmethod
    def of(cls, found: Terms) -> "TenantTerms":
        markup = f"{found.markup_percent:f}"
        return cls(markup_percent=markup, currency=found.currency, charge_estimates=found.charge_estimates)


@router.get("")
def get_terms(who: Operator, name: PathId) -> TenantTerms | None:
    found = terms.get(who.enter(name))
    return TenantTerms.of(found) if found else None


@router.put("")
def set_terms(who: Operator, name: PathId, new: TenantTerms) -> TenantTerms:
    """They apply to every month that is still open."""
    return TenantTerms.of(terms.change(who.enter(name), new.markup_percent, new.currency, new.charge_estimates))


@router.delete("", status_code=204)
def remove_terms(who: Operator, name: PathId) -> None:
    terms.remove(who.enter(name))
