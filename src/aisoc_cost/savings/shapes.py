"""Savings and what-ifs, as the API, the command and the page get them."""

from datetime import date
from typing import Literal

from pydantic import Field

from aisoc_cost.cost import wording
from aisoc_cost.cost.figures import Display, Figures, Shape, WirePeriod, WireTotals, figures
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.totals import Totals
from aisoc_cost.savings.arithmetic import Kind

Reason = Literal["no_counts", "too_long", "other_kind", "no_rate", "subscription"]


class Estimate(Figures):
    """A sum that nobody was billed, so all of its money is estimated. Its unpriced calls are those it cannot see."""

    @classmethod
    def of(cls, nano: NanoUsd, calls: int, unseen: int = 0) -> "Estimate":
        sums = Totals(estimated_nano=nano, estimated_count=calls, unpriced_count=unseen)
        return cls(**figures(sums) | {"display": wording.imputed(nano, calls)})


class ArithmeticLine(Shape):
    what: str
    tokens: int | None = Field(description="Null if the line is not a number of tokens times a rate.")
    rate: str | None = Field(description="The mean, for a million tokens.", examples=["$0.75 per million"])
    amount: Estimate = Field(description="Below zero for what the fix would cost.")


class Week(Shape):
    first: date = Field(description="Its Monday, or the period's first day.")
    waste: Estimate = Field(description="Over all of the owner's priced calls to the model in that week.")
    per_call: Display


class Finding(Shape):
    kind: Kind
    cause: str = Field(description="What sets it apart within its kind.", examples=["expired", "priority"])
    certainty: Literal["proven", "likely"]
    by: dict[str, str] = Field(description="The model, and the step, user or key unless it is spread over many.")
    title: str
    whose: str = Field(description="`by` in words.")
    fix: str
    saving: Estimate = Field(description="Over the period, net of what the fix costs.")
    low: Estimate
    high: Estimate
    arithmetic: list[ArithmeticLine] = Field(description="The lines add up to `saving`.")
    weeks: list[Week]
    filters: dict[str, str] = Field(description="Add these to the request's own to list the calls.")
    run_id: str | None = Field(description="For waste within runs, the run of one of its most expensive calls.")

    @property
    def how_sure(self) -> str:
        if self.certainty == "proven":
            return "proven by the counts"
        return f"likely between {self.low.display.amount} and {self.high.display.amount}"


class ListPrice(Shape):
    """How the list price of the period's calls divides."""

    input: Estimate
    cache_write: Estimate
    cache_read: Estimate
    output: Estimate
    tools: Estimate = Field(description="And all else that is not billed by the token.")

    @property
    def is_known(self) -> bool:
        return any(part.estimated_cost_usd > 0 for _, part in self)

    def parts(self) -> list[tuple[str, float, Estimate]]:
        """Each one's name, its share of the whole, and itself."""
        names = ("Uncached input", "Cache writes", "Cache reads", "Output", "Tools and other fees")
        whole = sum(part.estimated_cost_usd for _, part in self)
        return [(name, part.estimated_cost_usd / whole, part) for name, (_, part) in zip(names, self, strict=True)]


class CostSavings(Shape):
    period: WirePeriod
    summary: str
    spend: WireTotals
    saving: Estimate = Field(description="Of all the findings. No call counts in two.")
    findings: list[Finding] = Field(description="The largest first.")
    saved_by_caching: Estimate = Field(description="What cache reads have saved, less what cache writes added.")
    list_price: ListPrice
    blind_spots: list[str] = Field(description="What the findings cannot see.")


class LeftOut(Figures):
    """What these calls really cost."""

    reason: Reason
    explanation: str


class WhatIf(Shape):
    period: WirePeriod
    as_model: str | None
    as_tier: str | None
    summary: str
    actual: WireTotals = Field(description="What the calls in `would_cost` really cost.")
    actual_in_words: Display = Field(description="With both of its amounts, where it has two.")
    would_cost: Estimate = Field(description="The same tokens at the other rates. Its unpriced calls are `left_out`.")
    left_out: list[LeftOut]
    warnings: list[str]
