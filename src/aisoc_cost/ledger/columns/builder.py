"""Keeping the files current, in the background. It only reads the ledger, so it holds up no call."""

import asyncio
import logging
from pathlib import Path

from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.errors import first_line
from aisoc_cost.ledger.columns import slices
from aisoc_cost.ledger.columns.duck import literal
from aisoc_cost.ledger.columns.layout import COLUMNS
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.columns.slices import Slice
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.selection import Query

PAUSE_SECONDS, PAUSE_AFTER_FAILURE_SECONDS = 1, 60
# A round is cut short after this many files, so that a long backlog does not keep the newest calls waiting.
FILES_A_ROUND = 20
SLICES_A_PAUSE = 1_000
_SECONDS_A_FILE = 3_600

log = logging.getLogger(__name__)


class Builder:
    def __init__(self, database: Database) -> None:
        self._database, self._files = database, database.column_files
        self._seen: set[Slice] = set()
        self._kept: set[str] | None = None

    async def run(self) -> None:
        while True:
            try:
                pause = await self._round()
            except Exception as error:  # Answers are exact without the files, so nothing here may stop the server.
                log.warning("The column files cannot be built, so questions will be slower: %s", first_line(error))
                pause = PAUSE_AFTER_FAILURE_SECONDS
            await asyncio.sleep(pause)

    async def _round(self) -> float:
        """Gives the seconds to wait before the next. With many tenants a look takes longer, and so does the wait."""
        due = await asyncio.to_thread(self.due)
        for one in due[:FILES_A_ROUND]:
            await asyncio.to_thread(self.build, one)
        return 0 if len(due) > FILES_A_ROUND else PAUSE_SECONDS * (1 + len(self._seen) // SLICES_A_PAUSE)

    def due(self) -> list[Slice]:
        """The slices that lack a file, the newest first, except those still changing. Stale files are deleted."""
        with self._database.read() as db:
            current = slices.every(db)
        found, now = self._files.find(current), clock.now()
        if (paths := set(found.values())) != self._kept:
            self._files.keep_only(paths)
        unchanged, self._seen, self._kept = self._seen, set(current), paths
        return [one for one in current if one in unchanged and one not in found and one.is_due(now)]

    def build(self, one: Slice) -> None:
        with self._database.read() as db:
            if one in slices.overlapping(db, one.tenant_id, one.start, one.end):
                self._files.add(one, lambda path: _write(db, one, path))
                self._kept = None


def _write(db: Connection, one: Slice, path: Path) -> None:
    columns = ", ".join(f'"{name}"' for name in COLUMNS)
    with Scan(db, Query(one.tenant_id, one.start, one.end), in_flight=False, seconds=_SECONDS_A_FILE) as calls:
        calls.select(f"COPY (SELECT {columns} FROM calls) TO {literal(str(path))} (FORMAT parquet, COMPRESSION lz4)")
