"""Drift: how far the totals are from the rows that they sum. Finding it, and taking it away.

A server moves a total and its rows together, which leaves the drift as it was. So the drift is read from a snapshot,
with nothing locked however long that takes, and added back later in short transactions.
"""

from collections import Counter
from typing import Any

from sqlalchemy import func, or_, select, union_all

from aisoc_cost.cost.clock import Day
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.columns import slices
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.sql import BulkInsert, const, total
from aisoc_cost.ledger.upkeep.definitions import Definition, definitions

ROWS_PER_COMMIT = 500


def find(database: Database, tenant_id: int, before: Day | None = None) -> dict[str, int]:
    """How many rows are wrong, for each table that has any. With `before`, only what pruning would fix for good."""
    wrong: Counter[str] = Counter()
    for definition in definitions(database.engine.dialect):
        if before is None or definition.level:
            with database.read() as db:
                count = select(func.count()).select_from(_drift(definition).subquery())
                parameters = definition.parameters(tenants.get(db, tenant_id), before)
                wrong[definition.table.name] += db.execute(count, parameters).scalar_one()
    return dict(+wrong)


def repair(database: Database, tenant_id: int) -> dict[str, int]:
    """How many rows were put right, for each table that had any. Hold `database.upkeep`, or two could both add."""
    repaired: Counter[str] = Counter()
    for definition in definitions(database.engine.dialect):
        add, drift = (
            BulkInsert.adding(definition.table),
            _drift(definition).execution_options(yield_per=ROWS_PER_COMMIT),
        )
        with database.read() as snapshot:
            for rows in snapshot.execute(drift, definition.parameters(tenants.get(snapshot, tenant_id))).partitions():
                with database.write() as db:
                    tenants.lock(db, [tenant_id])
                    add(db, [tuple(row) for row in rows])
                repaired[definition.table.name] += len(rows)
    # Whatever changed the calls behind the totals' back did not move the versions of their slices either.
    with database.write() as db:
        tenants.lock(db, [tenant_id])
        slices.renew(db, tenant_id)
    return dict(repaired)


def _drift(definition: Definition) -> Any:
    """What must be added to each wrong row. A row of zeros and no row are the same."""
    table = definition.table
    stored = select(*(one if one.primary_key else -one for one in table.c)).where(*definition.stored)
    both = list(union_all(stored, select(definition.rows.subquery())).subquery().c)
    keys, sums = both[: len(table.primary_key)], [total(one) for one in both[len(table.primary_key) :]]
    return select(*keys, *sums).group_by(*keys).having(or_(*(value != const(0) for value in sums)))
