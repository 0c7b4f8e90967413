"""Proxied calls that have ended and are not yet filed. No caller waits for them, so they are kept until they are."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from aisoc_cost.errors import Unavailable
from aisoc_cost.ledger.rows import Entry
from aisoc_cost.ledger.write.write_thread import WriteThread

# Filing has a fixed cost, so on a busy server calls are gathered for this long.
PAUSE_SECONDS = 0.05
RETRY_SECONDS = 0.25


class Backlog:
    def __init__(self, thread: WriteThread, file: Callable[[Sequence[Entry], Collection[str]], object]) -> None:
        """`file` stores entries, and closes the open calls with the given ids, in one transaction."""
        self._thread, self._file = thread, file
        self._entries: list[Entry] = []
        self._released: list[str] = []
        self._waiting: list[asyncio.Future[None]] = []
        self._in_round: list[asyncio.Future[None]] | None = None
        """While a round is being written, those who wait for it."""
        self._hurried = False
        self._filed_at = 0.0
        self._pause: asyncio.Future[None] | None = None
        self._task: asyncio.Task[None] | None = None

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._wake()

    def release(self, call_id: str) -> None:
        self._released.append(call_id)
        self._wake()

    def next_round(self, *, hurry: bool = False) -> asyncio.Future[None]:
        """Done once all that is here now has been tried. With `hurry`, a released call cuts the pause short."""
        self._waiting.append(done := asyncio.get_running_loop().create_future())
        self._hurried |= hurry
        self._wake()
        return done

    def filed(self) -> asyncio.Future[None]:
        """Done once the calls that have ended so far are filed, or have failed to be."""
        if self._entries or self._released:
            return self.next_round()
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self._in_round is None:
            done.set_result(None)
        else:
            self._in_round.append(done)
        return done

    async def finish(self) -> None:
        """One last try. What the database refuses stays open, and is filed as unknown once its lease runs out."""
        if self._task:
            await self.next_round(hurry=True)
            self._task.cancel()

    def _wake(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.get_running_loop().create_task(self._drain())
        elif self._pause and self._is_urgent():
            _end(self._pause)

    def _is_urgent(self) -> bool:
        return self._hurried and bool(self._released) and not self._thread.failure

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while self._entries or self._released or self._waiting:
            left = self._filed_at + (RETRY_SECONDS if self._thread.failure else PAUSE_SECONDS) - time.monotonic()
            if left > 0 and not self._is_urgent():
                self._pause = loop.create_future()
                loop.call_later(left, _end, self._pause)
                await self._pause
            async with self._thread.turn:
                await self._round()

    async def _round(self) -> None:
        entries, released, self._in_round = self._entries, self._released, self._waiting
        self._entries, self._released, self._waiting, self._hurried = [], [], [], False
        self._filed_at = time.monotonic()
        try:
            if entries or released:
                await self._thread.run(self._file, entries, released)
        except Unavailable:
            self._entries[:0], self._released[:0] = entries, released
        except Exception:
            # The fault is in one entry: keep the others. Its open call will expire, and be filed as unknown.
            for entry in entries:
                with suppress(Exception):
                    await self._thread.run(self._file, [entry], {entry[1].call_id}.intersection(released))
        for done in self._in_round:
            _end(done)
        self._in_round = None


def _end(wait: asyncio.Future[None]) -> None:
    if not wait.done():
        wait.set_result(None)
