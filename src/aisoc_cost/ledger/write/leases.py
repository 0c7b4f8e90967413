"""Leases on open calls. A server renews its own, and files those of a server that has died."""

from collections.abc import Callable, Collection, Sequence

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import SECOND, Micros
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.rows import Entry
from aisoc_cost.ledger.write import open_calls
from aisoc_cost.ledger.write.write_thread import WriteThread


class Leases:
    def __init__(
        self, database: Database, thread: WriteThread, file: Callable[[Sequence[Entry], Collection[str]], object]
    ) -> None:
        self.held: set[str] = set()
        """The ids of this server's open calls."""
        self._database, self._thread, self._file = database, thread, file

    async def take_over(self, *, alone: bool) -> None:
        """`alone` says that no other server uses this ledger, so every open call in it is left from a crash."""
        async with self._thread.turn:
            await self._thread.run(self._file_abandoned, 2**62 if alone else clock.now())

    async def keep(self) -> None:
        async with self._thread.turn:
            if self.held:
                await self._thread.run(self._renew, list(self.held))
            # After an outage, the other replicas need time to renew their leases before they are taken for dead.
            if self._thread.healthy_for(open_calls.LEASE / SECOND):
                await self._thread.run(self._file_abandoned, clock.now())

    def _renew(self, call_ids: list[str]) -> None:
        with self._database.write() as db:
            open_calls.renew(db, call_ids)

    def _file_abandoned(self, expired_by: Micros) -> None:
        with self._database.read() as db:
            abandoned = open_calls.abandoned(db, expired_by)
        if abandoned:
            self._file(abandoned, [evidence.call_id for _, evidence in abandoned])
