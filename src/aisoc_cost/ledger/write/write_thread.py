"""The thread on which a server writes, and what it has shown of the ledger's health."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.ledger.database import PATIENCE_SECONDS, SILENT

T = TypeVar("T")

log = logging.getLogger(__name__)


class WriteThread:
    def __init__(self) -> None:
        self.failure: str | None = None
        """Why the last write failed, until one succeeds."""
        self.hung = False
        self.turn = asyncio.Lock()
        """Held by whoever is writing. It is fair, so opening calls, filing them and batches take turns."""
        self._executor = ThreadPoolExecutor(1, "ledger-writer")
        self._busy_since: float | None = None
        self._failed_at = -float("inf")

    async def call(self, work: Callable[..., T], *arguments: Any) -> T:
        self._busy_since = time.monotonic()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, work, *arguments)
        except Unavailable as error:
            self._fail(str(error))
            raise
        except UserError:
            raise
        except Exception:
            log.exception("A write to the ledger failed")
            raise
        finally:
            self._busy_since, self.hung = None, False

    def check_hung(self) -> bool:
        """A write that neither ends nor fails cannot be called back, but nobody need wait behind it."""
        if self._busy_since and time.monotonic() - self._busy_since > PATIENCE_SECONDS:
            self.hung = True
            self._fail(SILENT)
        return self.hung

    def healthy_for(self, seconds: float) -> bool:
        return not self.failure and time.monotonic() - self._failed_at > seconds

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _fail(self, problem: str) -> None:
        if self.failure != problem:
            log.error("%s", problem)
        self.failure, self._failed_at = problem, time.monotonic()
