"""SQL helpers, and the few places where SQLite and PostgreSQL spell a thing differently."""

from collections import namedtuple
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from itertools import chain
from math import nan
from typing import Any

import msgspec
from sqlalchemy import (
    CTE,
    BigInteger,
    ColumnElement,
    Connection,
    Dialect,
    Result,
    Select,
    Table,
    Text,
    bindparam,
    cast,
    func,
    literal_column,
    select,
    text,
    true,
    tuple_,
)

from aisoc_cost.ledger.schema.totals import sum_columns

Expression = ColumnElement[Any]
Condition = ColumnElement[bool]

_MANY_ROWS, _FEW_ROWS = 400, 50

# For None or a bool sqlite3 searches for an adapter, which is slow. It binds these at once, and stores NaN as NULL.
_PLAIN = {None: nan, True: 1, False: 0}


def const(value: int | str) -> Expression:
    """One of our own constants, written into the statement so that the planner sees it."""
    return literal_column(f"'{value}'", Text) if isinstance(value, str) else literal_column(f"{value:d}", BigInteger)


def total(value: Expression) -> Expression:
    return cast(func.coalesce(func.sum(value), const(0)), BigInteger)


def call_count(source: Any) -> Expression:
    count: Expression = source.c.measured_count + source.c.estimated_count + source.c.unpriced_count
    return count


def upsert(dialect: Dialect, table: Table) -> Any:
    return _constructs(dialect).insert(table)


def as_jsonb(dialect: Dialect, value: Expression) -> Expression:
    """For PostgreSQL only."""
    return cast(value, _constructs(dialect).JSONB)


def _constructs(dialect: Dialect) -> Any:
    """Only the dialect in use is loaded, since PostgreSQL's would slow every command on SQLite."""
    return import_module(f"sqlalchemy.dialects.{dialect.name}")


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def as_list(values: Iterable[Any]) -> str:
    """A whole list as one parameter, for `among`. The statement is then the same for any length."""
    return as_json(list(values))


def among(dialect: Dialect, parameter: str, *columns: Expression) -> Condition:
    """The columns equal an item of the list in `parameter`: a value for one column, an array for several.

    Put a text column first: otherwise SQLite seeks on the first column alone, and scans the rest.
    """
    items = _unpacked(dialect, parameter, [column.type for column in columns])
    if dialect.name != "sqlite" and len(columns) == 1:
        # One descent of the index for the whole array, where IN would make a join of it.
        return columns[0] == func.any(func.array(items.scalar_subquery()))
    return tuple_(*columns).in_(items)


def given_rows(dialect: Dialect, parameter: str, columns: Mapping[str, Any]) -> CTE:
    """The list in `parameter` as a table. Each item is an array, and `columns` has their names and types."""
    items = _unpacked(dialect, parameter, list(columns.values()))
    named = items.with_only_columns(
        *(one.label(name) for one, name in zip(items.selected_columns, columns, strict=True))
    )
    return named.cte(parameter).prefix_with("MATERIALIZED")  # type: ignore[no-any-return]


def for_each(dialect: Dialect, rows: CTE, lookup: Select[Any]) -> Select[Any]:
    """Run a lookup for each of the given rows, whose columns it refers to."""
    if dialect.name == "sqlite":
        return lookup
    # With an OFFSET it stays a subquery, and is not merged into a join with the whole table.
    found = lookup.correlate(rows).offset(const(0)).lateral()
    return select(found).select_from(rows.join(found, true()))


def by_keys(dialect: Dialect, query: Select[Any], *columns: Expression) -> Select[Any]:
    """The query's rows in which the columns equal one of the arrays in the parameter `keys`."""
    keys = given_rows(dialect, "keys", {f"key_{index}": column.type for index, column in enumerate(columns)})
    return for_each(dialect, keys, query.where(*(a == b for a, b in zip(columns, keys.c, strict=True))))


def named_rows(result: Result[Any]) -> list[Any]:
    """As named tuples, whose fields are read ten times as fast as those of SQLAlchemy's rows."""
    return list(map(_row_type(*result.keys())._make, result.all()))


@cache
def _row_type(*fields: str) -> Any:
    return namedtuple("Row", fields)


def page_of(query: Select[Any], order: Sequence[Expression], after: Any, ascending: bool, limit: int) -> Select[Any]:
    """The first rows in this order, or those that follow the row whose values in it are `after`."""
    if after:
        query = query.where(tuple_(*order) > after if ascending else tuple_(*order) < after)
    return query.order_by(*(one if ascending else one.desc() for one in order)).limit(limit)


def _unpacked(dialect: Dialect, parameter: str, types: Sequence[Any]) -> Any:
    if dialect.name == "sqlite":
        items = func.json_each(bindparam(parameter)).table_valued("value")
        value = items.c.value
        fields = [cast(func.json_extract(value, const(f"$[{i}]")), kind) for i, kind in enumerate(types)]
        return select(*(fields if len(types) > 1 else [value])).select_from(items)
    items = func.jsonb_array_elements(text(f"CAST(:{parameter} AS jsonb)")).table_valued("value")
    # PostgreSQL treats a scalar as an array of one.
    return select(*(cast(items.c.value.op("->>")(const(i)), kind) for i, kind in enumerate(types)))


class BulkInsert:
    """Writes many rows with few trips through the driver. A row is a tuple of `columns`, in the table's order."""

    def __init__(
        self,
        table: Table,
        columns: Sequence[str] = (),
        unique: Sequence[str] = (),
        *,
        replace: Sequence[str] = (),
        add: Sequence[str] = (),
    ):
        """By default a row has the table's columns and key. Of a row that exists, only `replace` and `add` change."""
        self._table, self._columns = table, columns or table.c.keys()
        assert list(self._columns) == [column.name for column in table.c if column.name in self._columns]
        self._unique = unique or table.primary_key.columns.keys()
        self._replace, self._add = [name for name in replace if name not in self._unique], add
        self._has_nulls = any(table.c[name].nullable for name in self._columns)
        self._types = [table.c[name].type for name in self._columns]
        self._is_text = [isinstance(kind, Text) for kind in self._types]
        self._statement = cache(self._build)

    @classmethod
    def adding(cls, table: Table) -> "BulkInsert":
        """For a table of sums. No two of the rows that are written together may have one key."""
        return cls(table, add=sum_columns(table))

    def __call__(self, db: Connection, rows: Sequence[tuple[Any, ...]]) -> None:
        if db.dialect.name != "sqlite":
            if rows:
                columns = map(_as_array, self._is_text, zip(*rows, strict=True))
                db.exec_driver_sql(self._statement(db.dialect, 1), tuple(columns))
            return
        # Each statement gives up the GIL and must win it back, so one row a statement would crawl on a busy server.
        start = 0
        while chunk := rows[start : start + (_MANY_ROWS if len(rows) - start >= _MANY_ROWS else _FEW_ROWS)]:
            start += len(chunk)
            values = tuple(chain.from_iterable(chunk))
            if self._has_nulls:
                values = tuple(map(_PLAIN.get, values, values))
            db.exec_driver_sql(self._statement(db.dialect, len(chunk)), values)

    def _build(self, dialect: Dialect, rows: int) -> Any:
        statement = upsert(dialect, self._table)
        changes: dict[str, Any] = {name: statement.excluded[name] for name in self._replace}
        changes |= {name: self._table.c[name] + statement.excluded[name] for name in self._add}
        if changes:
            statement = statement.on_conflict_do_update(index_elements=self._unique, set_=changes)
        else:
            statement = statement.on_conflict_do_nothing(index_elements=self._unique)
        compiled = str(statement.compile(dialect=dialect, column_keys=list(self._columns)))
        head, _, rest = compiled.partition(" VALUES ")
        if dialect.name == "sqlite":
            values = "VALUES " + ", ".join([f"({', '.join('?' * len(self._columns))})"] * rows)
        else:
            # A column to a parameter: PostgreSQL reads that much faster than rows.
            arrays = (
                "json_array_elements_text(%s::json)" if is_text else f"unnest(%s::{kind.compile(dialect)}[])"
                for is_text, kind in zip(self._is_text, self._types, strict=True)
            )
            values = f"SELECT * FROM ROWS FROM ({', '.join(arrays)})"
        return f"{head} {values} {rest[rest.index('ON CONFLICT') :]}"


def _as_array(is_text: bool, values: Sequence[Any]) -> str:
    """A list of numbers or bools in JSON differs from PostgreSQL's own array only in its brackets."""
    listed = as_json(values)
    return listed if is_text else f"{{{listed[1:-1]}}}"
