"""Why spend changed."""

from typing import Any

from pydantic import BaseModel, Field

from aisoc_cost.cost import wording
from aisoc_cost.cost.causes import Cause
from aisoc_cost.cost.figures import Display, Figures, figures
from aisoc_cost.cost.totals import Totals
from aisoc_cost.reports.change import Change
from aisoc_cost.reports.shapes.breakdown import PeriodShape


class Difference(Figures):
    """Each amount and count is the later period's less the earlier one's."""


class CausePart(Difference):
    cause: Cause
    explanation: str


class MoverPart(Difference):
    by: dict[str, str]


class CostChange(BaseModel):
    period: PeriodShape
    against: PeriodShape
    summary: str
    before: Figures
    after: Figures
    change: Difference
    parts: list[CausePart] = Field(description="The largest first. They add up to `change` exactly.")
    movers: list[MoverPart] = Field(description="The users, keys and runs whose spend moved most.")

    @classmethod
    def of(cls, change: Change) -> "CostChange":
        def difference(totals: Totals) -> dict[str, Any]:
            return figures(totals) | {"display": Display.of(wording.difference(totals))}

        return cls(
            period=PeriodShape.of(change.period),
            against=PeriodShape.of(change.against),
            summary=change.summary,
            before=Figures(**figures(change.before)),
            after=Figures(**figures(change.after)),
            change=Difference(**difference(change.difference)),
            parts=[
                CausePart(**difference(part.difference), cause=cause, explanation=part.explanation)
                for cause, part in change.parts.items()
            ],
            movers=[
                MoverPart(**difference(mover.difference), by={dimension: mover.value})
                for dimension, movers in change.movers.items()
                for mover in movers
            ],
        )
