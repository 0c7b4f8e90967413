"""The words for charges and margins."""

from decimal import Decimal

from aisoc_cost.cost.totals import Totals
from aisoc_cost.cost.wording import DASH, Display, estimated, measured


def charge(amount: Decimal | str, currency: str) -> str:
    """It is no cost, so it has a currency's code, even in dollars, and never the sign of a measured amount."""
    return f"{Decimal(amount):,f} {currency}"


def of_margin(totals: Totals) -> Display:
    on_estimates = estimated(totals).amount
    return Display(measured(totals).amount, "no estimates" if on_estimates == DASH else f"{on_estimates} on estimates")
