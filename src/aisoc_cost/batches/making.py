"""Uploading a batch's file, and making a batch. Its hold and its job are on disk before the provider can act on it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from aisoc_cost.batches import accounts, booking, contents
from aisoc_cost.batches.accounts import Accounts, NoAnswer
from aisoc_cost.batches.booking import Booker
from aisoc_cost.batches.contents import Checker, Group
from aisoc_cost.batches.forms import FileForm
from aisoc_cost.budgets.admission import Admission
from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.dialects import raw_json
from aisoc_cost.dialects.batch_lines import MIB
from aisoc_cost.dialects.batches import ANTHROPIC, FILES, ID, OPENAI, BatchApi
from aisoc_cost.dialects.size import word
from aisoc_cost.errors import BadGateway, BadRequest, NotFound, UserError
from aisoc_cost.ledger import batches
from aisoc_cost.ledger.batches import Job, Stored
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.keys import Key
from aisoc_cost.ledger.write.open_calls import Hold
from aisoc_cost.prices.book import PriceBook
from aisoc_cost.routing.catalog import Deployment
from aisoc_cost.routing.client import Answer
from aisoc_cost.routing.routes import Routes

# A body of up to this size is checked whole before any of it is sent. A longer one is sent as it comes, and if it
# turns out bad it is broken off, which leaves the provider with nothing.
CHECKED_FIRST = 8 * MIB
# OpenAI keeps a batch's file for this long, so we keep the description of its lines for as long.
FILE_LIFE = 30 * clock.DAY


class Sender(Struct, frozen=True):
    """Whoever asks for a batch."""

    key: Key
    book: PriceBook
    headers: dict[str, str]
    """Those of theirs that the provider may get."""
    call: Evidence
    """With their labels."""
    refuse_others: Callable[[list[str]], Awaitable[None]]
    """Raises if one of these ids at a provider is not theirs."""


class Maker:
    def __init__(self, database: Database, admission: Admission, routes: Routes, known: Accounts, booker: Booker):
        self._database, self._admission, self._routes = database, admission, routes
        self._accounts, self._booker = known, booker

    async def upload(self, sender: Sender, content_type: bytes, body: AsyncIterator[bytes]) -> Answer:
        form, checker = FileForm(content_type), Checker(OPENAI, sender.key, self._accounts.target)

        async def parts() -> AsyncIterator[bytes]:
            file = _checked(sender, checker, (data async for chunk in body if (data := form.feed(chunk))))
            first = await anext(file)
            yield form.head() + first
            async for lines in file:
                yield lines
            yield form.tail()

        answer = await self._send(OPENAI, FILES, sender.headers | {"content-type": form.content_type}, checker, parts())
        if answer.status < 300:
            account, key = accounts.reference(*checker.account), sender.key
            stored = Stored(own_id=_id(answer), path=FILES, created_at=clock.now(), account=account)
            await self._database.writing(batches.store, key.tenant_id, key.user, stored, contents.write(checker.groups))
            await self._database.writing(batches.expire_contents, key.tenant_id, clock.now() - FILE_LIFE)
        return answer

    async def from_file(self, sender: Sender, body: bytes) -> Answer:
        try:
            file_id = word((asked := raw_json.fields(body)).get("input_file_id"))
        except (ValueError, RecursionError) as error:
            raise BadRequest(f"The body is not a valid request: {error}") from None
        file = await self._database.reading(batches.find, sender.key, FILES, file_id) if ID.fullmatch(file_id) else None
        stored = await self._database.reading(batches.file_contents, sender.key.tenant_id, file_id) if file else None
        if not file or not stored:
            raise NotFound("`input_file_id` must name a file that you uploaded through this proxy in the last 30 days.")
        groups, to = await asyncio.to_thread(contents.read, stored), self._accounts.find(file.account)
        sender.key.check_models({name for group in groups for name in (group.name, *group.size.models)})
        with self._booker.working_on(sender.call.call_id):
            job = await self._admit(sender, OPENAI, file.account, groups, file_id)
            # It is written anew, so that it cannot name a second file.
            asking = self._accounts.ask(OPENAI, to, "POST", job.path, sender.headers, msgspec.json.encode(asked))
            return await self._record_answer([job], asking)

    async def from_requests(self, sender: Sender, body: AsyncIterator[bytes]) -> Answer:
        checker, admitted = Checker(ANTHROPIC, sender.key, self._accounts.target), list[Job]()

        async def parts() -> AsyncIterator[bytes]:
            yield b'{"requests":['
            async for lines in _checked(sender, checker, body):
                yield lines
            admitted.append(await self._admit(sender, ANTHROPIC, accounts.reference(*checker.account), checker.groups))
            yield b"]}"

        with self._booker.working_on(sender.call.call_id):
            asking = self._send(ANTHROPIC, ANTHROPIC.path, sender.headers, checker, parts())
            return await self._record_answer(admitted, asking)

    async def _admit(
        self, sender: Sender, api: BatchApi, account: str, groups: list[Group], file_id: str | None = None
    ) -> Job:
        key, lines = sender.key, sum(len(group.lines) for group in groups)
        most = max(groups, key=lambda group: len(group.lines))
        route = f"batch: {lines:,} line{'s' * (lines > 1)}, in progress at {api.title}"
        call = replace(sender.call, model=most.name, resolved_model=most.model, route=route, started_at=clock.now())
        job = Job(
            call_id=call.call_id,
            tenant_id=key.tenant_id,
            user=key.user,
            path=api.path,
            account=account,
            file_id=file_id,
        )
        await self._database.writing(batches.add_job, job, contents.write(groups), clock.now() + booking.POLL)
        try:
            holds = await asyncio.to_thread(self._holds, sender, groups)
            await self._admission.open_batch(key, call, holds)
        except UserError:
            await self._booker.end(job)
            raise
        return job

    def _holds(self, sender: Sender, groups: list[Group]) -> list[tuple[Hold, int]]:
        holds = []
        for group in groups:
            # A line has no fallbacks, and its name may have been given to another model since the file was uploaded.
            first = self._routes.deployments(group.name)[0]
            deployment = first if first.model == group.model else Deployment(group.model)
            hold = self._admission.hold_of(sender.key.tenant_id, group.name, (deployment,), group.size, sender.book)
            holds.append((hold, len(group.lines)))
        return holds

    async def _record_answer(self, admitted: list[Job], asking: Awaitable[Answer]) -> Answer:
        """`admitted` gets the job just before the request ends. If the provider may have the batch, the job stays."""
        try:
            answer = await asking
        except NoAnswer as error:
            if admitted and not error.may_have_arrived:
                await self._booker.end(admitted[0])
            raise
        if admitted and answer.status < 300:
            await self._database.writing(booking.store_batch, replace(admitted[0], batch_id=_id(answer)))
        elif admitted and answer.status < 500 and answer.status != 408:
            await self._booker.end(admitted[0])
        return answer

    async def _send(
        self, api: BatchApi, path: str, headers: dict[str, str], checker: Checker, parts: AsyncIterator[bytes]
    ) -> Answer:
        first, size = [], 0
        async for part in parts:
            first.append(part)
            if (size := size + len(part)) > CHECKED_FIRST:
                break

        async def streamed() -> AsyncIterator[bytes]:
            while first:
                yield first.pop(0)
            async for part in parts:
                yield part

        body = streamed() if size > CHECKED_FIRST else b"".join(first)
        return await self._accounts.ask(api, checker.account[1], "POST", path, headers, body)


async def _checked(sender: Sender, checker: Checker, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    while True:
        lines = await asyncio.to_thread(checker.feed, chunk := await anext(chunks, b""))
        if checker.stored_ids:
            await sender.refuse_others(list(checker.stored_ids))
            checker.stored_ids.clear()
        if lines:
            yield lines
        if not chunk:
            return


def _id(answer: Answer) -> str:
    if isinstance(made := answer.json().get("id"), str) and ID.fullmatch(made):
        return made
    raise BadGateway("The provider's answer has no id.")
