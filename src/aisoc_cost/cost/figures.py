"""The shape in which every sum goes on the wire."""

from typing import Any

from pydantic import BaseModel, Field

from aisoc_cost.cost import wording
from aisoc_cost.cost.money import to_wire
from aisoc_cost.cost.totals import Average, Totals


class Display(BaseModel):
    """The figure in words, ready to show."""

    amount: str = Field(examples=["$0.42", "~$0.42", "—"])
    note: str = Field(examples=["measured over 1,200 calls · 87 calls not priced"])

    @classmethod
    def of(cls, display: wording.Display) -> "Display":
        return cls(amount=display.amount, note=display.note)


class Figures(BaseModel):
    """Read the count before the money: an amount means nothing when its count is 0."""

    total_cost_usd: float = Field(description="Measured money only.")
    measured_call_count: int
    estimated_cost_usd: float
    estimated_call_count: int
    unpriced_call_count: int
    display: Display


class Problem(BaseModel):
    detail: str


def figures(totals: Totals) -> dict[str, Any]:
    """The fields of `Figures`."""
    return {
        "total_cost_usd": to_wire(totals.measured_nano),
        "measured_call_count": totals.measured_count,
        "estimated_cost_usd": to_wire(totals.estimated_nano),
        "estimated_call_count": totals.estimated_count,
        "unpriced_call_count": totals.unpriced_count,
        "display": Display.of(wording.display(totals)),
    }


def optional_usd(nano: int | None) -> float | None:
    return None if nano is None else to_wire(nano)


def average_usd(average: Average) -> float | None:
    return optional_usd(average.nano)
