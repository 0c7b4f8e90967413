"""The dashboard's data, under the keys that AiSOC's clients read."""

from datetime import date, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.figures import Display, Figures, average_usd, figures
from aisoc_cost.cost.fixes import fix
from aisoc_cost.cost.money import to_wire
from aisoc_cost.cost.states import Reason
from aisoc_cost.ledger.read import dashboard
from aisoc_cost.ledger.read.dashboard import Group, Window
from aisoc_cost.ledger.read.query import DEFAULT_LIMIT
from aisoc_cost.reports import breakdown
from aisoc_cost.reports.breakdown import MAX_LIMIT, CostBreakdown
from aisoc_cost.server.api.access import CurrentApp, Reader, WideReader, WindowDays
from aisoc_cost.server.parameters import FilterParameters, GroupByParameter, PeriodParameters

router = APIRouter(tags=["costs"])


class Period(BaseModel):
    start: datetime
    end: datetime = Field(description="Excluded.")
    window_days: int
    label: str

    @classmethod
    def of(cls, window: Window) -> "Period":
        start, end = clock.to_datetime(window.start), clock.to_datetime(window.end)
        return cls(start=start, end=end, window_days=window.days, label=window.label)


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
    imputed_public_cost_usd: float
    imputed_is_estimable: bool
    unpriced_tokens: int
    avg_latency_ms: float | None


class CaseCost(Figures):
    case_id: str
    runs: int
    total_tokens: int


class ActionCount(BaseModel):
    action: str = Field(description="A step.")
    count: int


class ByokSavings(BaseModel):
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
    display: Display


class CoverageGap(BaseModel):
    reason: Reason
    model: str
    resolved_model: str | None
    call_count: int
    explanation: str
    fix: str
    fix_lines: list[str]


class CostDashboard(BaseModel):
    tenant_id: str
    period: Period
    headline: Headline
    daily_costs: list[DailyCost]
    by_model: list[ModelBreakdown]
    top_cases: list[CaseCost]
    action_counts: list[ActionCount]
    byok_savings: ByokSavings
    coverage: list[CoverageGap]

    @classmethod
    def of(cls, board: dashboard.Dashboard) -> "CostDashboard":
        overall = board.overall
        return cls(
            tenant_id=board.tenant.uuid,
            period=Period.of(board.window),
            headline=Headline(
                **figures(overall.totals),
                total_tokens=overall.totals.tokens,
                total_calls=overall.totals.calls,
                total_runs=overall.runs,
                avg_cost_per_run_usd=average_usd(overall.per_run),
                measured_run_count=overall.per_run.runs,
            ),
            daily_costs=[
                DailyCost(**figures(sums), day=clock.to_date(day), total_tokens=sums.tokens, call_count=sums.calls)
                for day, sums in board.days
            ],
            by_model=[_model(group) for group in board.models],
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
                savings_usd=to_wire(overall.imputed.savings_nano),
                display=Display.of(wording.imputed(overall.imputed.savings_nano, overall.imputed.count)),
            ),
            coverage=[_gap(gap, board.tenant.name) for gap in board.gaps],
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
        avg_latency_ms=None if latency is None else round(latency, 2),
    )


def _imputed(imputed: dashboard.Imputed) -> dict[str, Any]:
    return {
        "imputed_public_cost_usd": to_wire(imputed.list_nano),
        "imputed_is_estimable": imputed.count > 0,
        "unpriced_tokens": imputed.unpriced_tokens,
    }


def _gap(gap: dashboard.Slice, tenant: str) -> CoverageGap:
    reason = gap.reason
    cure = fix(reason, gap.model, gap.resolved_model, tenant)
    return CoverageGap(
        reason=reason,
        model=gap.model,
        resolved_model=gap.resolved_model,
        call_count=gap.totals.calls,
        explanation=wording.WHY[reason],
        fix=cure.advice,
        fix_lines=[line for _, line in cure.options],
    )


@router.get("/costs/dashboard")
def get_dashboard(key: Reader, app: CurrentApp, window_days: WindowDays = 30) -> CostDashboard:
    return CostDashboard.of(app.dashboard(key.tenant_id, Window.last(window_days)))


@router.get("/costs/breakdown")
def get_breakdown(
    key: WideReader,
    app: CurrentApp,
    asked: PeriodParameters,
    filters: FilterParameters,
    group_by: GroupByParameter,
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = DEFAULT_LIMIT,
) -> CostBreakdown:
    """Who spent what: the calls of a period, filtered and grouped by any of their labels."""
    with app.database.read() as db:
        period, query = breakdown.select(db, key.covers, asked, filters)
        return CostBreakdown.of(period, breakdown.read(db, query, group_by, limit))
