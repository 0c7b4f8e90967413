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
        self.entries: list[Entry] = []
        self.released: list[str] = []
        """Both keep each item until it is on disk."""
        self._waiting: list[asyncio.Future[None]] = []
        self._in_round: list[asyncio.Future[None]] | None = None
        """While a round is being written, those who wait for it."""
        self._being_written = (0, 0)
        """How many entries and released calls that round has."""
        self._hurried = False
        self._filed_at = 0.0
        self._pause: asyncio.Future[None] | None = None
        self._task: asyncio.Task[None] | None = None

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._wake()

    def release(self, call_id: str) -> None:
        self.released.append(call_id)
        self._wake()

    def next_round(self, *, hurry: bool = False) -> asyncio.Future[None]:
        """Done once all that is here now has been tried. With `hurry`, a released call cuts the pause short."""
        self._waiting.append(done := asyncio.get_running_loop().create_future())
        self._hurried |= hurry
        self._wake()
        return done

    def filed(self) -> asyncio.Future[None]:
        """Done once the calls that have ended so far are filed, or have failed to be."""
        if (len(self.entries), len(self.released)) != self._being_written:
            return self.next_round()
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self._in_round is None:
            done.set_result(None)
        else:
            self._in_round.append(done)
        return done

    async def finish(self) -> None:
        """Returns once nothing is left, however long the ledger is out."""
        if self._task:
            await asyncio.shield(self._task)

    def _wake(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.get_running_loop().create_task(self._drain())
        elif self._pause and self._is_urgent():
            _end(self._pause)

    def _is_urgent(self) -> bool:
        return self._hurried and len(self.released) > self._being_written[1] and not self._thread.failure

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while self.entries or self.released or self._waiting:
            left = self._filed_at + (RETRY_SECONDS if self._thread.failure else PAUSE_SECONDS) - time.monotonic()
            if left > 0 and not self._is_urgent():
                self._pause = loop.create_future()
                loop.call_later(left, _end, self._pause)
                await self._pause
            async with self._thread.turn:
                await self._round()

    async def _round(self) -> None:
        entries, released = list(self.entries), list(self.released)
        self._in_round, self._waiting, self._hurried = self._waiting, [], False
        self._being_written, self._filed_at = (len(entries), len(released)), time.monotonic()
        with suppress(Unavailable):
            await self._write(entries, released)
            del self.entries[: len(entries)], self.released[: len(released)]
        for done in self._in_round:
            _end(done)
        self._in_round, self._being_written = None, (0, 0)

    async def _write(self, entries: list[Entry], released: list[str]) -> None:
        """After an outage all of it is tried again, since filing an entry twice changes nothing."""
        if not (entries or released) or await self._accepted(entries, released):
            return
        # The fault is in one entry. Its open call stays, to expire and be filed as unknown.
        rejected = {entry[1].call_id for entry in entries if not await self._accepted([entry], ())}
        await self._accepted((), set(released) - rejected)

    async def _accepted(self, entries: Sequence[Entry], released: Collection[str]) -> bool:
        try:
            await self._thread.call(self._file, entries, released)
        except Unavailable:
            raise
        except Exception:
            return False
        return True


def _end(wait: asyncio.Future[None]) -> None:
    if not wait.done():
        wait.set_result(None)
