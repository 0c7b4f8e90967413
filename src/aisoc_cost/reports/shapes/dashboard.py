"""The dashboard's data, under the keys that AiSOC's clients read."""

from datetime import date
from typing import Any

from pydantic import Field

from aisoc_cost.cost import wording
from aisoc_cost.cost.figures import Display, Figures, Shape, WirePeriod, WireTotals, figures, optional_usd
from aisoc_cost.cost.money import to_wire
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.states import Reason
from aisoc_cost.cost.totals import Totals
from aisoc_cost.reports import dashboard
from aisoc_cost.reports.dashboard import Group


class Headline(Figures):
    total_tokens: int
    total_calls: int
    total_runs: int
    avg_cost_per_run_usd: float | None = Field(description="Over the runs that have a measured call; null if none has.")
    measured_run_count: int


class DailyCost(Figures):
    day: date
    total_tokens: int
    call_count: int


class ResolvedCost(Figures):
    resolved_model: str | None


class ModelUse(Figures):
    model: str
    runs: int
    calls: int
    total_prompt_tokens: int
    total_completion_tokens: int


class ModelBreakdown(ModelUse):
    resolved_model: str | None = Field(description="The one that answered most often.")
    resolved_models: list[ResolvedCost]
    other_resolved_models: WireTotals = Field(description="The sum of any beyond the 20 most expensive.")
    imputed_public_cost_usd: float
    imputed_is_estimable: bool
    unpriced_tokens: int
    avg_latency_ms: float | None


class CaseCost(Figures):
    case_id: str
    runs: int
    total_tokens: int


class ActionCount(Shape):
    action: str = Field(description="A step.")
    count: int


class ByokSavings(Shape):
    is_byok_active: bool = Field(description="Some calls in the window ran on a self-hosted model.")
    provider: str
    reference_model: str | None
    recorded_cost_usd: float
    recorded_is_measured: bool
    imputed_public_cost_usd: float
    imputed_is_estimable: bool
    imputed_call_count: int
    savings_usd: float = Field(description="Negative if those calls cost more than list price.")
    unpriced_tokens: int
    subscription_cost_usd: float = Field(description="What the calls that plans cover would have cost at list price.")
    subscription_call_count: int = Field(description="Those of them that have a list price.")
    display: Display


class CoverageGap(Shape):
    reason: Reason
    model: str
    resolved_model: str | None
    call_count: int
    explanation: str
    fix: str
    fix_lines: list[str]


class PriceDifference(Figures):
    """A model's measured calls that have a list price, where they cost over 2% more or less than it."""

    resolved_model: str
    imputed_public_cost_usd: float
    imputed_call_count: int


class CostDashboard(Shape):
    tenant_id: str
    period: WirePeriod
    headline: Headline
    daily_costs: list[DailyCost]
    by_model: list[ModelBreakdown]
    other_models: WireTotals = Field(description="The sum of the models beyond `limit`.")
    model_count: int
    top_cases: list[CaseCost]
    action_counts: list[ActionCount]
    byok_savings: ByokSavings
    coverage: list[CoverageGap]
    coverage_count: int = Field(description="With the gaps beyond `limit`.")
    price_differences: list[PriceDifference]

    @classmethod
    def of(cls, board: dashboard.Dashboard) -> "CostDashboard":
        overall = board.overall
        return cls(
            tenant_id=board.tenant.uuid,
            period=board.period,
            headline=Headline(
                **figures(overall.totals),
                total_tokens=overall.totals.tokens,
                total_calls=overall.totals.calls,
                total_runs=overall.runs,
                avg_cost_per_run_usd=optional_usd(overall.per_run.nano),
                measured_run_count=overall.per_run.runs,
            ),
            daily_costs=[
                DailyCost(**figures(sums), day=day, total_tokens=sums.tokens, call_count=sums.calls)
                for day, sums in board.days
            ],
            by_model=[_model(group) for group in board.models],
            other_models=board.other_models,
            model_count=board.model_count,
            top_cases=[
                CaseCost(**figures(case.totals), case_id=case.case_id, runs=case.runs, total_tokens=case.totals.tokens)
                for case in board.cases
            ],
            action_counts=[ActionCount(action=step, count=count) for step, count in board.steps],
            byok_savings=ByokSavings(
                **_imputed(overall.imputed),
                is_byok_active=board.self_hosted_count > 0,
                provider=board.provider,
                reference_model=board.reference_model,
                recorded_cost_usd=to_wire(overall.totals.measured_nano),
                recorded_is_measured=overall.totals.measured_count > 0,
                imputed_call_count=overall.imputed.count,
                subscription_cost_usd=to_wire(board.subscriptions.list_nano),
                subscription_call_count=board.subscriptions.count,
                savings_usd=to_wire(overall.imputed.savings_nano),
                display=wording.imputed(overall.imputed.savings_nano, overall.imputed.count),
            ),
            coverage=[_gap(gap) for gap in board.gaps],
            coverage_count=board.gap_count,
            price_differences=[_difference(one) for one in board.price_differences],
        )


def model_use(group: Group) -> dict[str, Any]:
    """The fields of `ModelUse`."""
    sums = group.totals
    tokens = {"total_prompt_tokens": sums.input_tokens, "total_completion_tokens": sums.output_tokens}
    return figures(sums) | tokens | {"model": group.name, "runs": group.runs, "calls": sums.calls}


def _model(group: Group) -> ModelBreakdown:
    latency = group.totals.mean_latency_ms
    return ModelBreakdown(
        **model_use(group),
        **_imputed(group.imputed),
        resolved_model=group.resolved_model,
        resolved_models=[ResolvedCost(**figures(sums), resolved_model=name) for name, sums in group.resolved],
        other_resolved_models=group.other_resolved,
        avg_latency_ms=None if latency is None else round(latency, 2),
    )


def _imputed(imputed: dashboard.Imputed) -> dict[str, Any]:
    return {
        "imputed_public_cost_usd": to_wire(imputed.list_nano),
        "imputed_is_estimable": imputed.count > 0,
        "unpriced_tokens": imputed.unpriced_tokens,
    }


def _difference(found: dashboard.PriceDifference) -> PriceDifference:
    imputed = found.imputed
    return PriceDifference(
        **figures(Totals(measured_nano=imputed.paid_nano, measured_count=imputed.count)),
        resolved_model=found.resolved_model,
        imputed_public_cost_usd=to_wire(imputed.list_nano),
        imputed_call_count=imputed.count,
    )


def _gap(gap: dashboard.Gap) -> CoverageGap:
    return CoverageGap(
        reason=gap.reason,
        model=gap.model,
        resolved_model=gap.resolved_model,
        call_count=gap.totals.calls,
        explanation=wording.WHY[gap.reason],
        fix=gap.fix.advice,
        fix_lines=[line for _, line in gap.fix.options],
    )


class AggregateRow(ModelUse):
    total_latency_ms: int
    avg_cost_per_run: float | None = Field(description="Over the runs that have a measured call; null if none has.")
    measured_run_count: int
    avg_latency_per_call_ms: float

    @classmethod
    def of(cls, group: Group) -> "AggregateRow":
        return cls(
            **model_use(group),
            total_latency_ms=group.totals.latency_ms,
            avg_cost_per_run=optional_usd(group.per_run.nano),
            measured_run_count=group.per_run.runs,
            avg_latency_per_call_ms=group.totals.mean_latency_ms or 0.0,
        )


class Aggregate(Shape):
    window_days: int
    period: WirePeriod
    by_model: list[AggregateRow]
    other_models: WireTotals = Field(description="The sum of the models beyond `limit`.")
    totals: AggregateRow

    @classmethod
    def of(cls, period: Period, models: dashboard.Models) -> "Aggregate":
        return cls(
            window_days=period.days,
            period=period,
            by_model=[AggregateRow.of(group) for group in models.top],
            other_models=models.rest,
            totals=AggregateRow.of(models.overall),
        )
