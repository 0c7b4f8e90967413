"""Leases on open calls. A server renews its own, and files those of a server that has gone silent."""

from collections.abc import Callable, Collection, Sequence

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import MINUTE, SECOND, Micros
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.rows import Entry
from aisoc_cost.ledger.write import open_calls
from aisoc_cost.ledger.write.write_thread import WriteThread

# A silent server may only be paused, with its calls still being billed. No call takes longer than this.
SILENT_HOLD = 20 * MINUTE


class Leases:
    def __init__(
        self, database: Database, thread: WriteThread, file: Callable[[Sequence[Entry], Collection[str]], object]
    ) -> None:
        self.held: set[str] = set()
        """The ids of this server's open calls."""
        self._database, self._thread, self._file = database, thread, file

    async def keep(self) -> None:
        async with self._thread.turn:
            if self.held:
                await self._thread.call(self._renew, list(self.held), clock.now() + open_calls.LEASE)
            # After an outage, the other replicas need time to renew their leases before they are taken for silent.
            if self._thread.healthy_for(open_calls.LEASE / SECOND):
                await self._thread.call(self._file_abandoned, clock.now(), clock.now() - SILENT_HOLD)

    def end(self, call_ids: Collection[str]) -> None:
        """For the calls of a server that has stopped. Call it on the thread."""
        self._renew(call_ids, 0)
        self._file_abandoned(0, 0)

    def end_all(self) -> None:
        """For a ledger that no other server uses, in which every lease is left from a crash. Call it on the thread."""
        self._file_abandoned(clock.NEVER - 1, clock.NEVER - 1)

    def _renew(self, call_ids: Collection[str], until: Micros) -> None:
        with self._database.write() as db:
            open_calls.renew(db, call_ids, until)

    def _file_abandoned(self, expired_by: Micros, dead_by: Micros) -> None:
        """A call is filed once its lease has expired. Its hold lasts until it has a cost, or its server is dead."""
        with self._database.read() as db:
            unknown, ended = open_calls.abandoned(db, expired_by), open_calls.spent_holds(db, expired_by, dead_by)
        if unknown or ended:
            self._file(unknown, ended)
