"""Following each open batch to its end, and booking its lines. Any server may do any step, and do it again."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.batches import contents
from aisoc_cost.batches.accounts import Accounts
from aisoc_cost.batches.results import Results
from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, MINUTE, SECOND
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.dialects.batch_lines import MIB, JsonLines
from aisoc_cost.dialects.batches import BY_PATH, FILES, ID, output_files
from aisoc_cost.dialects.usage import Json, objects
from aisoc_cost.errors import BadGateway, TooLarge, Unavailable, UserError
from aisoc_cost.ledger import batches, ownership, tenants
from aisoc_cost.ledger.batches import Job, Stored
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.write.writer import Writer
from aisoc_cost.routing.client import Broken
from aisoc_cost.routing.providers import Target

TICK_SECONDS, POLL = 2, 15 * SECOND
# A batch takes a day at most. One that cannot be read for this long no longer holds a budget.
GIVE_UP_AFTER = 7 * DAY
# A new batch appears in the provider's list within this time.
LISTED_WITHIN = 40 * SECOND
# How far the provider's clock may be from ours.
CLOCK_SLACK = 10 * MINUTE
# Few enough that a proxied call, which shares the writer, hardly waits for them.
LINES_PER_COMMIT = 200
LONGEST_RESULT, MOST_POLLS = 256 * MIB, 8

_GONE = (404, 410)
T = TypeVar("T")

log = logging.getLogger(__name__)


class Booker:
    def __init__(self, database: Database, writer: Writer, accounts: Accounts) -> None:
        self._database, self._writer, self._accounts = database, writer, accounts
        self._busy: list[str] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._polls, self._booking = asyncio.Semaphore(MOST_POLLS), asyncio.Lock()
        self._warned: set[str] = set()

    async def run(self) -> None:
        await self._accounts.wait_until_known()
        try:
            while True:
                with suppress(Unavailable):
                    is_any_due = await self._database.reading(batches.any_due, now := clock.now())
                    if is_any_due or self._busy:
                        for job in await self._database.writing(batches.take_due, now, now + POLL, set(self._busy)):
                            self.follow_soon(job)
                await asyncio.sleep(TICK_SECONDS)
        finally:
            for task in self._tasks:
                task.cancel()

    @contextmanager
    def working_on(self, call_id: str) -> Iterator[None]:
        """Other servers leave the job alone until the block ends."""
        self._busy.append(call_id)
        try:
            yield
        finally:
            self._busy.remove(call_id)

    def follow_soon(self, job: Job) -> None:
        if job.call_id not in self._busy:
            self._tasks.add(task := asyncio.create_task(self._follow_or_warn(job)))
            task.add_done_callback(self._tasks.discard)

    async def follow(self, job: Job) -> bool:
        """Book the batch if it has ended, and say whether it had. Raises a UserError if that cannot be told now."""
        with self.working_on(job.call_id):
            # It is read again, since the id may have come since the job was taken.
            latest = await self._database.reading(batches.job, job.call_id)
            job = latest or job
            if (call := await self._database.reading(batches.held_call, job)) is None:
                return await self.end(job)
            try:
                return await self._follow(job, call, self._accounts.find(job.account))
            except UserError:
                if clock.now() - call.started_at < GIVE_UP_AFTER:
                    raise
                return await self._give_up(job, call)

    async def end(self, job: Job) -> bool:
        await self._writer.file([], released=[job.call_id])
        await self._database.writing(batches.remove_job, job)
        self._warned.discard(job.call_id)
        return True

    async def _follow_or_warn(self, job: Job) -> None:
        try:
            await self.follow(job)
        except UserError as error:
            if job.call_id not in self._warned:
                self._warned.add(job.call_id)
                log.warning("Batch %s cannot be read now, and keeps its hold. %s", job.batch_id or job.call_id, error)

    async def _follow(self, job: Job, call: Evidence, to: Target) -> bool:
        if job.batch_id is None:
            return await self._recover(job, call, to)
        if (batch := await self._get(job, to, f"{job.path}/{job.batch_id}")) is None:
            return await self._give_up(job, call)
        if (ending := BY_PATH[job.path].ending(batch)) is None:
            return False
        await self._database.writing(store_outputs, job, batch)
        async with self._booking:
            if results := await self._results(job, call, to.base):
                for path in ending.results:
                    await self._book(job, to, path, results)
                is_whole = not results.is_damaged and results.answered >= ending.answered
                await self._file(job, results.rest(ending.reason if is_whole else None))
        return await self.end(job)

    async def _book(self, job: Job, to: Target, path: str, results: Results) -> None:
        splitter = JsonLines(LONGEST_RESULT)
        with closing(await self._accounts.download(BY_PATH[job.path], to, path)) as reply:
            results.is_damaged |= _is_gone(reply.status)
            try:
                while reply.status == 200:
                    lines = splitter.feed(part := await reply.next_part())
                    for some in _slices(lines):
                        await self._file(job, await asyncio.to_thread(results.read, some))
                    if not part:
                        return
            except TooLarge:
                results.is_damaged = True
            except Broken as error:
                raise BadGateway(f"The provider {error}.") from None

    async def _recover(self, job: Job, call: Evidence, to: Target) -> bool:
        """The provider's answer was lost, so only its list of batches can show whether it made this one."""
        api, listed = BY_PATH[job.path], await self._listed_since(job, to, call.started_at - CLOCK_SLACK)
        if listed is None:
            return await self._give_up(job, call)
        stored = await self._database.reading(batches.job_contents, job)
        lines = sum(len(group.lines) for group in contents.read(stored or "[]"))
        alike = {
            one["id"]
            for one in listed
            if abs(api.made_at(one) * SECOND - call.started_at) < CLOCK_SLACK and api.could_be(one, job.file_id, lines)
        }
        alike -= {own_id for own_id, _ in await self._database.reading(ownership.tenants, alike)}
        if not alike:
            return clock.now() - call.started_at > LISTED_WITHIN and await self.end(job)
        # Only an input file proves whose batch it is. Without one, a sole match is booked, but is shown to nobody.
        if job.file_id is None and len(alike) > 1:
            return await self._give_up(job, call)
        job = replace(job, batch_id=min(alike))
        return await self._database.writing(_adopt, job) and await self._follow(job, call, to)

    async def _listed_since(self, job: Job, to: Target, since: int) -> list[Json] | None:
        api, found, query = BY_PATH[job.path], list[Json](), ""
        while (page := await self._get(job, to, f"{job.path}?limit=100{query}")) is not None:
            found += (listed := [one for one in objects(page.get("data")) if ID.fullmatch(str(one.get("id")))])
            if not listed or not page.get("has_more") or api.made_at(listed[-1]) * SECOND < since:
                return found
            query = f"&{api.after}={listed[-1]['id']}"
        return None

    async def _get(self, job: Job, to: Target, path: str) -> Json | None:
        async with self._polls:
            answer = await self._accounts.ask(BY_PATH[job.path], to, "GET", path)
        return None if _is_gone(answer.status) else answer.json()

    async def _give_up(self, job: Job, call: Evidence) -> bool:
        """Lines that have been booked stay as they are, and the others become calls of unknown outcome."""
        if results := await self._results(job, call, ""):
            await self._file(job, results.rest(None))
        return await self.end(job)

    async def _results(self, job: Job, call: Evidence, url: str) -> Results | None:
        """None if the batch has been booked meanwhile."""
        if (stored := await self._database.reading(batches.job_contents, job)) is None:
            return None
        call = replace(call, route=f"batch: {job.batch_id or 'the provider did not give its id'}")
        return await asyncio.to_thread(lambda: Results(BY_PATH[job.path], call, contents.read(stored), url))

    async def _file(self, job: Job, calls: Iterable[Evidence]) -> None:
        for some in _slices(calls):
            await self._writer.file([(job.tenant_id, call) for call in some])


def store_batch(db: Connection, job: Job) -> None:
    """Record the id that the provider has given a batch, and who owns it."""
    batches.name_job(db, job)
    _store(db, job, job.path, job.batch_id or "")


def store_outputs(db: Connection, job: Job, batch: Json) -> None:
    for file_id in output_files(batch):
        _store(db, job, FILES, file_id)


def _store(db: Connection, job: Job, path: str, own_id: str) -> None:
    stored = Stored(own_id=own_id, path=path, created_at=clock.now(), account=job.account, call_id=job.call_id)
    batches.store(db, job.tenant_id, job.user, stored)


def _adopt(db: Connection, job: Job) -> bool:
    """False if another job has just taken the batch."""
    assert job.batch_id
    tenants.lock(db, [job.tenant_id])
    if ownership.tenants(db, [job.batch_id]):
        return False
    ownership.record(db, [(job.batch_id, job.tenant_id, job.user)])
    (store_batch if job.file_id else batches.name_job)(db, job)
    return True


def _is_gone(status: int) -> bool:
    """Raises for an error that may pass."""
    if status != 200 and status not in _GONE:
        raise BadGateway(f"The provider answered {status}.")
    return status != 200


def _slices(items: Iterable[T]) -> Iterator[list[T]]:
    left = iter(items)
    return iter(lambda: list(islice(left, LINES_PER_COMMIT)), [])
