"""A cost is one of three types. They share no field and have no `+`, so a careless sum raises."""

from collections.abc import Iterable
from decimal import Decimal
from enum import StrEnum
from typing import ClassVar

from msgspec import Struct

from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.usage import Unit

OPERATOR = "operator"


class State(StrEnum):
    MEASURED = "measured"
    ESTIMATED = "estimated"
    NOT_MEASURED = "not_measured"


class Rule(StrEnum):
    """Why a call has an amount."""

    CACHE_HIT = "cache_hit"
    DECLARED_SELF_HOSTED = "declared_self_hosted"
    REPORTED = "reported"
    NOT_BILLED = "not_billed"
    CANCELLED_STREAM = "cancelled_stream"
    SELF_HOSTED = "self_hosted"
    LIST_PRICE = "list_price"
    OWN_PRICE = "own_price"


class Reason(StrEnum):
    """Why a call has none."""

    NO_PUBLISHED_PRICE = "no_published_price"
    MODEL_UNKNOWN = "model_unknown"
    NO_USAGE = "no_usage"
    BYPASSED_GATEWAY = "bypassed_gateway"
    FAILED = "failed"
    SUBSCRIPTION = "subscription"
    IN_FLIGHT = "in_flight"
    OUTCOME_UNKNOWN = "outcome_unknown"
    RECORDED_BEFORE_PROVENANCE = "recorded_before_provenance"


class Doubt(StrEnum):
    """Why a reported cost was not believed."""

    GUESSED_COUNTS = "guessed_counts"
    IMPOSSIBLE_COUNTS = "impossible_counts"
    EXTRA_CHARGES = "extra_charges"
    OLD_PRICE = "old_price"


BASES: dict[State, tuple[Rule | Reason, ...]] = {
    State.MEASURED: (Rule.CACHE_HIT, Rule.DECLARED_SELF_HOSTED, Rule.REPORTED, Rule.NOT_BILLED, Rule.SELF_HOSTED),
    State.ESTIMATED: (Rule.CANCELLED_STREAM, Rule.LIST_PRICE, Rule.OWN_PRICE),
    State.NOT_MEASURED: tuple(Reason),
}


class Price(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """The rates behind an estimate. `source` is a price list's version, or OPERATOR."""

    source: str
    model: str
    rates: tuple[tuple[str, Decimal], ...]
    steps: "tuple[Price, ...]" = ()
    """The rates of each of the call's steps, if it has any."""
    units: tuple[tuple[str, Unit], ...] = ()
    """Those of the kinds that we do not know."""


class MissingRates(Struct, frozen=True):
    """What would have to be priced for a call to have an estimate."""

    model: str
    kinds: tuple[str, ...]
    service_tier: str | None = None

    @classmethod
    def merged(cls, found: Iterable["MissingRates"]) -> list["MissingRates"]:
        """One for each model and tier, with every kind that any of them names."""
        kinds: dict[tuple[str, str | None], dict[str, None]] = {}
        for one in found:
            kinds.setdefault((one.model, one.service_tier), {}).update(dict.fromkeys(one.kinds))
        return [cls(model, tuple(names), tier) for (model, tier), names in kinds.items()]


class Measured(Struct, frozen=True, gc=False):
    state: ClassVar[State] = State.MEASURED
    reported: NanoUsd
    rule: Rule


class Estimated(Struct, frozen=True, gc=False):
    state: ClassVar[State] = State.ESTIMATED
    priced: NanoUsd
    price: Price | None
    """None under the rule `cancelled_stream`, which only calls filed under schema 0001 have."""
    doubt: Doubt | None = None


class NotMeasured(Struct, frozen=True, gc=False):
    state: ClassVar[State] = State.NOT_MEASURED
    reason: Reason
    floor: NanoUsd | None = None
    """It cost at least this. Budgets count it, and no sum of costs does."""
    doubt: Doubt | None = None
    missing: tuple[MissingRates, ...] = ()


Cost = Measured | Estimated | NotMeasured


def basis(cost: Cost) -> Rule | Reason:
    """The rule or reason that gave a cost its state."""
    if isinstance(cost, Measured):
        return cost.rule
    if isinstance(cost, NotMeasured):
        return cost.reason
    if cost.price is None:
        return Rule.CANCELLED_STREAM
    return Rule.OWN_PRICE if cost.price.source == OPERATOR else Rule.LIST_PRICE
