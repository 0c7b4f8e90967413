"""A statement as JSON, for the API and the command."""

from datetime import datetime
from typing import Any

from pydantic import Field

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.figures import Display, PeriodShape, Shape, Sum, WireSum, sum_fields
from aisoc_cost.cost.totals import Totals
from aisoc_cost.reports.breakdown import GroupSum
from aisoc_cost.reports.statements.months import Line, Statement


class Adjustment(GroupSum):
    """Each amount and count is a difference, and may be negative."""

    month: str = Field(description="The closed month in which the calls were made.")


class MonthStatement(Shape):
    tenant: str
    month: str
    period: PeriodShape
    closed_at: datetime | None = Field(description="Null while the month is open.")
    total: Sum = Field(description="`subtotal` and `adjustments_total` together.")
    subtotal: WireSum = Field(description="The month's own calls.")
    lines: list[GroupSum] = Field(description="The most expensive first.")
    rest: WireSum = Field(description="The lines beyond `limit`.")
    adjustments_total: Sum
    adjustments: list[Adjustment] = Field(description="Changes to earlier months since they were closed.")
    adjustments_rest: Sum = Field(description="The adjustments beyond `limit`.")
    traced: Sum = Field(description="Calls known only from traces. They are in no other figure.")

    @classmethod
    def of(cls, found: Statement) -> "MonthStatement":
        own, changes = found.own, found.adjustments
        return cls(
            **heading(found),
            total=Sum(**_net(found.total, found.shown_total)),
            subtotal=own.total,
            lines=[GroupSum(**sum_fields(line.totals), **_labels(found, line)) for line in own.lines],
            rest=own.rest,
            adjustments_total=Sum(**_change(changes.total)),
            adjustments=[
                Adjustment(**_change(line.totals), **_labels(found, line), month=line.month) for line in changes.lines
            ],
            adjustments_rest=Sum(**_change(changes.rest)),
            traced=Sum(**_net(found.traced, found.traced)),
        )


def heading(found: Statement) -> dict[str, Any]:
    """The fields that a statement and its charge share."""
    month = found.month
    edges = {"start": clock.to_datetime(month.since), "end": clock.to_datetime(month.until)}
    return {
        "tenant": found.tenant_name,
        "month": month.month,
        "period": PeriodShape.of(found.period).model_copy(update=edges),
        "closed_at": clock.to_datetime(month.closed_at) if month.closed_at else None,
    }


def _labels(found: Statement, line: Line) -> dict[str, Any]:
    return {"by": {found.dimension: line.value}, "key_name": found.names.get(line.value or "")}


def _net(totals: Totals, shown: Totals) -> dict[str, Any]:
    """Adjustments can leave a sum with money and no call, which only reads right as a difference."""
    pairs = ((shown.measured_nano, shown.measured_count), (shown.estimated_nano, shown.estimated_count))
    if shown.unpriced_count >= 0 and all(calls > 0 or nano == calls == 0 for nano, calls in pairs):
        return sum_fields(totals) | {"display": wording.display(shown)}
    change = wording.difference(shown)
    display = Display(amount=change.amount.lstrip("+"), note=f"with adjustments: {change.note}")
    return _change(totals) | {"display": display}


def _change(totals: Totals) -> dict[str, Any]:
    return sum_fields(totals) | {"display": wording.difference(totals), "cached_input_share": None}
