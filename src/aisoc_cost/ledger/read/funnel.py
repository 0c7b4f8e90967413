"""What became of the runs that started in a stretch of time, and what each group of them cost."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from sqlalchemy import BigInteger, Connection, Select, Subquery, bindparam, select

from aisoc_cost.cost.clock import NEVER, Micros
from aisoc_cost.cost.totals import Average, Totals
from aisoc_cost.ledger import buckets
from aisoc_cost.ledger.read.run_sums import each_run
from aisoc_cost.ledger.schema.runs import RESOLVED, runs
from aisoc_cost.ledger.schema.totals import TOTALS, funnel_totals, sum_columns
from aisoc_cost.ledger.sql import total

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


def _by_outcome(rows: Subquery) -> Select[Any]:
    keys = (rows.c.status, rows.c.verdict, rows.c.deterministic_only)
    return select(*keys, *(total(rows.c[name]) for name in sum_columns(funnel_totals))).group_by(*keys)


_f = funnel_totals.c
_tenant, _since, _until = (bindparam(name, type_=BigInteger) for name in ("tenant", "since", "until"))
_IN_BUCKETS: Any = _by_outcome(
    select(funnel_totals)
    .where(_f.tenant_id == _tenant, _f.width == bindparam("width"), _f.start >= _since, _f.start < _until)
    .subquery()
)
_STARTED = (runs.c.started_at >= _since, runs.c.started_at < _until)
_IN_RUNS: Any = _by_outcome(each_run(_tenant, *_STARTED).subquery())


def read(
    db: Connection,
    tenant_id: int,
    since: Micros | None,
    until: Micros | None,
    status: str | None = None,
    verdict: str | None = None,
) -> Funnel:
    stages: list[tuple[str, str, int, Stage]] = []
    for span in buckets.cover(since or 0, NEVER if until is None else until, buckets.COARSE):
        for row in db.execute(_IN_BUCKETS if span.width else _IN_RUNS, {"tenant": tenant_id, **span._asdict()}):
            if status in (None, row.status) and verdict in (None, row.verdict):
                sums = [span.sign * value for value in row[3:]]
                stages.append((row[0], row[1], row[2], Stage(Totals(*sums[: len(TOTALS)]), *sums[len(TOTALS) :])))
    by_verdict = defaultdict(list)
    for _, name, _, stage in stages:
        by_verdict[name].append(stage)
    verdicts = [(name, stage) for name, members in by_verdict.items() if name and (stage := Stage.sum(members)).runs]
    return Funnel(
        Stage.sum(stage for *_, stage in stages),
        Stage.sum(stage for outcome, _, _, stage in stages if outcome in RESOLVED),
        Stage.sum(stage for _, _, degraded, stage in stages if degraded),
        sorted(verdicts, key=lambda pair: (-pair[1].runs, pair[0]))[:TOP_VERDICTS],
    )
