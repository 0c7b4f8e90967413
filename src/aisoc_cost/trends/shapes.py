"""The forecast as JSON."""

from datetime import date

from pydantic import BaseModel, Field

from aisoc_cost.cost.figures import Display, Figures, figures, optional_usd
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
    reached_on: date | None = Field(description="Null if it would not be reached this month.")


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
        return cls(
            period=PeriodShape.of(found.month),
            display=Display.of(found.display),
            explanation=found.explanation,
            so_far=Figures(**figures(found.so_far)),
            basis_period=PeriodShape.of(found.basis) if found.basis else None,
            basis=Figures(**figures(found.seen)),
            measured=MonthEnd.of(found.measured),
            estimated=MonthEnd.of(found.estimated),
            caps=[
                CapForecast(
                    covers=cap.standing.allowance.budget.covers, title=cap.standing.allowance.title, reached_on=cap.day
                )
                for cap in found.caps
            ],
        )
