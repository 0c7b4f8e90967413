"""Handing the calls that are in no file from the ledger to DuckDB.

The ledger writes each column of many rows as one JSON array, and DuckDB parses that. So no row passes through Python,
which would be slower, and would compete with the proxy for the interpreter.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Dialect, Select, Table, Text, bindparam, cast, func, select

from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.ledger import measures
from aisoc_cost.ledger.columns.layout import Column, Columns, time_of
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.schema.totals import pruned_totals
from aisoc_cost.ledger.selection import Extent, Query
from aisoc_cost.ledger.sql import Expression, as_list, by_keys, const

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

ROWS_AT_ONCE = 20_000
# Runs, cases or users are read sooner through their index than from the files if they have no more calls than this
# for each day of the period. A shorter period counts as a month.
MOST_BY_INDEX = 150
_MOST_VALUES = 10_000

# A dimension that the ledger has an index for, and the values that are wanted.
Lookup = tuple[str, Collection[str | None]]
# How many rows, then a JSON array for each column.
Piece = Sequence[Any]


def lookup(query: Query) -> Lookup | None:
    named = ((name, query.filters.get(name, [None])) for name in ("run_id", "case_id", "user"))
    return next(((name, values) for name, values in named if None not in values), None)


def are_few(db: Connection, extent: Extent, by: Lookup) -> bool:
    """The calls that have these values are read sooner through their index than from the files."""
    (dimension, values), (since, until) = by, extent.whole_pruned_days
    most, tables = MOST_BY_INDEX * max(30, (until - since) // DAY), extent.tables(since)
    # Pruned calls have no index of users.
    if len(values) > _MOST_VALUES or (dimension == "user" and pruned_totals in tables):
        return False
    given = _parameters(extent, since, until) | {"keys": as_list(set(values)), "skipped": most}
    return all(db.scalar(_row_after(db.dialect, table, dimension), given) is None for table in tables)


def by_index(db: Connection, extent: Extent, by: Lookup, columns: Columns) -> list[Piece]:
    """The filed calls that have these values."""
    (dimension, values), (since, until) = by, extent.whole_pruned_days
    given = _parameters(extent, since, until) | {"keys": as_list(set(values))}
    return [db.execute(_arrays(db.dialect, table, columns, dimension), given).one() for table in extent.tables(since)]


def between(
    db: Connection, extent: Extent, since: Micros, until: Micros, columns: Columns, filters: Filters
) -> Iterator[Piece]:
    """The filed calls of a stretch of time that splits no pruned day. Most that fail the filters are left out."""
    for table in extent.tables(since) if since < until else ():
        arrays, start = _arrays(db.dialect, table, columns, None), since
        for name in filters.keys() - {"hour"}:
            values = [str(value or "") for value in filters[name]]
            arrays = arrays.where(measures.matches(db.dialect, table, name, values, or_none=None in filters[name]))
        while start < until:
            given = _parameters(extent, start, until)
            cut = db.scalar(_row_after(db.dialect, table, None), given | {"skipped": ROWS_AT_ONCE})
            start = until if cut is None else cut + 1
            yield db.execute(arrays, given | {"until": start}).one()


def in_flight(db: Connection, extent: Extent, columns: Columns) -> Piece:
    given = _parameters(extent, extent.since, extent.until)
    return db.execute(_arrays(db.dialect, open_calls, columns, None), given).one()


def load(duck: "DuckDBPyConnection", table: str, columns: Mapping[str, Column], pieces: Iterable[Piece]) -> None:
    """Make a temporary table of the pieces. Small ones are put together first."""
    declared = (f'"{name}" {column.type}' for name, column in columns.items())
    duck.execute(f"CREATE OR REPLACE TEMP TABLE {table} ({', '.join(declared)})")
    parsed = (f"""unnest(from_json(?, '["{column.type}"]'))""" for column in columns.values())
    insert, rows, waiting = f"INSERT INTO {table} SELECT {', '.join(parsed)}", 0, []
    for count, *arrays in pieces:
        if count:
            rows += count
            waiting.append(arrays)
        if rows >= ROWS_AT_ONCE:
            duck.execute(insert, _concatenated(waiting))
            rows, waiting = 0, []
    if waiting:
        duck.execute(insert, _concatenated(waiting))


def _concatenated(pieces: list[list[str]]) -> list[str]:
    return [f"[{','.join(array[1:-1] for array in column)}]" for column in zip(*pieces, strict=True)]


def _parameters(extent: Extent, since: Micros, until: Micros) -> dict[str, Any]:
    return {"tenant_id": extent.tenant_id, "frozen_before": extent.frozen_before * DAY, "since": since, "until": until}


def _chosen(dialect: Dialect, table: Table, indexed: str | None, *columns: Expression) -> Select[Any]:
    at = time_of(table)
    found = select(*columns).where(table.c.tenant_id == bindparam("tenant_id"))
    in_time: list[Any] = [at >= bindparam("since"), at < bindparam("until")]
    # SQLite would otherwise take the index of times for the quicker.
    found = found.where(*(map(func.likely, in_time) if indexed and dialect.name == "sqlite" else in_time))
    found = found.where(measures.NOT_FILED) if table is open_calls else found
    return by_keys(dialect, found, table.c[indexed]) if indexed else found


@lru_cache(maxsize=64)
def _row_after(dialect: Dialect, table: Table, indexed: str | None) -> Any:
    """The time of the row that comes after so many are skipped."""
    found = _chosen(dialect, table, indexed, time_of(table)).limit(const(1)).offset(bindparam("skipped"))
    return found if indexed else found.order_by(time_of(table))


@lru_cache(maxsize=256)
def _arrays(dialect: Dialect, table: Table, columns: Columns, indexed: str | None) -> Any:
    def arrays(values: Iterable[Expression]) -> list[Any]:
        if dialect.name == "sqlite":
            return [func.count(), *map(func.json_group_array, values)]
        return [func.count(), *(cast(func.json_agg(value), Text) for value in values)]

    values = [column.value(dialect, table).label(f"value_{place}") for place, column in enumerate(columns)]
    if indexed:
        return select(*arrays(_chosen(dialect, table, indexed, *values).subquery().c))
    return _chosen(dialect, table, None, *arrays(values))
