"""A price that the operator sets, checked before it can give anyone an estimate."""

from collections.abc import Mapping
from datetime import date
from decimal import Decimal

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.cost.models import concrete, runs_on_own_hardware
from aisoc_cost.cost.states import OPERATOR
from aisoc_cost.errors import UserError
from aisoc_cost.prices.book import price_keys
from aisoc_cost.prices.card import Card
from aisoc_cost.replies.usage import service_tier

# Every real rate lies between these, and a rate per token, or one multiplied by a million, outside them.
LOWEST_RATE, HIGHEST_RATE = Decimal("0.001"), Decimal(10_000)


def price_name(model: str) -> str:
    name = concrete(model.strip())
    if name is None or not price_keys(name):
        raise UserError(f"{model!r} is an alias, not a model. Price what it resolves to, as provider/model.")
    if len(name) > 2 * MAX_ID_LENGTH or not name.isprintable() or name.endswith("/"):
        raise UserError("That is not a model's name. Write it as provider/model.")
    return price_keys(name)[0]


def own_card(model: str, rates: Mapping[str, Decimal | None], since: date | None, tier: str | None) -> Card:
    """`rates` are dollars per million tokens, by kind. With no `since`, the price covers all of the past."""
    name = price_name(model)
    if runs_on_own_hardware(name):
        raise UserError(
            f"{name} is self-hosted. Through the gateway it is measured as free, and it is never estimated."
        )
    given = {kind: usd for kind, usd in rates.items() if usd is not None}
    for kind, usd in given.items():
        if usd and not LOWEST_RATE <= usd <= HIGHEST_RATE:
            raise UserError(f"The {kind} rate looks a million times off. The unit is dollars per million tokens.")
    return Card(
        OPERATOR,
        name,
        {kind: round(usd, 9).normalize() + 0 for kind, usd in given.items()},
        since=max(0, clock.to_day(since)) * DAY if since else 0,
        service_tier=service_tier(tier),
    )
