"""Dropping a caller who has stopped reading a stream, without setting a timer for every chunk."""

import asyncio
import time
from typing import Any

STALL_SECONDS = 60


class Stall:
    """Its block raises TimeoutError once a single send has taken STALL_SECONDS."""

    def __init__(self) -> None:
        self.sending_since: float | None = None
        self._timeout = asyncio.timeout(None)
        self.expired = self._timeout.expired

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._check()

    async def __aexit__(self, *failure: Any) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(*failure)

    def _check(self) -> None:
        left = STALL_SECONDS - (time.monotonic() - self.sending_since if self.sending_since else 0)
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check)
        else:
            self._timeout.reschedule(0)
