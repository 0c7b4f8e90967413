"""The columns of a file, and the ledger's SQL for each. A row is a call, or the sum of a pruned day's like calls."""

import zlib
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

from sqlalchemy import BigInteger, Dialect, Integer, Table, bindparam, case, cast, func, literal_column, null

from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.dimensions import OF_A_CALL
from aisoc_cost.ledger import measures
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.schema.totals import COMPARISONS, TOTALS
from aisoc_cost.ledger.sql import Expression, const

# DuckDB's SQL for how many calls a row stands for.
CALL_COUNT = "measured_count + estimated_count + unpriced_count"

_FROZEN_BEFORE = bindparam("frozen_before", type_=BigInteger)


class Column(NamedTuple):
    type: str
    """DuckDB's."""
    value: Callable[[Dialect, Table], Expression]
    """From a row of `calls`, `open_calls` or `pruned_totals`."""


Columns = tuple[Column, ...]


def time_of(table: Table) -> Expression:
    return table.c["start" if "start" in table.c else "started_at"]


def _started_at(_: Dialect, table: Table) -> Expression:
    at = time_of(table)
    return case((at < _FROZEN_BEFORE, at - at % const(DAY) + const(DAY // 2)), else_=at)


def plain(name: str, kind: str) -> Column:
    """It is null where the table has no such column."""
    return Column(kind, lambda _, table: table.c.get(name, cast(null(), Integer)))


def _label(name: str) -> Column:
    return Column("VARCHAR", lambda dialect, table: measures.label(dialect, table, name))


def _sum(name: str) -> Column:
    return Column("BIGINT", lambda _, table: func.coalesce(measures.measure(table, name), const(0)))


def _of_detail(kind: str, member: str, sqlite: str, postgresql: str) -> Column:
    """From the JSON in `calls.detail`. Few calls have the member, and only theirs is parsed."""

    def value(dialect: Dialect, table: Table) -> Expression:
        if "detail" not in table.c:
            return cast(null(), Integer)
        has_member = table.c.detail.contains(f'"{member}"')
        return case((has_member, literal_column(sqlite if dialect.name == "sqlite" else postgresql)))

    return Column(kind, value)


COLUMNS = {
    "id": plain("id", "BIGINT"),
    "tenant_id": plain("tenant_id", "INTEGER"),
    # All that is known of the time of a pruned call is its UTC day. It is given that day's noon.
    "started_at": Column("BIGINT", _started_at),
    "pruned": Column("BOOLEAN", lambda _, table: time_of(table) < _FROZEN_BEFORE),
    "budgeted": Column("BOOLEAN", lambda _, table: const(0) if table is open_calls else measures.is_budgeted(table)),
    "outcome": plain("outcome", "SMALLINT"),
    "call_count": plain("call_count", "BIGINT"),
    "cost_nano": plain("cost_nano", "BIGINT"),
    "truncated": plain("truncated", "BOOLEAN"),
    **{name: plain(name, "BIGINT") for name in ("tools_digest", "system_digest", "prefix_bytes")},
    "stepped": _of_detail(
        "BOOLEAN", "steps", "json_type(detail, '$.steps') IS NOT NULL", "detail::jsonb -> 'steps' IS NOT NULL"
    ),
    "cache_write_1h_tokens": _of_detail(
        "BIGINT",
        "cache_write_1h",
        "json_extract(detail, '$.other.cache_write_1h')",
        "(detail::jsonb #>> '{other,cache_write_1h}')::bigint",
    ),
    # The rest of `Usage.other`, as JSON text.
    "other_usage": _of_detail(
        "VARCHAR",
        "other",
        "nullif(json_remove(json_extract(detail, '$.other'), '$.cache_write_1h') || '', '{}')",
        "nullif(((detail::jsonb -> 'other') - 'cache_write_1h')::text, '{}')",
    ),
    **{name: _label(name) for name in (*OF_A_CALL, "missing_rates")},
    # Never null, so that a tag which a call lacks is the same to DuckDB whether or not the call has others.
    "tags": Column("VARCHAR", lambda _, table: func.coalesce(table.c.tags, const("{}"))),
    **{name: _sum(name) for name in (*TOTALS, *COMPARISONS)},
}
# It is part of each file's name, so that no version of the program reads the files of another.
FORMAT = f"{zlib.crc32(repr([version('aisoc-cost'), *COLUMNS]).encode()):08x}"
