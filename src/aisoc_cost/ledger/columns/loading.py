"""Handing the calls that are in no file from the ledger to DuckDB.

The ledger writes each column of many rows as one JSON array, and DuckDB parses that. So no row passes through Python,
which would be slower, and would compete with the proxy for the interpreter.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Dialect, Table, Text, bindparam, cast, func, select

from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.ledger import measures
from aisoc_cost.ledger.columns.layout import COLUMNS, time_of
from aisoc_cost.ledger.schema.calls import calls, open_calls
from aisoc_cost.ledger.schema.totals import pruned_totals
from aisoc_cost.ledger.selection import Extent, Query
from aisoc_cost.ledger.sql import Condition, among, as_list, const

ROWS_AT_ONCE = 20_000
# With no more calls than this, runs, cases or users are read sooner through their index than from the files.
MOST_BY_INDEX = 5_000

# A dimension that the ledger has an index for, and the values that are wanted.
Lookup = tuple[str, Collection[str | None]]
# How many rows, then a JSON array for each column.
Piece = Sequence[Any]


def lookup(query: Query) -> Lookup | None:
    named = ((name, query.filters.get(name, [None])) for name in ("run_id", "case_id", "user"))
    return next(((name, values) for name, values in named if None not in values), None)


def finds_few(db: Connection, extent: Extent, by: Lookup) -> bool:
    given = _parameters(extent, extent.since, extent.until, by) | {"skipped": MOST_BY_INDEX}
    return db.scalar(_row_after(db.dialect, calls, by[0], in_order=False), given) is None


def filed(
    db: Connection, extent: Extent, since: Micros, until: Micros, names: tuple[str, ...], by: Lookup | None
) -> Iterator[Piece]:
    """The calls and the pruned sums of a stretch of time that splits no pruned day."""
    for table in (calls, pruned_totals) if since < extent.frozen_before * DAY else (calls,):
        start = since
        while start < until:
            given = _parameters(extent, start, until, by)
            cut = db.scalar(_row_after(db.dialect, table, by and by[0]), given | {"skipped": ROWS_AT_ONCE})
            start = until if cut is None else cut + 1
            yield db.execute(_arrays(db.dialect, table, names, by and by[0]), given | {"until": start}).one()


def in_flight(db: Connection, extent: Extent, names: tuple[str, ...]) -> Piece:
    given = _parameters(extent, extent.since, extent.until, None)
    return db.execute(_arrays(db.dialect, open_calls, names, None), given).one()


def joined(pieces: Iterable[Piece]) -> Iterator[list[str]]:
    """The arrays of the pieces, with small pieces put together."""
    rows, waiting = 0, []
    for count, *arrays in pieces:
        if count:
            rows += count
            waiting.append(arrays)
        if rows >= ROWS_AT_ONCE:
            yield _concatenated(waiting)
            rows, waiting = 0, []
    if waiting:
        yield _concatenated(waiting)


def parsed(names: Sequence[str]) -> str:
    """DuckDB's SQL for the rows, given their arrays as parameters."""
    columns = (f"""unnest(from_json(?, '["{COLUMNS[name].type}"]')) AS "{name}\"""" for name in names)
    return f"SELECT {', '.join(columns)}"


def _concatenated(pieces: list[list[str]]) -> list[str]:
    return [f"[{','.join(array[1:-1] for array in column)}]" for column in zip(*pieces, strict=True)]


def _parameters(extent: Extent, since: Micros, until: Micros, by: Lookup | None) -> dict[str, Any]:
    given = {"tenant_id": extent.tenant_id, "frozen_before": extent.frozen_before * DAY, "since": since, "until": until}
    return given | {"values": as_list(by[1] if by else ())}


def _chosen(dialect: Dialect, table: Table, indexed: str | None) -> list[Condition]:
    at = time_of(table)
    found = [table.c.tenant_id == bindparam("tenant_id"), at >= bindparam("since"), at < bindparam("until")]
    found += [among(dialect, "values", table.c[indexed])] if indexed else []
    return [*found, measures.NOT_FILED] if table is open_calls else found


@lru_cache(maxsize=64)
def _row_after(dialect: Dialect, table: Table, indexed: str | None, *, in_order: bool = True) -> Any:
    """The time of the row that comes after so many are skipped."""
    found = select(time_of(table)).where(*_chosen(dialect, table, indexed)).limit(const(1)).offset(bindparam("skipped"))
    return found.order_by(time_of(table)) if in_order else found


@lru_cache(maxsize=256)
def _arrays(dialect: Dialect, table: Table, names: tuple[str, ...], indexed: str | None) -> Any:
    def array(name: str) -> Any:
        value = COLUMNS[name].value(dialect, table)
        return func.json_group_array(value) if dialect.name == "sqlite" else cast(func.json_agg(value), Text)

    return select(func.count(), *map(array, names)).where(*_chosen(dialect, table, indexed))
