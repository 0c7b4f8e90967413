"""The server's one writer: it opens calls, files them when they end, and files batches, all on one thread.

A proxied call waits only for its small row in `open_calls`. It is filed once, a moment after it ends, together with
its neighbours. A crash in between leaves a call of unknown outcome, never a missing one.
"""

import asyncio
import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from sqlalchemy import Connection

from aisoc_cost.cost import wording
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.database import PATIENCE_SECONDS, SILENT, Database
from aisoc_cost.ledger.rows import CallKey, Entry
from aisoc_cost.ledger.write import open_calls
from aisoc_cost.ledger.write.backlog import RETRY_SECONDS, Backlog
from aisoc_cost.ledger.write.filing import Filer, refuse_pruned_days
from aisoc_cost.ledger.write.group_commit import GROUP_CALLS, GroupCommit
from aisoc_cost.ledger.write.leases import Leases
from aisoc_cost.ledger.write.open_calls import OpenCall
from aisoc_cost.ledger.write.unfiled import Unfiled, UnfiledFolder
from aisoc_cost.ledger.write.write_thread import WriteThread

# The call as it is admitted, "wait" to ask again once other calls have been filed, or the refusal to raise.
Decision = OpenCall | Literal["wait"] | UserError

TICK_SECONDS = 2.0
# A server that is stopping gives the ledger this long, and then puts what is left in a file while it tries on.
SAVE_AFTER_SECONDS = 1.0

log = logging.getLogger(__name__)


class Gate(Protocol):
    def judge(self, db: Connection, calls: Sequence[OpenCall]) -> list[Decision]:
        """Called inside the transaction that opens the calls. The oldest come first."""

    def note_filed(self, db: Connection, entries: Sequence[Entry]) -> None:
        """Called inside the transaction that files calls, with their tenants locked."""


class _Batch(NamedTuple):
    entries: Sequence[Entry]
    moved: Collection[CallKey]
    released: Collection[str]


class Writer:
    def __init__(self, database: Database, filer: Filer, gate: Gate) -> None:
        self._database, self._filer, self._gate = database, filer, gate
        self._thread = WriteThread()
        self._opening = GroupCommit(self._thread, self._open)
        self._batches = GroupCommit(self._thread, self._file_batches)
        self._backlog = Backlog(self._thread, self._file)
        self._leases = Leases(database, self._thread, self._file)

    async def start(self, data_dir: Path, *, alone: bool) -> None:
        """`alone` says that no other server uses this ledger."""
        await self._thread.call(self._recover, data_dir, alone)
        self._jobs = [asyncio.create_task(job) for job in (self._renew_and_probe(), self._watch_for_hangs())]

    async def stop(self, give_up: asyncio.Event) -> None:
        """Write all that is left, or else keep it for the next start. Raises UserError if neither can be done."""
        for job in self._jobs:
            job.cancel()
        finishing, waiting = asyncio.create_task(self._finish()), asyncio.create_task(give_up.wait())
        saved = problem = None
        if not (await asyncio.wait([finishing], timeout=SAVE_AFTER_SECONDS))[0]:
            # This comes before the wait, since whoever asked the server to stop may kill it at any moment.
            left = Unfiled(list(self._backlog.entries), list(self._backlog.released), list(self._leases.held))
            calls = wording.counted(len({call.call_id for _, call in left.entries}))
            try:
                saved = self._unfiled.save(left)
                log.warning("The ledger does not answer, so %s keeps %s for the next start. Trying on.", saved, calls)
            except UserError as error:
                problem = UserError(f"The ledger did not answer, and the cost of {calls} is lost. {error}")
            await asyncio.wait([finishing, waiting], return_when=asyncio.FIRST_COMPLETED)
        finished = finishing.done()
        for task in (finishing, waiting):
            task.cancel()
        self._thread.close()
        if finished and saved:
            saved.unlink(missing_ok=True)
            log.info("The ledger is back, and has every call.")
        if problem and not finished:
            raise problem

    @property
    def failure(self) -> str | None:
        return self._thread.failure

    async def open(self, call: OpenCall) -> OpenCall:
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
        if not call.hold.lasting:
            self._leases.held.add(call.evidence.call_id)
        return decision

    def settle(self, tenant_id: int, evidence: Evidence) -> None:
        self._backlog.add((tenant_id, evidence))

    def release(self, call_id: str) -> None:
        """End a call's hold, in the same commit as whatever has been settled by then."""
        self._leases.held.discard(call_id)
        self._backlog.release(call_id)

    async def file(
        self, entries: Sequence[Entry], *, moved: Collection[CallKey] = (), released: Collection[str] = ()
    ) -> set[CallKey]:
        """Returns once all of the entries are on disk. `Filer.file` describes `moved` and the result.

        They go in several commits, so that no proxied call waits for them all. An outage may therefore leave some of
        them stored, and filing those again changes nothing. The holds in `released` end in the last commit.
        """
        conflicts: set[CallKey] = set()
        # A call that moves must never be in both places, or in neither.
        if len(entries) > GROUP_CALLS and not moved:
            await self._database.reading(refuse_pruned_days, entries)
            *parts, entries = (entries[start : start + GROUP_CALLS] for start in range(0, len(entries), GROUP_CALLS))
            for part in parts:
                conflicts |= await self._batches.submit(_Batch(part, (), ()), len(part))
        return conflicts | await self._batches.submit(_Batch(entries, moved, released), len(entries))

    async def caught_up(self) -> None:
        """Wait until the calls that this server has answered are filed. Waiting does not hurry their filing."""
        if not self.failure and not (filed := self._backlog.filed()).done():
            await asyncio.wait([filed], timeout=PATIENCE_SECONDS)

    def _recover(self, data_dir: Path, alone: bool) -> None:
        with self._database.read() as db:
            oldest_tenant = min(tenants.every(db), key=lambda tenant: tenant.id)
        self._unfiled = UnfiledFolder(data_dir, ledger_id=oldest_tenant.uuid)
        for path, left in self._unfiled.left():
            self._file(left.entries, left.released)
            self._leases.end(left.held)
            path.unlink(missing_ok=True)
            log.info("Stored the calls that were kept in %s.", path)
        if alone:
            self._leases.end_all()

    async def _finish(self) -> None:
        for part in (self._opening, self._batches, self._backlog):
            await part.finish()
        while self._leases.held:
            try:
                await self._thread.call(self._leases.end, held := list(self._leases.held))
                self._leases.held.difference_update(held)
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)

    async def _renew_and_probe(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            with suppress(Exception):  # The thread has logged it.
                await self._leases.keep()
                if self.failure:
                    async with self._thread.turn:
                        await self._thread.call(self._probe)

    async def _watch_for_hangs(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if self._thread.check_hung():
                self._opening.fail(Unavailable(SILENT))

    def _open(self, calls: list[OpenCall]) -> list[Decision]:
        # A call that has had to wait goes ahead of newer ones.
        by_age = sorted(calls, key=lambda call: call.evidence.started_at)
        with self._database.write() as db:
            decisions = dict(zip(map(id, by_age), self._gate.judge(db, by_age), strict=True))
            open_calls.add(db, [one for one in decisions.values() if isinstance(one, OpenCall)])
        self._thread.failure = None
        return [decisions[id(call)] for call in calls]

    def _file_batches(self, batches: list[_Batch]) -> list[set[CallKey]]:
        entries = [entry for batch in batches for entry in batch.entries]
        released = [call_id for batch in batches for call_id in batch.released]
        conflicts = self._file(entries, released, [key for batch in batches for key in batch.moved])
        return [conflicts and conflicts & {(one, call.call_id) for one, call in batch.entries} for batch in batches]

    def _file(
        self, entries: Sequence[Entry], released: Collection[str], moved: Collection[CallKey] = ()
    ) -> set[CallKey]:
        with self._database.write() as db:
            conflicts = self._filer.file(db, entries, moved=moved)
            self._gate.note_filed(db, entries)
            open_calls.remove(db, released)
        # Even on a full disk, a transaction that changes nothing commits.
        if entries:
            self._thread.failure = None
        return conflicts

    def _probe(self) -> None:
        with self._database.write() as db:
            open_calls.probe(db)
        self._thread.failure = None
