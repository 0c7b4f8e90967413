"""What each table of totals should hold, as SQL over the rows that it sums.

Filing moves the totals by differences. These statements check its work, put it right, and fill the totals of a ledger
that has been migrated. They take the parameters of `Definition.parameters`.
"""

import logging
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Connection,
    Dialect,
    Integer,
    Table,
    Text,
    bindparam,
    cast,
    delete,
    func,
    insert,
    select,
    union_all,
)

from aisoc_cost.cost.clock import DAY, HOUR, NEVER, Day
from aisoc_cost.cost.dimensions import TAG
from aisoc_cost.ledger import buckets, measures, tenants
from aisoc_cost.ledger.buckets import TEN_DAYS, Level
from aisoc_cost.ledger.measures import or_empty
from aisoc_cost.ledger.read.run_sums import each_run
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.totals import (
    MODEL_LABELS,
    NO_USER,
    TOTALS,
    funnel_totals,
    label_totals,
    model_totals,
    pruned_totals,
    run_ranks,
    run_totals,
    sum_columns,
)
from aisoc_cost.ledger.sql import Condition, Expression, as_jsonb, const, total
from aisoc_cost.ledger.tenants import Tenant

_TENANT = bindparam("tenant", type_=Integer)
_SINCE, _UNTIL = (bindparam(name, type_=BigInteger) for name in ("since", "until"))

# The labels in a row's key, and which calls have such a row.
Labelled = tuple[list[Expression], list[Condition]]

log = logging.getLogger(__name__)


class Definition(NamedTuple):
    table: Table
    rows: Any
    """A query for some of one tenant's rows, column for column."""
    stored: Sequence[Condition]
    """Which of the table's rows those are."""
    level: Level | None = None
    """Set if they can be worked out only for days that have not been pruned."""

    def parameters(self, tenant: Tenant, before: Day | None = None) -> dict[str, int]:
        since = max(tenant.frozen_before * DAY, self.level.first(tenant.swept_at)) if self.level else 0
        return {"tenant": tenant.id, "since": since, "until": NEVER if before is None else before * DAY}


@cache
def definitions(dialect: Dialect) -> list[Definition]:
    """Each comes after those that it is summed from."""
    c = calls.c
    user, *labels = [_labelled(name, measures.label(dialect, calls, name)) for name in ("user", "key", "step")]
    no_user = [const(NO_USER), or_empty(c.key_id)], [c.user.is_(None), measures.is_budgeted(calls)]
    each_tag = func.json_each(c.tags) if dialect.name == "sqlite" else func.jsonb_each_text(as_jsonb(dialect, c.tags))
    tag = each_tag.table_valued("key", "value", joins_implicitly=True).c
    labels.append(([const(TAG) + cast(tag.key, Text), tag.value], [c.tags.is_not(None)]))
    by_model = [or_empty(measures.label(dialect, calls, name)) for name in MODEL_LABELS]

    def of_labels(levels: tuple[Level, ...], keys: list[Labelled]) -> Iterator[Definition]:
        return _bucketed(label_totals, levels, keys, measures.LABEL_LEVELS[levels])

    return [
        *of_labels(buckets.OF_ALL_CALLS, [([const(""), const("")], [])]),
        *of_labels(buckets.OF_USERS, [user, no_user]),
        *of_labels(buckets.OF_LABELS, labels),
        *_bucketed(model_totals, buckets.COARSE, [(by_model, [])]),
        _runs(),
        *_funnel(),
    ]


def fill(db: Connection) -> None:
    """Work out the totals anew, other than those of pruned days."""
    steps, everyone = definitions(db.dialect), tenants.every(db)
    for number, step in enumerate(steps, 1):
        log.warning("Upgrading the ledger: summing the calls, step %d of %d.", number, len(steps))
        for statement in (
            delete(step.table).where(*step.stored),
            insert(step.table).from_select(step.table.c.keys(), step.rows),
        ):
            for tenant in everyone:
                db.execute(statement, step.parameters(tenant))
    if db.dialect.name == "postgresql":
        db.exec_driver_sql(f"ANALYZE {', '.join({'calls', 'runs', *(step.table.name for step in steps)})}")


def _labelled(dimension: str, value: Expression) -> Labelled:
    return [const(dimension), value], [value.is_not(None)]


def _grouped(keys: Sequence[Expression], sums: Sequence[Expression], *conditions: Condition) -> Any:
    columns = [value.label(f"c{index}") for index, value in enumerate([*keys, *sums])]
    return select(*columns).where(*conditions).group_by(*(const(index + 1) for index in range(len(keys))))


def _floor(instant: Expression, width: int) -> Expression:
    return instant - instant % const(width)


def _bucket(instant: Expression, width: int) -> list[Expression]:
    # A bare number here would be taken for the position of a column, once GROUP BY has put it in its place.
    return [cast(const(width), BigInteger), _floor(instant, width)]


def _in_range(table: Any, time: Expression) -> list[Condition]:
    return [table.c.tenant_id == _TENANT, time >= _SINCE, time < _UNTIL]


def _of_calls(table: Table, keys: list[Expression], *conditions: Condition) -> Any:
    c, sums = calls.c, [total(measures.measure(calls, name)) for name in sum_columns(table)]
    keys = [c.tenant_id, *keys, c.origin, measures.BUDGETED]
    return _grouped(keys, sums, *_in_range(calls, c.started_at), *conditions)


def _of_width(table: Table, width: int, *conditions: Condition) -> list[Condition]:
    return [*_in_range(table, table.c.start), table.c.width == const(width), *conditions]


def _coarser(table: Table, finer: int, width: int, *conditions: Condition) -> Definition:
    keys = [table.c.tenant_id, *_bucket(table.c.start, width), *list(table.primary_key)[3:]]
    rows = _grouped(keys, [total(table.c[name]) for name in sum_columns(table)], *_of_width(table, finer, *conditions))
    return Definition(table, rows, _of_width(table, width, *conditions))


def _bucketed(
    table: Table, levels: Sequence[Level], keys: list[Labelled], *conditions: Condition
) -> Iterator[Definition]:
    for level in levels:
        if level.width <= HOUR:
            bucket = _bucket(calls.c.started_at, level.width)
            rows = union_all(*(_of_calls(table, [*bucket, *labels], *only) for labels, only in keys))
            yield Definition(table, rows, _of_width(table, level.width, *conditions), level)
    # Pruning keeps the days and drops the hours.
    yield _coarser(table, HOUR, DAY, *conditions)._replace(level=Level(DAY))
    if Level(TEN_DAYS) in levels:
        yield _coarser(table, DAY, TEN_DAYS, *conditions)


def _runs() -> Definition:
    def rows(table: Table, budgeted_only: int) -> Any:
        sums = (measures.measure(table, name).label(name) for name in TOTALS)
        found = select(table.c.tenant_id, const(budgeted_only).label("only"), table.c.run_id, *sums)
        found = found.where(table.c.tenant_id == _TENANT, table.c.run_id.is_not(None))
        return found.where(measures.is_budgeted(table)) if budgeted_only else found

    c = union_all(*(rows(table, only) for table in (calls, pruned_totals) for only in (0, 1))).subquery().c
    summed = _grouped([c.tenant_id, c.only, c.run_id], [total(c[name]) for name in TOTALS])
    return Definition(run_totals, summed, [run_totals.c.tenant_id == _TENANT])


def _funnel() -> Iterator[Definition]:
    run = each_run(_TENANT).subquery().c
    keys = [run.tenant_id, *_bucket(run.started_at, HOUR), run.status, run.verdict, run.deterministic_only]
    rows = _grouped(keys, [total(run[name]) for name in sum_columns(funnel_totals)])
    yield Definition(funnel_totals, rows, _of_width(funnel_totals, HOUR))
    yield from (_coarser(funnel_totals, *pair) for pair in ((HOUR, DAY), (DAY, TEN_DAYS)))
    ranks = select(*(run[column.name] for column in run_ranks.c))
    yield Definition(run_ranks, ranks, [run_ranks.c.tenant_id == _TENANT])
