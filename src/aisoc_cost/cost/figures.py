"""How sums, periods and instants go on the wire.

A service's result is a `Shape`, which the API and `--json` send as it is, and which pages and commands read too.
Its `Wire...` fields hold our own types, and are converted only when they are sent.
"""

from datetime import date, datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.money import to_wire
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.totals import Totals


def _untitle_references(schema: dict[str, Any]) -> None:
    """Pydantic gives a converted field a title, which some generators of clients take for a new type's name."""
    for field in schema["properties"].values():
        if "$ref" in field.get("anyOf", [field])[0]:
            field.pop("title", None)


class Shape(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, from_attributes=True, json_schema_extra=_untitle_references)


class Display(Shape):
    """The figure in words, ready to show."""

    amount: str = Field(examples=["$0.42", "~$0.42", "—"])
    note: str = Field(examples=["measured over 1,200 calls · 87 calls not priced"])


class Figures(Shape):
    """Read the count before the money: an amount means nothing when its count is 0."""

    total_cost_usd: float = Field(description="Measured money only.")
    measured_call_count: int
    estimated_cost_usd: float
    estimated_call_count: int
    unpriced_call_count: int
    display: Display
    totals: Totals = Field(exclude=True)


def figures(totals: Totals) -> dict[str, Any]:
    """The fields of `Figures`."""
    return {
        "total_cost_usd": to_wire(totals.measured_nano),
        "measured_call_count": totals.measured_count,
        "estimated_cost_usd": to_wire(totals.estimated_nano),
        "estimated_call_count": totals.estimated_count,
        "unpriced_call_count": totals.unpriced_count,
        "display": wording.display(totals),
        "totals": totals,
    }


def difference_figures(change: Totals) -> dict[str, Any]:
    """The same, for one sum less another."""
    return figures(change) | {"display": wording.difference(change)}


class Sum(Figures):
    """Money, with the calls and tokens behind it."""

    call_count: int
    failed_call_count: int = Field(description="Of the unpriced calls, those that failed.")
    input_tokens: int = Field(description="Cached ones included.")
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cached_input_share: float | None = Field(description="From 0 to 1; null if there was no input.")


def sum_fields(totals: Totals) -> dict[str, Any]:
    """The fields of `Sum`."""
    return figures(totals) | {
        "call_count": totals.calls,
        "failed_call_count": totals.failed_count,
        "input_tokens": totals.input_tokens,
        "output_tokens": totals.output_tokens,
        "cache_read_tokens": totals.cache_read_tokens,
        "cache_write_tokens": totals.cache_write_tokens,
        "cached_input_share": totals.cached_share,
    }


class PeriodShape(Shape):
    start: datetime
    end: datetime = Field(description="Excluded.")
    window_days: int
    label: str
    first_day: date
    last_day: date = Field(description="Included.")
    time_zone: str

    @classmethod
    def of(cls, period: Period) -> "PeriodShape":
        return cls(
            start=clock.to_datetime(period.start),
            end=clock.to_datetime(period.end),
            window_days=period.days,
            label=period.label,
            first_day=period.first,
            last_day=period.last,
            time_zone=period.time_zone,
        )


def optional_usd(nano: int | None) -> float | None:
    return None if nano is None else to_wire(nano)


WireTotals = Annotated[Totals, PlainSerializer(lambda totals: Figures(**figures(totals)), Figures)]
WireSum = Annotated[Totals, PlainSerializer(lambda totals: Sum(**sum_fields(totals)), Sum)]
WirePeriod = Annotated[Period, PlainSerializer(PeriodShape.of, PeriodShape)]
WireTime = Annotated[clock.Micros, PlainSerializer(clock.to_datetime, datetime)]
