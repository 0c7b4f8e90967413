"""The comparison as JSON, for the API and the command."""

from datetime import date
from typing import Any

from pydantic import Field

from aisoc_cost.bills.causes import causes, summary
from aisoc_cost.bills.reconcile import Reconciliation
from aisoc_cost.bills.verdicts import Compared, DayRow, Row, Verdict
from aisoc_cost.cost import clock
from aisoc_cost.cost.figures import Figures, Shape, WirePeriod, WireTotals, figures, optional_usd


class BilledSum(Figures):
    billed_usd: float | None = Field(description="Null when there is no bill.")
    unexplained_usd: float | None = Field(description="The bill less the measured money. Null when there is no bill.")


class Billed(BilledSum):
    verdict: Verdict
    traced: WireTotals = Field(description="Calls known only from traces. They are in no other figure.")


class BilledModel(Billed):
    model: str | None = Field(description="Without its date. Null for charges that name no model.")


class BilledDay(Billed):
    provider: str
    day: date
    causes: list[str] = Field(description="What could account for the difference.")
    models: list[BilledModel] = Field(description="Empty unless the bill names models.")
    unknown_provider_call_count: int = Field(description="That day's calls that are in no provider's row.")


class BillGap(Shape):
    provider: str
    day: date
    summary: str


class CostReconciliation(Shape):
    period: WirePeriod
    summary: str
    total: BilledSum = Field(description="Over the providers and days that have a bill.")
    gaps: list[BillGap] = Field(description="The days on which bill and ledger differ, the largest difference first.")
    days: list[BilledDay] = Field(description="Each provider and day with a bill or a hosted call, newest first.")

    @classmethod
    def of(cls, found: Reconciliation) -> "CostReconciliation":
        gaps = [BillGap(provider=row.provider, day=clock.to_date(row.day), summary=summary(row)) for row in found.gaps]
        days = [_day(row) for row in found.days]
        total = BilledSum(**_sum(found.total))
        return cls(period=found.period, summary=found.summary, total=total, gaps=gaps, days=days)


def _sum(of: Compared) -> dict[str, Any]:
    return figures(of.totals) | {"billed_usd": optional_usd(of.billed), "unexplained_usd": optional_usd(of.unexplained)}


def _billed(row: Row) -> dict[str, Any]:
    return _sum(row) | {"verdict": row.verdict, "traced": row.traced}


def _day(row: DayRow) -> BilledDay:
    return BilledDay(
        **_billed(row),
        provider=row.provider,
        day=clock.to_date(row.day),
        causes=causes(row),
        models=[BilledModel(**_billed(part), model=part.model) for part in row.models],
        unknown_provider_call_count=row.unattributed.calls,
    )
