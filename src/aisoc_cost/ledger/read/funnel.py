"""What became of the runs that started in a period, and what each group of them cost."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct
from sqlalchemy import Connection, select, union_all

from aisoc_cost.cost.clock import HOUR, Micros
from aisoc_cost.cost.totals import Average, Totals
from aisoc_cost.ledger.schema.totals import TOTALS, funnel_totals
from aisoc_cost.ledger.sql import total
from aisoc_cost.ledger.write.rollups import FUNNEL

TOP_VERDICTS = 20


class Stage(Struct, frozen=True):
    totals: Totals
    runs: int = 0
    measured_runs: int = 0
    resolved_runs: int = 0
    resolve_ms: int = 0

    @classmethod
    def sum(cls, stages: Iterable["Stage"]) -> "Stage":
        parts = list(stages)
        counts = (sum(getattr(part, name) for part in parts) for name in cls.__struct_fields__[1:])
        return cls(Totals.sum(part.totals for part in parts), *counts)

    @property
    def per_run(self) -> Average:
        return Average(self.totals.measured_nano, self.measured_runs)

    @property
    def mean_seconds_to_resolve(self) -> float | None:
        return self.resolve_ms / self.resolved_runs / 1000 if self.resolved_runs else None


class Funnel(Struct, frozen=True):
    started: Stage
    completed: Stage
    deterministic_only: Stage
    by_verdict: list[tuple[str, Stage]]


def read(db: Connection, tenant_id: int, since: Micros) -> Funnel:
    first_hour = -(-since // HOUR)
    whole_hours = select(funnel_totals).where(
        funnel_totals.c.tenant_id == tenant_id, funnel_totals.c.hour >= first_hour
    )
    edge = FUNNEL.query(
        lambda runs: (runs.c.tenant_id == tenant_id) & runs.c.started_at.between(since, first_hour * HOUR - 1)
    )
    rows = union_all(whole_hours, edge).subquery().c
    keys = (rows.status, rows.verdict, rows.deterministic_only)
    query = select(*keys, *(total(rows[column.name]) for column in FUNNEL.sums)).group_by(*keys)
    stages = {
        (status, verdict, degraded): Stage(Totals(*sums[: len(TOTALS)]), *sums[len(TOTALS) :])
        for status, verdict, degraded, *sums in db.execute(query)
    }
    by_verdict = defaultdict(list)
    for (_, verdict, _), stage in stages.items():
        if verdict and stage.runs:
            by_verdict[verdict].append(stage)
    verdicts = [(verdict, Stage.sum(members)) for verdict, members in by_verdict.items()]
    return Funnel(
        Stage.sum(stages.values()),
        Stage.sum(stage for (status, _, _), stage in stages.items() if status in ("completed", "closed")),
        Stage.sum(stage for (_, _, degraded), stage in stages.items() if degraded),
        sorted(verdicts, key=lambda pair: (-pair[1].runs, pair[0]))[:TOP_VERDICTS],
    )
