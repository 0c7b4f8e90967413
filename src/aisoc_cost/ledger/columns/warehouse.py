"""Parquet files for a warehouse: one for each UTC day, which carries the version of its slice.

Unlike the cache's files, these have a format that the manual promises, and keep a count that is not known as null.
"""

from pathlib import Path

from sqlalchemy import Connection, Dialect, Table, Text, case, cast, null

from aisoc_cost.cost.evidence import Outcome
from aisoc_cost.cost.states import State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import UserError, first_line
from aisoc_cost.ledger import measures
from aisoc_cost.ledger.columns import duck, loading
from aisoc_cost.ledger.columns.duck import literal
from aisoc_cost.ledger.columns.layout import COLUMNS, Column, plain
from aisoc_cost.ledger.columns.slices import Slice
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.selection import Query, extents
from aisoc_cost.ledger.sql import Expression, call_count, const


def _status(_: Dialect, table: Table) -> Expression:
    names = {const(one): const(one.name.lower()) for one in Outcome}
    return case(names, value=table.c.outcome) if table is calls else cast(null(), Text)


def _money(state: State) -> Column:
    def value(_: Dialect, table: Table) -> Expression:
        return case((table.c.state == const(state), measures.measure(table, f"{state}_nano")))

    return Column("BIGINT", value)


_LABELS = ("key", "user", "run_id", "case_id", "step", "provider", "model", "resolved_model")
_COLUMNS = {
    "call_id": plain("call_id", "VARCHAR"),
    **{name: COLUMNS[name] for name in ("started_at", "pruned", "state", "basis")},
    "measured_nano": _money(State.MEASURED),
    "estimated_nano": _money(State.ESTIMATED),
    "call_count": Column("BIGINT", lambda _, table: table.c.call_count if table is calls else call_count(table)),
    "status": Column("VARCHAR", _status),
    **{name: COLUMNS[name] for name in (*_LABELS, "source", "api", "service_tier", "error")},
    "tags": plain("tags", "VARCHAR"),
    **{
        f"{kind}_tokens": plain(f"{kind}_tokens", "BIGINT") for kind in ("input", "cache_read", "cache_write", "output")
    },
    "latency_ms": plain("latency_ms", "BIGINT"),
}


class Warehouse:
    def __init__(self, folder: Path) -> None:
        self._duck = duck.start(folder)

    def close(self) -> None:
        self._duck.close()

    def version(self, path: Path) -> int | None:
        """None if there is no such file, or it is not one that `write` made."""
        from duckdb import Error

        try:
            found = f"SELECT decode(value) FROM parquet_kv_metadata({duck.file(path)}) WHERE key = 'aisoc_cost_version'"
            row = self._duck.execute(found).fetchone()
        except Error:
            return None
        return int(row[0]) if row else None

    def agrees(self, path: Path, totals: Totals) -> bool:
        """The file has this money and this many calls in each state."""
        sums = "state, sum(coalesce(measured_nano, estimated_nano, 0)), sum(call_count)"
        rows = self._duck.execute(f"SELECT {sums} FROM read_parquet({duck.file(path)}) GROUP BY state").fetchall()
        expected = [
            (State.MEASURED, totals.measured_nano, totals.measured_count),
            (State.ESTIMATED, totals.estimated_nano, totals.estimated_count),
            (State.NOT_MEASURED, 0, totals.unpriced_count),
        ]
        return set(rows) == {row for row in expected if row[-1]}

    def write(self, db: Connection, day: Slice, path: Path) -> None:
        """The file takes the place of an earlier one at a stroke. Calls in flight are left for a later export."""
        from duckdb import IOException

        columns, partial = tuple(_COLUMNS.values()), path.with_suffix(".partial")
        whole_day = extents(db, Query(day.tenant_id, day.start, day.end))
        pieces = (piece for one in whole_day for piece in loading.between(db, one, day.start, day.end, columns, {}))
        try:
            loading.load(self._duck, "calls", _COLUMNS, pieces)
            # A row with no state only moves calls that schema 0001 pruned to their run or case.
            self._duck.execute(f"""
                COPY (
                    SELECT * REPLACE (make_timestamptz(started_at) AS started_at, tags::JSON AS tags)
                    FROM calls WHERE state IS NOT NULL ORDER BY started_at, call_id
                ) TO {literal(str(partial))} (FORMAT parquet, KV_METADATA {{aisoc_cost_version: '{day.version}'}})
            """)
            partial.rename(path)
        except (IOException, OSError) as error:
            raise UserError(f"Cannot write {path}: {first_line(error)}") from None
        finally:
            partial.unlink(missing_ok=True)
