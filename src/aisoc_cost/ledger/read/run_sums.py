"""The SQL that picks runs, and gives each one's sums."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import CTE, Select, Table, and_, case, exists, func, not_, select, union_all

from aisoc_cost.ledger.measures import measure, or_empty
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.runs import RESOLVED, runs
from aisoc_cost.ledger.schema.totals import TOTALS, pruned_totals, run_totals
from aisoc_cost.ledger.sql import Condition, Expression, const, total

_r, _t = runs.c, run_totals.c
_ITS_TOTALS = (_t.tenant_id == _r.tenant_id) & (_t.budgeted_only == const(0)) & (_t.run_id == _r.run_id)


def each_run(tenant_id: Any, *conditions: Condition, case_id: str | None = None) -> Select[Any]:
    """With `case_id`, those that served that case. One that served others too has only this case's calls."""
    if case_id is None:
        return EVERY_RUN.where(_r.tenant_id == tenant_id, *conditions)
    served = _served(tenant_id, case_id)
    rows = served.join(runs, (_r.tenant_id == served.c.tenant_id) & (_r.run_id == served.c.run_id))
    sums = {name: func.coalesce(_t[name], served.c[name]) for name in TOTALS}
    return _as_in_funnel(sums).select_from(rows.outerjoin(run_totals, _ITS_TOTALS & served.c.whole)).where(*conditions)


def _as_in_funnel(sums: Mapping[str, Expression]) -> Select[Any]:
    """Runs, each with what it adds to `funnel_totals` and `run_ranks`."""

    def one_if(condition: Condition) -> Expression:
        return case((condition, const(1)), else_=const(0))

    resolved = _r.status.in_([*map(const, RESOLVED)]) & (_r.completed_at >= _r.started_at)
    # As `Totals.rank`.
    rank = (sums["measured_nano"] + sums["estimated_nano"]) * const(2) + one_if(sums["unpriced_count"] > const(0))
    return select(
        *_r["tenant_id", "run_id", "case_id", "started_at", "status"],
        or_empty(_r.verdict).label("verdict"),
        one_if(_r.deterministic_only).label("deterministic_only"),
        *(value.label(name) for name, value in sums.items()),
        const(1).label("runs"),
        one_if(sums["measured_count"] > const(0)).label("measured_runs"),
        one_if(resolved).label("resolved_runs"),
        case((resolved, (_r.completed_at - _r.started_at) // const(1000)), else_=const(0)).label("resolve_ms"),
        rank.label("rank"),
    )


EVERY_RUN = _as_in_funnel({name: func.coalesce(_t[name], const(0)) for name in TOTALS}).select_from(
    runs.outerjoin(run_totals, _ITS_TOTALS)
)


def _served(tenant_id: int, case_id: str) -> CTE:
    """The runs that have the case as their own or on a call, its calls in each, and whether it is their only case."""

    def of_the_case(table: Table) -> Select[Any]:
        sums = ((const(0) if table is runs else measure(table, name)).label(name) for name in TOTALS)
        return select(*table.c["tenant_id", "run_id"], *sums).where(
            table.c.tenant_id == tenant_id, table.c.case_id == case_id
        )

    rows = union_all(*map(of_the_case, (calls, pruned_totals, runs))).subquery().c
    others = (
        exists().where(t.tenant_id == tenant_id, t.run_id == rows.run_id, t.case_id != case_id)
        for t in (calls.c, pruned_totals.c)
    )
    run = (rows.tenant_id, rows.run_id)
    found = select(*run, and_(*map(not_, others)).label("whole"), *(total(rows[n]).label(n) for n in TOTALS))
    return found.group_by(*run).cte("served").prefix_with("MATERIALIZED")
