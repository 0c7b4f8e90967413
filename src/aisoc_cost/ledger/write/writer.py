"""The server's one writer: it opens calls, files them when they end, and files batches, all on one thread.

A proxied call waits only for its small row in `open_calls`. It is filed once, a moment after it ends, together with
its neighbours. A crash in between leaves a call of unknown outcome, never a missing one.
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.ledger.database import PATIENCE_SECONDS, SILENT, Database
from aisoc_cost.ledger.rows import CallKey, Entry
from aisoc_cost.ledger.write import open_calls
from aisoc_cost.ledger.write.backlog import Backlog
from aisoc_cost.ledger.write.filing import Filer
from aisoc_cost.ledger.write.group_commit import GroupCommit
from aisoc_cost.ledger.write.leases import Leases
from aisoc_cost.ledger.write.open_calls import OpenCall
from aisoc_cost.ledger.write.write_thread import WriteThread

# Go ahead, ask again once other calls have been filed, or the refusal to raise.
Decision = Literal["admit", "wait"] | UserError
# Judges calls, oldest first, inside the transaction that opens them.
Gate = Callable[[Connection, Sequence[OpenCall]], list[Decision]]

TICK_SECONDS = 2.0


class _Batch(NamedTuple):
    entries: Sequence[Entry]
    moved: Collection[CallKey]


class Writer:
    def __init__(self, database: Database, filer: Filer, gate: Gate) -> None:
        self._database, self._filer, self._gate = database, filer, gate
        self._thread = WriteThread()
        self._opening = GroupCommit(self._thread, self._open)
        self._batches = GroupCommit(self._thread, self._file_batches)
        self._backlog = Backlog(self._thread, self._file)
        self._leases = Leases(database, self._thread, self._file)

    async def start(self, *, alone: bool) -> None:
        """`alone` says that no other server uses this ledger."""
        self._loop = asyncio.get_running_loop()
        await self._leases.take_over(alone=alone)
        self._jobs = [self._loop.create_task(job) for job in (self._keep_up(), self._watch_for_hangs())]

    async def stop(self) -> None:
        for part in (self._opening, self._batches, self._backlog):
            await part.finish()
        for job in self._jobs:
            job.cancel()
        self._thread.close()

    @property
    def failure(self) -> str | None:
        return self._thread.failure

    async def open(self, call: OpenCall) -> None:
        """Returns once the call is on disk and may be sent. Raises if it is refused, or cannot be recorded."""
        if self._thread.hung:
            raise Unavailable(SILENT)
        try:
            while (decision := await self._opening.submit(call)) == "wait":
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await self._backlog.next_round(hurry=True)
        except TimeoutError:
            raise Unavailable(SILENT) from None
        except BaseException:
            # The commit may have gone through although its answer was lost.
            self.release(call.evidence.call_id)
            raise
        if isinstance(decision, UserError):
            raise decision
        self._leases.held.add(call.evidence.call_id)

    def settle(self, tenant_id: int, evidence: Evidence) -> None:
        self._backlog.add((tenant_id, evidence))

    def release(self, call_id: str) -> None:
        """End a call's hold, in the same commit as whatever has been settled by then."""
        self._leases.held.discard(call_id)
        self._backlog.release(call_id)

    def file(self, entries: Sequence[Entry], *, moved: Collection[CallKey] = ()) -> asyncio.Future[set[CallKey]]:
        """Done once all of the entries are on disk. If it fails, none is. `Filer.file` has the rest."""
        return self._batches.submit(_Batch(entries, moved), len(entries))

    async def caught_up(self) -> None:
        """Wait until the calls that this server has answered are filed. That comes no sooner for being waited for."""
        if not self.failure and not (filed := self._backlog.filed()).done():
            await asyncio.wait([filed], timeout=PATIENCE_SECONDS)

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            with suppress(Exception):  # The thread has logged it.
                await self._leases.keep()
                if self.failure:
                    async with self._thread.turn:
                        await self._thread.run(self._probe)

    async def _watch_for_hangs(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if self._thread.check_hung():
                self._opening.fail(Unavailable(SILENT))

    def _open(self, calls: list[OpenCall]) -> list[Decision]:
        # A call that has had to wait goes ahead of newer ones.
        by_age = sorted(calls, key=lambda call: call.evidence.started_at)
        with self._database.write() as db:
            decisions = dict(zip(map(id, by_age), self._gate(db, by_age), strict=True))
            open_calls.add(db, [call for call in calls if decisions[id(call)] == "admit"])
        self._thread.failure = None
        return [decisions[id(call)] for call in calls]

    def _file_batches(self, batches: list[_Batch]) -> list[set[CallKey]]:
        entries = [entry for batch in batches for entry in batch.entries]
        conflicts = self._file(entries, (), [key for batch in batches for key in batch.moved])
        return [conflicts and conflicts & {(one, call.call_id) for one, call in batch.entries} for batch in batches]

    def _file(
        self, entries: Sequence[Entry], released: Collection[str], moved: Collection[CallKey] = ()
    ) -> set[CallKey]:
        with self._database.write() as db:
            conflicts = self._filer.file(db, entries, moved=moved)
            open_calls.remove(db, released)
        # Even on a full disk, a transaction that changes nothing commits.
        if entries:
            self._thread.failure = None
        return conflicts

    def _probe(self) -> None:
        with self._database.write() as db:
            open_calls.probe(db)
        self._thread.failure = None
