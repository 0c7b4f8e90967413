"""SQL helpers, and the few places where SQLite and PostgreSQL spell a thing differently."""

import sqlite3
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import msgspec
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Dialect,
    Table,
    Text,
    bindparam,
    case,
    cast,
    func,
    literal_column,
    select,
    text,
    tuple_,
)
from sqlalchemy.dialects import postgresql, sqlite

from aisoc_cost.cost.evidence import Outcome, Source
from aisoc_cost.cost.states import Reason, Rule, State
from aisoc_cost.ledger.schema.totals import TOTALS

Expression = ColumnElement[Any]
Condition = ColumnElement[bool]

_MANY_ROWS, _FEW_ROWS = 400, 50

# These change no value. Without them sqlite3 searches for an adapter each time, which is a tenth of filing a call.
sqlite3.register_adapter(type(None), dict[None, None]().get)
for _number in (bool, Source, Outcome):
    sqlite3.register_adapter(_number, int)
for _word in (State, Rule, Reason):
    sqlite3.register_adapter(_word, str.__str__)


def const(value: int | str) -> Expression:
    """One of our own constants, written into the statement so that the planner sees it."""
    return literal_column(f"'{value}'", Text) if isinstance(value, str) else literal_column(f"{value:d}", BigInteger)


def total(value: Expression, when: Condition | None = None) -> Expression:
    return cast(func.coalesce(func.sum(value if when is None else case((when, value))), const(0)), BigInteger)


def totals(source: Any) -> list[Expression]:
    """The sums of a rollup's columns that make a `Totals`."""
    return [total(source.c[name]).label(name) for name in TOTALS]


def call_count(source: Any) -> Expression:
    count: Expression = source.c.measured_count + source.c.estimated_count + source.c.unpriced_count
    return count


def upsert(dialect: Dialect, table: Table) -> postgresql.Insert | sqlite.Insert:
    return (sqlite if dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


def as_list(values: Iterable[Any]) -> str:
    """A whole list as one parameter, for `among`. The statement is then the same for any length."""
    return msgspec.json.encode(list(values)).decode()


def among(dialect: Dialect, parameter: str, *columns: Expression) -> Condition:
    """The columns equal an item of the list in `parameter`: a value for one column, an array for several.

    Put a text column first: otherwise SQLite seeks on the first column alone, and scans the rest.
    """
    items = _unpacked(dialect, parameter, columns)
    if dialect.name != "sqlite" and len(columns) == 1:
        # One descent of the index for the whole array, where IN would make a join of it.
        return columns[0] == func.any(func.array(items.scalar_subquery()))
    return tuple_(*columns).in_(items)


def _unpacked(dialect: Dialect, parameter: str, columns: Sequence[Expression]) -> Any:
    if dialect.name == "sqlite":
        items = func.json_each(bindparam(parameter)).table_valued("value")
        value = items.c.value
        fields = [cast(func.json_extract(value, const(f"$[{i}]")), one.type) for i, one in enumerate(columns)]
        return select(*(fields if len(columns) > 1 else [value])).select_from(items)
    items = func.jsonb_array_elements(text(f"CAST(:{parameter} AS jsonb)")).table_valued("value")
    # PostgreSQL treats a scalar as an array of one.
    return select(*(cast(items.c.value.op("->>")(const(i)), one.type) for i, one in enumerate(columns)))


class BulkInsert:
    """Writes many rows with few trips through the driver. A row is a tuple in the order of `columns`."""

    def __init__(
        self, table: Table, columns: Sequence[str] = (), unique: Sequence[str] = (), *, replace: Sequence[str] = ()
    ):
        """By default a row has the table's columns and key. Of a row that exists, only `replace` changes."""
        self._table, self._columns = table, columns or table.c.keys()
        self._unique = unique or table.primary_key.columns.keys()
        self._replace = [name for name in replace if name not in self._unique]
        self._statement = cache(self._build)

    def __call__(self, db: Connection, rows: Sequence[tuple[Any, ...]]) -> None:
        if db.dialect.name != "sqlite":
            if rows:
                db.execute(self._statement(db.dialect, 0), {"rows": as_list(rows)})
            return
        # Each statement gives up the GIL and must win it back, so one row a statement would crawl on a busy server.
        start = 0
        while chunk := rows[start : start + (_MANY_ROWS if len(rows) - start >= _MANY_ROWS else _FEW_ROWS)]:
            start += len(chunk)
            db.exec_driver_sql(self._statement(db.dialect, len(chunk)), tuple(chain.from_iterable(chunk)))

    def _build(self, dialect: Dialect, rows: int) -> Any:
        statement = upsert(dialect, self._table)
        if not self._replace:
            statement = statement.on_conflict_do_nothing(index_elements=self._unique)
        else:
            changes = {name: statement.excluded[name] for name in self._replace}
            statement = statement.on_conflict_do_update(index_elements=self._unique, set_=changes)
        if dialect.name != "sqlite":
            columns = [self._table.c[name] for name in self._columns]
            return statement.from_select(self._columns, _unpacked(dialect, "rows", columns))
        one_row = f"({', '.join('?' * len(self._columns))})"
        compiled = str(statement.compile(dialect=dialect, column_keys=list(self._columns)))
        return compiled.replace(one_row, ", ".join([one_row] * rows))
