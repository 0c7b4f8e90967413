"""The SQL that picks runs, and that sums each one's calls."""

from typing import Any

from sqlalchemy import Select, Subquery, case, func, select, union_all

from aisoc_cost.ledger.measures import or_empty
from aisoc_cost.ledger.schema.runs import RESOLVED, runs
from aisoc_cost.ledger.schema.totals import TOTALS, case_totals, run_totals
from aisoc_cost.ledger.sql import Condition, Expression, call_count, const, total

_r, _t, _c = runs.c, run_totals.c, case_totals.c


def matching(status: str | None = None, verdict: str | None = None) -> list[Condition]:
    return [column == value for column, value in ((_r.status, status), (_r.verdict, verdict)) if value is not None]


def each_run(tenant_id: Any, *conditions: Condition, case_id: str | None = None) -> Subquery:
    """Runs, each with what it adds to `funnel_totals`. `write/run_totals.py` says the same in Python.

    With `case_id`, they are the runs that served that case. One that served others too has only this case's calls.
    """
    its_totals = (_t.tenant_id == _r.tenant_id) & (_t.run_id == _r.run_id)
    if case_id is None:
        rows, conditions = runs.outerjoin(run_totals, its_totals), (_r.tenant_id == tenant_id, *conditions)
    else:
        served = _served(tenant_id, case_id)
        rows = served.join(runs, (_r.tenant_id == served.c.tenant_id) & (_r.run_id == served.c.run_id))
        rows = rows.outerjoin(run_totals, its_totals & served.c.whole)

    def summed(name: str) -> Expression:
        return total(_t[name] if case_id is None else func.coalesce(_t[name], served.c[name]))

    def one_if(condition: Condition) -> Expression:
        return case((condition, const(1)), else_=const(0))

    resolved = _r.status.in_([*map(const, RESOLVED)]) & (_r.completed_at >= _r.started_at)
    found: Select[Any] = select(
        *(_r.tenant_id, _r.run_id, _r.started_at, _r.status, or_empty(_r.verdict).label("verdict")),
        one_if(_r.deterministic_only).label("deterministic_only"),
        *(summed(name).label(name) for name in TOTALS),
        const(1).label("runs"),
        one_if(summed("measured_count") > const(0)).label("measured_runs"),
        one_if(resolved).label("resolved_runs"),
        case((resolved, (_r.completed_at - _r.started_at) // const(1000))).label("resolve_ms"),
    )
    return found.select_from(rows).where(*conditions).group_by(_r.tenant_id, _r.started_at, _r.run_id).subquery()


def _served(tenant_id: int, case_id: str) -> Any:
    """The runs that have the case as their own or on a call, its calls in each, and whether it is their only case."""
    rows = union_all(
        select(_c.tenant_id, _c.run_id, *(_c[name] for name in TOTALS)).where(
            _c.tenant_id == tenant_id, _c.case_id == case_id, call_count(case_totals) > const(0)
        ),
        select(_r.tenant_id, _r.run_id, *(const(0) for _ in TOTALS)).where(
            _r.tenant_id == tenant_id, _r.case_id == case_id
        ),
    ).subquery()
    run = (rows.c.tenant_id, rows.c.run_id)
    other = select(_c.case_id).where(_c.tenant_id == run[0], _c.run_id == run[1], _c.case_id != case_id).exists()
    found = select(*run, (~other).label("whole"), *(total(rows.c[name]).label(name) for name in TOTALS))
    return found.group_by(*run).cte("served").prefix_with("MATERIALIZED")
