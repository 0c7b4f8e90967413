"""Repeating a check in the background, so that it takes about 2% of a core however much there is to check."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator

from aisoc_cost.errors import Unavailable

PAUSE_PER_CPU_SECOND = 50

log = logging.getLogger(__name__)


async def poll(check: Callable[[], Iterator[None]], subject: str, shortest_pause: float, longest_pause: float) -> None:
    """Runs until it is cancelled. A check yields after each step, and pauses there so that calls never wait long.

    The pauses of one round add up to no less than `shortest_pause`, and no more than `longest_pause`.
    """
    while True:
        steps, paused = check(), 0.0
        try:
            while (took := await asyncio.to_thread(_cpu_seconds, steps)) is not None:
                await asyncio.sleep(pause := min(took * PAUSE_PER_CPU_SECOND, longest_pause - paused))
                paused += pause
        except Unavailable:
            pass
        except Exception:
            log.exception("The %s could not be checked", subject)
        await asyncio.sleep(shortest_pause - paused)


def _cpu_seconds(steps: Iterator[None]) -> float | None:
    """Take the next step. None if there is none."""
    began = time.thread_time()
    for _ in steps:
        return time.thread_time() - began
    return None
