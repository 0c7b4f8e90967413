"""Noticing that a stream's caller or its provider has stalled, without setting a timer for every chunk."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.types import Receive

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


async def abandoned(receive: Receive, received: Callable[[], int]) -> None:
    """Returns once the caller has left, and the provider has sent nothing for STALL_SECONDS."""
    seen_bytes, since = received(), time.monotonic()
    while True:
        await asyncio.sleep(STALL_SECONDS / 12)
        if received() != seen_bytes:
            seen_bytes, since = received(), time.monotonic()
        elif time.monotonic() - since >= STALL_SECONDS and await hangs_up_within(receive, 0.001):
            return


async def hangs_up_within(receive: Receive, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(receive(), seconds)
        return True
    return False
