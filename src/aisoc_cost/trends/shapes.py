"""The forecast as JSON."""

from datetime import date

from pydantic import BaseModel, Field

from aisoc_cost.cost.figures import Display, Figures, figures, optional_usd
from aisoc_cost.cost.states import State
from aisoc_cost.reports.shapes.breakdown import PeriodShape
from aisoc_cost.trends.forecast import Forecast, Outlook


class MonthEnd(BaseModel):
    """An estimate, with its range. The amounts are null if no call of this kind stands behind them."""

    expected_usd: float | None = None
    low_usd: float | None = None
    high_usd: float | None = None

    @classmethod
    def of(cls, outlook: Outlook | None) -> "MonthEnd":
        if outlook is None:
            return cls()
        amounts = {"expected_usd": outlook.expected_nano, "low_usd": outlook.low_nano, "high_usd": outlook.high_nano}
        return cls(**{name: optional_usd(nano) for name, nano in amounts.items()})


class CapForecast(BaseModel):
    covers: str
    title: str
    reached_on: date | None = Field(
        default=None, description="Of the hard cap. Null if it would not be reached this month."
    )
    soft_reached_on: date | None = Field(default=None, description="The same for the soft cap.")


class CostForecast(BaseModel):
    period: PeriodShape
    display: Display
    explanation: str = Field(description="What it goes by and what it cannot see, or why there is none.")
    so_far: Figures
    basis_period: PeriodShape | None
    basis: Figures
    measured: MonthEnd
    estimated: MonthEnd
    caps: list[CapForecast]

    @classmethod
    def of(cls, found: Forecast) -> "CostForecast":
        caps: dict[object, CapForecast] = {}
        for cap in found.caps:
            allowance = cap.standing.allowance
            both = caps.setdefault(allowance.id, CapForecast(covers=allowance.budget.covers, title=allowance.title))
            setattr(both, "reached_on" if cap.kind == "hard" else "soft_reached_on", cap.day)
        return cls(
            period=PeriodShape.of(found.month),
            display=Display.of(found.display),
            explanation=found.explanation,
            so_far=Figures(**figures(found.so_far)),
            basis_period=PeriodShape.of(found.basis) if found.basis else None,
            basis=Figures(**figures(found.seen)),
            measured=MonthEnd.of(found.outlooks.get(State.MEASURED)),
            estimated=MonthEnd.of(found.outlooks.get(State.ESTIMATED)),
            caps=list(caps.values()),
        )
