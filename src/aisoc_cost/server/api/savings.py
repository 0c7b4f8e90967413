"""Where to save, and what the same calls would have cost elsewhere."""

from fastapi import APIRouter

from aisoc_cost.savings import report, what_if
from aisoc_cost.savings.shapes import CostSavings, WhatIf
from aisoc_cost.server.api.access import Member
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import FilterParameters, PeriodParameters

router = APIRouter(tags=["costs"])


@router.get("/costs/savings")
def get_savings(who: Member, app: CurrentApp, asked: PeriodParameters, filters: FilterParameters) -> CostSavings:
    """Waste in the period's calls: whose it is, what it cost, and the change that would end it."""
    return report.of(who, asked, filters, app.filer.books, app.settings)


@router.get("/costs/what-if")
def get_what_if(
    who: Member,
    app: CurrentApp,
    asked: PeriodParameters,
    filters: FilterParameters,
    as_model: str | None = None,
    as_tier: str | None = None,
) -> WhatIf:
    """The same tokens at the rates of another model, another tier, or both."""
    return what_if.of(who, asked, filters, app.filer.books, as_model, as_tier)
