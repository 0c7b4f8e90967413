"""A price that the operator sets, checked before it can give anyone an estimate."""

from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from aisoc_cost.cost import clock
from aisoc_cost.cost.amounts import Dollars
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.cost.models import concrete, runs_on_own_hardware
from aisoc_cost.cost.states import OPERATOR
from aisoc_cost.cost.usage import KINDS, Unit
from aisoc_cost.dialects.usage import service_tier
from aisoc_cost.errors import UserError
from aisoc_cost.prices.book import price_keys, provider_key
from aisoc_cost.prices.card import Card

# Every real rate lies between these, and a rate per token, or one multiplied by a million, outside them.
LOWEST_RATE, HIGHEST_RATE = Decimal("0.001"), Decimal(10_000)


def price_name(model: str) -> str:
    name = concrete(model.strip())
    if name is None or not price_keys(name):
        raise UserError(f"{model!r} is an alias, not a model. Price what it resolves to, as provider/model.")
    if not name.isprintable() or name.endswith("/"):
        raise UserError("That is not a model's name. Write it as provider/model.")
    return price_keys(name)[0]


ModelName = Annotated[
    str, Field(min_length=1, max_length=2 * MAX_ID_LENGTH, pattern=r"^[^\x00]*$", examples=["openai/acme-1"])
]


Kind = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,63}$", examples=["web_searches"])]
_NOT_RATES = {"model", "since", "service_tier", "other", "units", "percent_off"}


def _without_sign(percent: object) -> object:
    return percent.strip(" %") if isinstance(percent, str) else percent


class NewPrice(BaseModel):
    """Dollars per million tokens or characters, per hour of audio, or per thousand uses or images.

    A rate left out stays, and a null one goes.
    """

    model_config = ConfigDict(extra="forbid")

    model: ModelName
    input: Dollars | None = None
    output: Dollars | None = None
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None
    input_audio: Dollars | None = None
    output_audio: Dollars | None = None
    other: dict[Kind, Dollars | None] = Field({}, max_length=50, description="Any other kind, such as a tool's fee.")
    units: dict[Kind, Unit] = Field({}, max_length=50, description="For each kind in `other` that is not a known one.")
    since: date | None = Field(None, description="The first UTC day that it covers. Null for all of the past.")
    service_tier: str | None = Field(None, max_length=MAX_ID_LENGTH, description="Null for the standard tier.")
    percent_off: Annotated[Decimal, Field(ge=0, lt=100, decimal_places=4), BeforeValidator(_without_sign)] | None = (
        Field(None, description="In place of rates: a discount on a provider's whole list. The model is `provider/*`.")
    )

    def card(self, existing: Iterable[Card] = (), *, all_tenants: bool = False) -> Card:
        """With the rates that it leaves out taken from the one of `existing` that it replaces."""
        is_discount = self.percent_off is not None
        name = price_name(f"{self.model.strip()}/*" if is_discount and "/" not in self.model else self.model)
        if runs_on_own_hardware(name):
            raise UserError(f"{name} is self-hosted. Through the gateway it is measured as free, and never estimated.")
        given = self.other | self.model_dump(exclude=_NOT_RATES, exclude_unset=True)
        since, tier = max(0, clock.to_day(self.since)) * DAY if self.since else 0, service_tier(self.service_tier)
        card = Card(OPERATOR, name, {}, since, service_tier=tier, percent_off=self.percent_off, all_tenants=all_tenants)
        if is_discount != (name == provider_key(name)) or (is_discount and (given or tier)):
            raise UserError("Rates are for one model. A percentage off is for a whole provider, with no rates or tier.")
        if is_discount:
            return card
        old = next((one for one in existing if one.slot == card.slot), card)
        rates, units = old.rates | given, old.units | self.units
        card.rates = {kind: round(usd, 9).normalize() + 0 for kind, usd in rates.items() if usd is not None}
        for kind, usd in given.items():
            if usd is not None:
                _check_rate(kind, usd, units.get(kind))
        card.units = {kind: units[kind] for kind in card.rates if kind not in KINDS}
        if not given or not card.rates:
            raise UserError("Give at least one rate, such as those for input and output.")
        return card


def _check_rate(kind: str, usd: Decimal, named: Unit | None) -> None:
    unit = KINDS.get(kind) or named
    if unit is None:
        raise UserError(f"{kind} is not a kind of usage that we know, so name its unit: one of {', '.join(Unit)}.")
    if named not in (None, unit):
        raise UserError(f"{kind} is counted in {unit}, and its rate is {unit.rate}.")
    if usd and unit is Unit.TOKENS and not LOWEST_RATE <= usd <= HIGHEST_RATE:
        raise UserError(f"The {kind} rate looks a million times off. The unit is dollars per million tokens.")
