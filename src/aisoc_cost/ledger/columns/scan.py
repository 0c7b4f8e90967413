"""A query's calls as a view in DuckDB: the slices that have a current file, and the rest straight from the ledger."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Self, TypeVar

from sqlalchemy import Connection

from aisoc_cost.cost.clock import DAY, NEVER
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.errors import Unavailable, first_line
from aisoc_cost.ledger.columns import dimensions, duck, loading, slices
from aisoc_cost.ledger.columns.files import Files
from aisoc_cost.ledger.columns.layout import COLUMNS, Column, Columns
from aisoc_cost.ledger.columns.slices import Slice
from aisoc_cost.ledger.database import SCAN_SECONDS, too_slow
from aisoc_cost.ledger.selection import Extent, Query, extents

T = TypeVar("T")


class Scan:
    """Runs DuckDB's SQL over the view `calls`, which holds the query's calls as the ledger's transaction sees them.

    The view has those of `layout.COLUMNS` that the SQL names, so `*` does not stand for them all.
    """

    def __init__(self, db: Connection, query: Query, *, in_flight: bool = True, seconds: float = SCAN_SECONDS) -> None:
        self._db, self._query, self._in_flight, self._seconds = db, query, in_flight, seconds
        self._files, self._extents = Files.of(db), extents(db, query)
        self._loaded: set[str] = set()

    def __enter__(self) -> Self:
        self._duck, self._deadline = self._files.cursor(), time.monotonic() + self._seconds
        self._timer = threading.Timer(self._seconds, self._duck.interrupt)
        self._timer.daemon = True
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._duck.close()

    @property
    def has_cancelling_rows(self) -> bool:
        """The days that schema 0001 pruned have rows that subtract from others, so a group can come to no calls."""
        return any(extent.since < extent.pruned_by_0001 * DAY for extent in self._extents)

    def dimension(self, name: str) -> dimensions.Dimension:
        return dimensions.dimension(name, self._extents, self._query.time_zone)

    def matching(self, filters: Filters) -> str:
        return dimensions.matching(filters, self._extents, self._query.time_zone)

    def label(self, name: str) -> str:
        return self.dimension(name).text

    def select(self, sql: str) -> list[tuple[Any, ...]]:
        from duckdb import InterruptException, IOException, OutOfMemoryException

        try:
            try:
                return self._run(sql)
            except IOException:
                # A file has been deleted since it was found, as when a newer one takes its place. Look again.
                self._loaded = set()
                return self._run(sql)
            except OutOfMemoryException:
                # DuckDB 2.0 cannot move groups to disk if it reads them from a union, but it can from one table.
                self._duck.execute("CREATE OR REPLACE TEMP TABLE in_one_table AS FROM calls")
                self._duck.execute("CREATE OR REPLACE TEMP VIEW calls AS FROM in_one_table")
                return self._run(sql)
        except InterruptException:
            raise too_slow() from None
        except (IOException, OutOfMemoryException) as error:
            raise Unavailable(f"The calls cannot be read: {first_line(error)}") from error

    def _run(self, sql: str) -> list[tuple[Any, ...]]:
        chosen = self.matching(self._query.filters) + (" AND budgeted" if self._query.budgeted else "")
        named = COLUMNS.keys() & {*self._loaded, *re.findall(r"\w+", f"{sql} {chosen}")} or {"id"}
        if not named <= self._loaded:
            rows = self._rows({name: column for name, column in COLUMNS.items() if name in named})
            self._duck.execute(f"CREATE OR REPLACE TEMP VIEW calls AS FROM ({rows}) WHERE {chosen}")
            self._loaded = named
        return self._duck.execute(self._in_time(sql)).fetchall()

    def _rows(self, columns: dict[str, Column]) -> str:
        """The SQL for the calls of the query's time, once those that are in no file have been loaded."""
        files: dict[Slice, str] = {}
        wanted = tuple(columns.values())
        pieces = (piece for extent in self._extents for piece in self._in_no_file(extent, wanted, files))
        loading.load(self._duck, "in_no_file", columns, map(self._in_time, pieces))
        since, until = self._query.since or 0, NEVER if self._query.until is None else self._query.until
        paths = defaultdict(list)
        for one, path in reversed(files.items()):
            is_inside = since <= one.start and one.end <= until
            paths["true" if is_inside else f"started_at >= {since} AND started_at < {until}"].append(duck.file(path))
        listed = ", ".join(f'"{name}"' for name in columns)
        return "FROM in_no_file" + "".join(
            f" UNION ALL SELECT {listed} FROM read_parquet([{', '.join(some)}], hive_partitioning = false) WHERE {only}"
            for only, some in paths.items()
        )

    def _in_no_file(self, extent: Extent, columns: Columns, files: dict[Slice, str]) -> Iterator[loading.Piece]:
        """Adds to `files` those that hold the rest of the tenant's calls."""
        db, filters, by = self._db, self._query.filters, loading.lookup(self._query)
        if self._in_flight and extent.has_open_calls:
            yield loading.in_flight(db, extent, columns)
        if by and loading.are_few(db, extent, by):
            yield from loading.by_index(db, extent, by, columns)
            return
        since, until = extent.whole_pruned_days
        for one, path in self._files.find(slices.overlapping(db, extent.tenant_id, since, until)).items():
            if one.end > since:
                yield from loading.between(db, extent, since, one.start, columns, filters)
                files[one], since = path, one.end
        yield from loading.between(db, extent, since, until, columns, filters)

    def _in_time(self, step: T) -> T:
        """The timer can stop only what DuckDB is doing at that moment."""
        if time.monotonic() > self._deadline:
            raise too_slow()
        return step
