"""The server's one writer. It groups what callers ask for into few commits, on a thread of its own.

A proxied call waits only for its small row in `open_calls`. Filing it, with all the rollups, happens a moment later
together with its neighbours; a crash in between leaves a call of unknown outcome, never a missing one.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.ledger.database import PATIENCE_SECONDS, SILENT, Database
from aisoc_cost.ledger.write import open_calls
from aisoc_cost.ledger.write.filing import Entry, Filer
from aisoc_cost.ledger.write.open_calls import OpenCall
from aisoc_cost.ledger.write.write_thread import WriteThread

# Go ahead, wait for other calls to settle, or the refusal to raise.
Verdict = Literal["admit", "wait"] | UserError
Gate = Callable[[Connection, Sequence[OpenCall]], list[Verdict]]

# Filing has a fixed cost, so on a busy server calls are gathered for this long.
FILING_PAUSE_SECONDS = 0.05
RETRY_SECONDS = 0.25
UPKEEP_SECONDS = 2.0
GROUP_CALLS = 2_000


class _Asking(NamedTuple):
    call: OpenCall
    answer: asyncio.Future[None]


class Writer:
    def __init__(self, database: Database, filer: Filer, gate: Gate) -> None:
        self.touched: set[int] = set()
        """Tenants whose ledgers have changed. Whoever watches them empties it."""
        self._database, self._filer, self._gate = database, filer, gate
        self._thread = WriteThread()
        self._work = asyncio.Event()
        self._opening: list[_Asking] = []
        self._asking: list[_Asking] = []
        self._waiting: list[_Asking] = []
        self._batches: deque[tuple[Sequence[Entry], asyncio.Future[None]]] = deque()
        self._held: set[str] = set()
        self._unfiled: dict[str, Entry] = {}
        self._settled: list[Entry] = []
        self._released: list[str] = []
        self._readers: list[asyncio.Future[None]] = []
        self._filing = self._file_due = self._upkeep_due = self._stopping = False
        self._timer: asyncio.TimerHandle | None = None
        self._filed_at = 0.0

    async def start(self, *, alone: bool) -> None:
        """`alone` says that no other server uses this ledger, so every open call in it is left from a crash."""
        self._loop = asyncio.get_running_loop()
        await self._thread.run(self._upkeep, [], 2**62 if alone else clock.now())
        self._task = self._loop.create_task(self._run())
        self._schedule_upkeep()

    async def stop(self) -> None:
        self._stopping = self._file_due = True
        self._work.set()
        await self._task
        self._thread.close()

    @property
    def failure(self) -> str | None:
        return self._thread.failure

    def open(self, call: OpenCall) -> asyncio.Future[None]:
        """Done once the call is on disk and may be sent. Fails if it is refused, or cannot be recorded."""
        if self._thread.hung:
            raise Unavailable(SILENT)
        future = self._loop.create_future()
        self._opening.append(_Asking(call, future))
        self._work.set()
        return future

    def settle(self, tenant_id: int, evidence: Evidence) -> None:
        self._unfiled.pop(evidence.call_id, None)
        self._settled.append((tenant_id, evidence))
        self._file_soon()

    def release(self, call_id: str) -> None:
        """End a call's hold, in the same commit as whatever has been settled by then."""
        self._held.discard(call_id)
        self._unfiled.pop(call_id, None)
        self._released.append(call_id)
        self._file_soon()

    def file(self, entries: Sequence[Entry]) -> asyncio.Future[None]:
        """Done once all of the entries are on disk. If it fails, none is."""
        future = self._loop.create_future()
        self._batches.append((entries, future))
        self._work.set()
        return future

    async def caught_up(self) -> None:
        """Let a reader see every call that this server has sent or answered so far."""
        if (self._unfiled or self._settled or self._released or self._filing) and not self.failure:
            self._readers.append(future := self._loop.create_future())
            self._due()
            await asyncio.wait([future], timeout=PATIENCE_SECONDS)

    def _file_soon(self, pause: float = FILING_PAUSE_SECONDS) -> None:
        if self._waiting and self._released and not self.failure:
            self._due()
        elif self._timer is None:
            self._timer = self._loop.call_later(max(0, self._filed_at + pause - time.monotonic()), self._due)

    def _due(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._file_due = None, True
        self._work.set()

    def _schedule_upkeep(self, due: bool = False) -> None:
        self._upkeep_due = due
        if self._thread.check_hung():
            for _, future in (*self._opening, *self._asking, *self._waiting):
                _finish(future, Unavailable(SILENT))
            self._opening, self._waiting = [], []
        self._work.set()
        self._loop.call_later(UPKEEP_SECONDS, self._schedule_upkeep, True)

    async def _run(self) -> None:
        while not self._stopping or self._work.is_set():
            await self._work.wait()
            self._work.clear()
            retry_waiting = self._file_due
            if self._file_due or self._upkeep_due:
                await self._file_proxied()
            if self._opening or (self._waiting and retry_waiting):
                await self._admit()
            if self._batches:
                await self._file_batches()
            if self._upkeep_due:
                self._upkeep_due = False
                # After an outage, the other replicas need time to renew their leases before they are taken for dead.
                expired_by = clock.now() if self._thread.healthy_for(open_calls.LEASE / clock.SECOND) else 0
                with suppress(Exception):
                    await self._thread.run(self._upkeep, list(self._held), expired_by)

    async def _admit(self) -> None:
        asking, self._waiting, self._opening = self._waiting + self._opening, [], []
        self._asking = asking
        try:
            verdicts = await self._thread.run(self._open, [call for call, _ in asking])
        except Exception as error:
            for call, future in asking:
                _finish(future, error)
                # The commit may have gone through although its answer was lost.
                self.release(call.evidence.call_id)
            return
        finally:
            self._asking = []
        for waiter, verdict in zip(asking, verdicts, strict=True):
            call, future = waiter
            if verdict == "admit":
                self._held.add(call.evidence.call_id)
                self._unfiled[call.evidence.call_id] = (call.tenant_id, call.evidence)
                if future.done():
                    self.release(call.evidence.call_id)
                _finish(future)
            elif verdict != "wait":
                self.touched.add(call.tenant_id)
                _finish(future, verdict)
            elif not future.done():
                self._waiting.append(waiter)
        if self._waiting:
            self._file_soon()

    async def _file_proxied(self) -> None:
        readers, entries, released = self._readers, self._settled, self._released
        self._readers, self._settled, self._released, self._file_due = [], [], [], False
        if readers or self._upkeep_due:
            entries += self._unfiled.values()
            self._unfiled.clear()
        self._filing, self._filed_at = True, time.monotonic()
        try:
            if entries or released:
                await self._thread.run(self._file, entries, released)
        except Unavailable:
            self._settled[:0], self._released[:0] = entries, released
            self._file_soon(RETRY_SECONDS)
        except Exception:
            # Something in one entry, not the database: keep the others. Its open call will expire as unknown.
            for entry in entries:
                with suppress(Exception):
                    await self._thread.run(self._file, [entry], {entry[1].call_id}.intersection(released))
        self._filing = False
        for reader in readers:
            _finish(reader)

    async def _file_batches(self) -> None:
        group = [self._batches.popleft()]
        size = len(group[0][0])
        while self._batches and (size := size + len(self._batches[0][0])) <= GROUP_CALLS:
            group.append(self._batches.popleft())
        if self._batches:
            self._work.set()
        if len(group) > 1:
            with suppress(Exception):
                await self._thread.run(self._file, [entry for entries, _ in group for entry in entries], ())
                for _, future in group:
                    _finish(future)
        # One at a time if together they failed, so that a bad batch fails alone.
        for entries, future in group:
            try:
                if not future.done():
                    await self._thread.run(self._file, entries, ())
                _finish(future)
            except Exception as error:
                _finish(future, error)

    def _open(self, calls: list[OpenCall]) -> list[Verdict]:
        with self._database.write() as db:
            verdicts = self._gate(db, calls)
            open_calls.add(db, [call for call, verdict in zip(calls, verdicts, strict=True) if verdict == "admit"])
        self._thread.failure = None
        return verdicts

    def _file(self, entries: Sequence[Entry], released: Sequence[str]) -> None:
        with self._database.write() as db:
            self._filer.file(db, entries)
            open_calls.remove(db, released)
        # Even on a full disk, a transaction that changes nothing commits.
        if entries:
            self._thread.failure = None
        self._loop.call_soon_threadsafe(self.touched.update, {tenant_id for tenant_id, _ in entries})

    def _upkeep(self, held: list[str], expired_by: int) -> None:
        if held:
            with self._database.write() as db:
                open_calls.renew(db, held)
        with self._database.read() as db:
            abandoned = open_calls.abandoned(db, expired_by)
        if abandoned:
            self._file(abandoned, [evidence.call_id for _, evidence in abandoned])
        if self.failure:
            with self._database.write() as db:
                open_calls.probe(db)
            self._thread.failure = None


def _finish(future: asyncio.Future[None], error: Exception | None = None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(None)
    else:
        future.set_exception(error)
