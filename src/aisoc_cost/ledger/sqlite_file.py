"""What the writers of a SQLite ledger share, in any process: the turn to write, and the write-ahead log.

SQLite would copy its log into the ledger during whichever commit fills it. For scattered rows that can take a second,
so it is done here, beside the writers.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Engine

from aisoc_cost.errors import Unavailable
from aisoc_cost.ledger.engines import LOG_BYTES

_FAR_BEHIND_BYTES = 2 * LOG_BYTES
_RETRY_SECONDS, _TRIES = 0.02, 50


class SqliteFile:
    def __init__(self, path: Path, engine: Engine) -> None:
        self._folder, self._log, self._engine = path.parent, Path(f"{path}-wal"), engine
        self._thread = ThreadPoolExecutor(1, "ledger-checkpoint")
        self._checkpoint: Future[None] | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        """SQLite's own lock is polled with ever longer sleeps, so a long job elsewhere would starve the proxy."""
        try:
            folder = os.open(self._folder, os.O_RDONLY)
        except OSError as error:
            raise Unavailable(f"The ledger cannot be written: {error.strerror}") from error
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def checkpoint_if_due(self) -> None:
        """It returns at once. A checkpoint that fails is tried again, and a failing disk shows in the next write."""
        if (self._checkpoint is None or self._checkpoint.done()) and self._log_bytes() > LOG_BYTES:
            self._checkpoint = self._thread.submit(self._copy_log)

    def wait_if_behind(self) -> None:
        """Readers can keep the log from starting again for as long as a job goes on writing."""
        if self._log_bytes() > _FAR_BEHIND_BYTES:
            self.wait_for_checkpoint()

    def wait_for_checkpoint(self) -> None:
        if self._checkpoint:
            wait([self._checkpoint])

    def _log_bytes(self) -> int:
        with suppress(OSError):
            return self._log.stat().st_size
        return 0

    def _copy_log(self) -> None:
        """The log starts again only once all of it is copied, so writers wait for the pages that came last."""
        for _ in range(_TRIES):
            if self._copy() and self._copy():
                with self.turn():
                    self._copy()
                return
            time.sleep(_RETRY_SECONDS)

    def _copy(self) -> bool:
        """False if a reader still needs a part of the log, or another process is copying it."""
        with self._engine.connect() as db:
            is_busy, pages, copied = db.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()
        return not is_busy and copied == pages
