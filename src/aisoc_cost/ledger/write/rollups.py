"""Sums kept beside the calls, in the same transaction. Each is one query, used to keep it, check it and rebuild it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Dialect,
    Select,
    Subquery,
    Table,
    and_,
    bindparam,
    case,
    delete,
    func,
    select,
    true,
    union_all,
)

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, HOUR, MINUTE, SECOND
from aisoc_cost.cost.evidence import Source
from aisoc_cost.cost.states import Rule, State
from aisoc_cost.ledger import schema
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.runs import runs
from aisoc_cost.ledger.schema.totals import run_totals
from aisoc_cost.ledger.sql import Condition, Expression, among, as_list, call_count, const, total, totals, upsert

# Picks the rows to sum, given the table that they are in.
RowFilter = Callable[[Table], Condition]
RunKey = tuple[int, str]

# A budget's buckets: each width, and the longest window whose start it marks. Older ones are swept away.
SPEND_LEVELS = ((SECOND, HOUR), (MINUTE, 32 * DAY), (HOUR, 367 * DAY))
SPEND_SLACK = 10 * MINUTE
WEEK = 7


class Rollup:
    def __init__(self, table: Table, query: Callable[[RowFilter], Any], whole: "Rollup | None" = None) -> None:
        """`query` gives the table's rows, column for column, as they should be for a scope.

        `whole` is the same sum taken from a finer rollup, for a table whose rows outlive the calls that are pruned.
        """
        self.table, self.query, self.whole = table, query, whole
        self.sums = [column for column in table.c if not column.primary_key]

    def rows(self, scope: RowFilter) -> Subquery:
        """The query, under the table's own column names."""
        rows = self.query(scope).subquery()
        return select(
            *(value.label(column.name) for column, value in zip(self.table.c, rows.c, strict=True))
        ).subquery()

    def shift(self, dialect: Dialect, scope: RowFilter) -> Any:
        """A statement that adds the scope's share to the table, or takes it out if `sign` is -1."""
        rows, sign = self.query(scope).subquery(), bindparam("sign", type_=BigInteger)
        values = [
            value if column.primary_key else value * sign for column, value in zip(self.table.c, rows.c, strict=True)
        ]
        insert = upsert(dialect, self.table).from_select(self.table.c.keys(), select(*values).where(true()))
        changes = {column.name: column + insert.excluded[column.name] for column in self.sums}
        return insert.on_conflict_do_update(index_elements=list(self.table.primary_key), set_=changes)


def _grouped(keys: list[Expression], sums: Sequence[Expression], *conditions: Condition) -> Select[Any]:
    columns = [value.label(f"c{index}") for index, value in enumerate([*keys, *sums])]
    positions = [const(index + 1) for index in range(len(keys))]
    return select(*columns).where(*conditions).group_by(*positions)


def _or_empty(name: Expression) -> Expression:
    return func.coalesce(name, const(""))


_c = calls.c
_day = _c.started_at // const(DAY)
_measured, _estimated, _unpriced = (_c.state == const(state) for state in State)
_listed = _c.list_nano.is_not(None)
_tokens = func.coalesce(_c.input_tokens + func.coalesce(_c.output_tokens, const(0)), _c.floor_tokens, const(0))
_TOTALS = [
    total(_c.cost_nano, _measured),
    total(_c.call_count, _measured),
    total(_c.cost_nano, _estimated),
    total(_c.call_count, _estimated),
    total(_c.call_count, _unpriced),
    total(_c.call_count, _c.basis == const(Rule.OWN_PRICE)),
    total(_c.input_tokens),
    total(_c.output_tokens),
    total(_c.latency_ms),
    total(_c.call_count, _c.latency_ms.is_not(None)),
]
_budgeted = _c.origin > const(Source.IMPORT)
_cut_off = _c.floor_nano.is_not(None)


def _of_calls(table: Table, keys: list[Expression], sums: list[Expression], *conditions: Condition) -> Rollup:
    return Rollup(table, lambda scope: _grouped([_c.tenant_id, *keys], sums, scope(calls), *conditions))


def _coarser(table: Table, finer: Rollup, keys: Callable[[Any], list[Expression]]) -> Rollup:
    """The sums of `finer` under fewer keys."""

    def regrouped(rows: Any, *conditions: Condition) -> Select[Any]:
        sums = [total(rows.c[column.name]) for column in table.c if not column.primary_key]
        return _grouped([rows.c.tenant_id, *keys(rows.c)], sums, *conditions)

    whole = Rollup(table, lambda scope: regrouped(finer.table, scope(finer.table)))
    return Rollup(table, lambda scope: regrouped(finer.rows(scope)), whole)


BY_DAY = _of_calls(
    schema.totals.day_totals,
    [_day, _c.model, _or_empty(_c.resolved_model), _c.basis],
    [
        *_TOTALS,
        total(_c.cost_nano, _measured & _c.run_id.is_not(None)),
        total(_c.call_count, _c.input_tokens.is_not(None)),
        total(_c.list_nano),
        total(_c.call_count, _listed),
        total(_c.cost_nano, _listed),
        total(_tokens, _listed),
    ],
)
# With hundreds of models, a year of days is too many rows to read for a page.
BY_WEEK = _coarser(
    schema.totals.week_totals, BY_DAY, lambda d: [d.day - d.day % const(WEEK), d.model, d.resolved_model, d.basis]
)
DAY_SUMS = _coarser(schema.totals.day_sums, BY_DAY, lambda d: [d.day])
BY_STEP = _of_calls(schema.totals.step_totals, [_day, _c.step], [total(_c.call_count)], _c.step.is_not(None))
BY_CASE = _of_calls(schema.totals.case_totals, [_c.case_id, _day], _TOTALS, _c.case_id.is_not(None))
# A case's lifetime cost bounds its cost in any window, so the dearest can be found without summing them all.
CASE_BOUNDS = _coarser(schema.totals.case_bounds, BY_CASE, lambda c: [c.case_id])
BY_RUN = _of_calls(
    run_totals,
    [_c.run_id, _c.model, _or_empty(_c.resolved_model), _or_empty(_c.case_id), _day],
    [*_TOTALS, total(func.coalesce(_c.cost_nano, _c.floor_nano), _budgeted & _c.hosted)],
    _c.run_id.is_not(None),
)


def _spend(scope: RowFilter) -> Any:
    sums = [*_TOTALS[:6], total(_tokens, _c.hosted), total(_c.floor_nano), total(_c.call_count, _cut_off)]
    levels = (
        _grouped(
            [_c.tenant_id, const(width) + const(0), _c.started_at - _c.started_at % const(width)],
            sums,
            scope(calls),
            _budgeted,
            # A self-hosted call is never money, even if the gateway was told a price for it.
            _c.hosted | (_c.cost_nano == const(0)),
            _c.started_at + const(reach + SPEND_SLACK) >= bindparam("now", type_=BigInteger),
        )
        for width, reach in SPEND_LEVELS
    )
    return union_all(*levels)


SPEND = Rollup(schema.totals.spend, _spend)


def _run_counts(scope: RowFilter) -> Select[Any]:
    # Every window ends today, so a run is inside one exactly when its last day is: distinct runs become a sum.
    r = run_totals.c
    last_days = [func.max(r.day), func.max(case((r.measured_count > const(0), r.day), else_=const(0)))]
    each_run = union_all(
        *(
            _grouped([r.tenant_id, const(kind), name, r.run_id], last_days, scope(run_totals), *only)
            for kind, name, only in (
                ("all", const(""), ()),
                ("model", r.model, ()),
                ("case", r.case_id, (r.case_id != const(""),)),
            )
        )
    ).subquery()
    tenant, kind, name, _, last_day, last_measured_day = each_run.c
    return _grouped([tenant, kind, name, last_day, last_measured_day], [func.count()])


def _funnel(scope: RowFilter) -> Select[Any]:
    r = runs.c
    each_run = (
        select(
            r.tenant_id, r.started_at, r.completed_at, r.status, r.verdict, r.deterministic_only, *totals(run_totals)
        )
        .outerjoin_from(runs, run_totals, and_(run_totals.c.tenant_id == r.tenant_id, run_totals.c.run_id == r.run_id))
        .where(scope(runs))
        .group_by(r.tenant_id, r.started_at, r.run_id)
        .subquery()
    )
    run = each_run.c
    resolved = run.status.in_([const("completed"), const("closed")]) & (run.completed_at >= run.started_at)
    return _grouped(
        [run.tenant_id, run.started_at // const(HOUR), run.status, _or_empty(run.verdict), run.deterministic_only],
        [
            *totals(each_run),
            func.count(),
            total(const(1), run.measured_count > const(0)),
            total(const(1), resolved),
            total((run.completed_at - run.started_at) // const(1000), resolved),
        ],
    )


RUN_COUNTS = Rollup(schema.totals.run_counts, _run_counts)
FUNNEL = Rollup(schema.totals.funnel_totals, _funnel)

OF_CALLS = (BY_DAY, BY_WEEK, DAY_SUMS, BY_STEP, BY_CASE, CASE_BOUNDS, BY_RUN, SPEND)
OF_RUNS = (RUN_COUNTS, FUNNEL)


def _by_id(dialect: Dialect) -> RowFilter:
    return lambda table: among(dialect, "ids", table.c.id)


def _by_run(dialect: Dialect) -> RowFilter:
    return lambda table: among(dialect, "runs", table.c.run_id, table.c.tenant_id)


@cache
def _shift(dialect: Dialect, rollup: Rollup) -> Any:
    return rollup.shift(dialect, (_by_run if rollup in OF_RUNS else _by_id)(dialect))


@cache
def _drop_empty(dialect: Dialect) -> Any:
    return delete(run_totals).where(_by_run(dialect)(run_totals), call_count(run_totals) == const(0))


def shift_calls(db: Connection, rollups: Collection[Rollup], ids: Collection[int], sign: int) -> None:
    """Add these calls to the rollups, or with a sign of -1 take them out."""
    parameters = {"ids": as_list(ids), "sign": sign, "now": clock.now()}
    for rollup in rollups if ids else ():
        db.execute(_shift(db.dialect, rollup), parameters)


@contextmanager
def changing_runs(
    db: Connection, rollups: Collection[Rollup], keys: Collection[RunKey], *, calls_leave: bool = False
) -> Iterator[None]:
    """Keep these rollups right while the runs, or their calls, change. The runs' tenants must be locked."""
    shifts = [_shift(db.dialect, rollup) for rollup in rollups if keys]
    touched = as_list((run_id, tenant_id) for tenant_id, run_id in keys)
    for shift in shifts:
        db.execute(shift, {"runs": touched, "sign": -1})
    yield
    if keys and calls_leave:
        db.execute(_drop_empty(db.dialect), {"runs": touched})
    for shift in shifts:
        db.execute(shift, {"runs": touched, "sign": 1})
