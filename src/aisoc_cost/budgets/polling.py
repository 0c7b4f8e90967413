"""Repeating a check in the background, so that it takes about 2% of a core however much there is to check."""

import asyncio
import logging
import time
from collections.abc import Callable

from aisoc_cost.errors import Unavailable

PAUSE_PER_CPU_SECOND = 50

log = logging.getLogger(__name__)


async def poll(check: Callable[[], None], subject: str, shortest_pause: float, longest_pause: float) -> None:
    """Runs until it is cancelled. A check that fails is tried again after the shortest pause."""

    def cpu_seconds() -> float:
        began = time.thread_time()
        check()
        return time.thread_time() - began

    while True:
        took = 0.0
        try:
            took = await asyncio.to_thread(cpu_seconds)
        except Unavailable:
            pass
        except Exception:
            log.exception("The %s could not be checked", subject)
        await asyncio.sleep(min(max(shortest_pause, took * PAUSE_PER_CPU_SECOND), longest_pause))
