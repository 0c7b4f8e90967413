"""The funnel of runs, and the mean time to resolve one."""

from datetime import datetime

from pydantic import BaseModel, Field

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.figures import Display, Figures, average_usd, figures
from aisoc_cost.ledger.read import funnel
from aisoc_cost.reports.funnel import FunnelReport, Recent
from aisoc_cost.reports.shapes.breakdown import PeriodShape


class Stage(Figures):
    runs: int

    @classmethod
    def of(cls, stage: funnel.Stage) -> "Stage":
        return cls(**figures(stage.totals), runs=stage.runs)


class VerdictStage(Stage):
    verdict: str


class Funnel(BaseModel):
    """The runs that started in the period, with all of their calls."""

    period: Recent | None = Field(description="Null if days were named.")
    days: PeriodShape | None
    generated_at: datetime
    started: Stage
    completed: Stage
    deterministic_only: Stage
    by_verdict: list[VerdictStage]
    avg_cost_per_investigation_usd: float | None = Field(description="Over the runs that have a measured call.")
    measured_run_count: int
    cost_per_investigation_display: Display
    mttr_seconds: float | None = Field(description="From a run's start until it was completed or closed.")
    mttr_sample_count: int
    mttr_display: Display

    @classmethod
    def of(cls, report: FunnelReport) -> "Funnel":
        found, started = report.funnel, report.funnel.started
        return cls(
            period=report.recent,
            days=report.period and PeriodShape.of(report.period),
            generated_at=clock.to_datetime(clock.now()),
            started=Stage.of(started),
            completed=Stage.of(found.completed),
            deterministic_only=Stage.of(found.deterministic_only),
            by_verdict=[
                VerdictStage(**figures(stage.totals), runs=stage.runs, verdict=name) for name, stage in found.by_verdict
            ],
            avg_cost_per_investigation_usd=average_usd(started.per_run),
            measured_run_count=started.measured_runs,
            cost_per_investigation_display=Display.of(wording.per_run(started.per_run, started.totals, started.runs)),
            mttr_seconds=started.mean_seconds_to_resolve,
            mttr_sample_count=started.resolved_runs,
            mttr_display=Display.of(wording.time_to_resolve(started.mean_seconds_to_resolve, started.resolved_runs)),
        )
