"""The funnel of the runs that started in the last hours or days, or in any period."""

from typing import Literal, Self

from pydantic import Field

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import DAY, HOUR, Micros
from aisoc_cost.cost.figures import Display, Figures, Shape, WirePeriod, WireTime, figures, optional_usd
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read import funnel

Recent = Literal["1h", "24h", "7d", "30d"]
LENGTHS: dict[Recent, int] = {"1h": HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}


class Stage(Figures):
    runs: int

    @classmethod
    def of(cls, stage: funnel.Stage, **more: str) -> Self:
        return cls(**figures(stage.totals), runs=stage.runs, **more)


class VerdictStage(Stage):
    verdict: str


class Funnel(Shape):
    """The runs that started in the period, with all of their calls."""

    period: Recent | None = Field(description="Null if days were named.")
    days: WirePeriod | None
    generated_at: WireTime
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


def of(who: Principal, recent: Recent | None, asked: PeriodRequest) -> Funnel:
    days, now = asked.given(who.time_zone()), clock.now()
    if days and recent:
        raise UserError("Give either `period` or the days, and not both.")
    if days:
        found = between(who, days.start, days.end)
    else:
        # A sender's clock may run ahead, and its runs must not go missing.
        found = between(who, now - LENGTHS[recent := recent or "24h"], now + DAY)
    started = found.started
    return Funnel(
        period=recent,
        days=days,
        generated_at=now,
        started=Stage.of(started),
        completed=Stage.of(found.completed),
        deterministic_only=Stage.of(found.deterministic_only),
        by_verdict=[VerdictStage.of(stage, verdict=name) for name, stage in found.by_verdict],
        avg_cost_per_investigation_usd=optional_usd(started.per_run.nano),
        measured_run_count=started.measured_runs,
        cost_per_investigation_display=wording.per_run(started.per_run, started.totals, started.runs),
        mttr_seconds=started.mean_seconds_to_resolve,
        mttr_sample_count=started.resolved_runs,
        mttr_display=wording.time_to_resolve(started.mean_seconds_to_resolve, started.resolved_runs),
    )


def between(
    who: Principal, since: Micros | None, until: Micros | None, status: str | None = None, verdict: str | None = None
) -> funnel.Funnel:
    with who.read() as db:
        return funnel.read(db, who.tenant_id, since, until, status, verdict)
