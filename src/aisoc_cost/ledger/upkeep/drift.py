"""Drift: how far a rollup is from the rows that it sums. Finding it, and taking it away.

A server moves a rollup and its rows together, which leaves the drift as it was. So the drift is read from a snapshot,
with nothing locked however long that takes, and added back later in short transactions.
"""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Select, Table, bindparam, case, delete, func, or_, select, union_all

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Day
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.sql import Condition, const, total
from aisoc_cost.ledger.write.rollups import OF_CALLS, OF_RUNS, SPEND, SPEND_LEVELS, SPEND_SLACK, Rollup, RowFilter

ROWS_PER_COMMIT = 500
_NO_END = 2**20


_DAILY = tuple(rollup for rollup in OF_CALLS if rollup.whole is None)
# Each comes after those that it is summed from.
_ALL = (*_DAILY, *(rollup.whole for rollup in OF_CALLS if rollup.whole), *OF_RUNS)


def find(database: Database, tenant_id: int, before: Day | None = None) -> dict[str, int]:
    """How many rows are wrong, for each rollup that has any. With `before`, only earlier days are checked."""
    wrong = {}
    for rollup in _ALL if before is None else _DAILY:
        with database.read() as db:
            drift = _drift(db, rollup, tenant_id, _NO_END if before is None else before)
            if count := db.scalar(select(func.count()).select_from(drift.subquery())):
                wrong[rollup.table.name] = count
    return wrong


def mend(database: Database, tenant_id: int) -> dict[str, int]:
    """How many rows were put right, for each rollup that had any. Hold `database.upkeep`, or two could both add."""
    return {rollup.table.name: count for rollup in _ALL if (count := sum(_mend(database, rollup, tenant_id)))}


def _mend(database: Database, rollup: Rollup, tenant_id: int) -> Iterator[int]:
    table = rollup.table
    given = {column.name: bindparam(f"given_{column.name}", type_=column.type) for column in table.c}
    add = Rollup(table, lambda _: select(*(value.label(name) for name, value in given.items())))
    drop_empty = delete(table).where(*(one == (given[one.name] if one.primary_key else const(0)) for one in table.c))
    with database.read() as snapshot:
        drift = _drift(snapshot, rollup, tenant_id, _NO_END)
        for part in snapshot.execute(drift.execution_options(yield_per=ROWS_PER_COMMIT)).partitions():
            rows = [{value.key: field for value, field in zip(given.values(), row, strict=True)} for row in part]
            with database.write() as db:
                tenants.lock(db, [tenant_id])
                db.execute(add.shift(db.dialect, _of(tenant_id)), [row | {"sign": 1} for row in rows])
                db.execute(drop_empty, rows)
            yield len(rows)


def _of(tenant_id: int) -> RowFilter:
    return lambda table: table.c.tenant_id == tenant_id


def _drift(db: Connection, rollup: Rollup, tenant_id: int, before: Day) -> Select[Any]:
    """What must be added to each wrong row. A row of zeros and no row are the same."""
    if db.dialect.name == "sqlite":
        # This sorts all of a tenant's calls, which need not fit in memory.
        db.exec_driver_sql("PRAGMA temp_store=FILE")
    table, since, now = rollup.table, tenants.get(db, tenant_id).frozen_before, clock.now()

    def scope(source: Table) -> Condition:
        own = _of(tenant_id)(source)
        return own & calls.c.started_at.between(since * DAY, before * DAY - 1) if source is calls else own

    stored = select(*(one if one.primary_key else -one for one in table.c)).where(scope(table))
    both = union_all(stored, select(rollup.query(scope).subquery())).subquery()
    row = dict(zip(table.c.keys(), both.c, strict=True))
    keys, sums = [row[one.name] for one in table.primary_key], [total(row[one.name]) for one in rollup.sums]
    drift = select(*keys, *sums).group_by(*keys).having(or_(*(value != const(0) for value in sums)))
    if rollup is SPEND:
        # A bucket at the end of its reach has begun to miss changes, and no budget reads it.
        reach = case({const(width): const(reach) for width, reach in SPEND_LEVELS}, value=row["width"])
        oldest = const(now - SPEND_SLACK // 2) - reach
        return drift.where(row["start"] >= oldest, row["start"].between(since * DAY, before * DAY - 1)).params(now=now)
    return drift.where(row["day"].between(since, before - 1)) if rollup in _DAILY else drift
