"""Listing, reading, cancelling and deleting files and batches, for their owners alone."""

import asyncio
from collections.abc import Mapping

import msgspec

from aisoc_cost.batches import booking
from aisoc_cost.batches.accounts import Accounts
from aisoc_cost.batches.booking import Booker
from aisoc_cost.dialects.api import JSON
from aisoc_cost.dialects.batches import BY_PATH, FILES, ID, output_files
from aisoc_cost.dialects.usage import Json
from aisoc_cost.errors import BadRequest, NotFound
from aisoc_cost.ledger import batches
from aisoc_cost.ledger.batches import Job, Stored
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.keys import Key
from aisoc_cost.routing.client import Answer, Reply

USUAL_PAGE, LONGEST_PAGE, READ_TOGETHER = 20, 100, 10


class Reader:
    def __init__(self, database: Database, accounts: Accounts, booker: Booker, public_url: str | None) -> None:
        self._database, self._accounts, self._booker, self._public_url = database, accounts, booker, public_url

    async def find(self, key: Key, path: str, own_id: str) -> Stored:
        if ID.fullmatch(own_id) and (stored := await self._database.reading(batches.find, key, path, own_id)):
            return stored
        raise NotFound(f"This key can read no {'file' if path == FILES else 'batch'} with the id {own_id[:200]!r}.")

    async def read(self, stored: Stored, method: str = "GET", action: str = "") -> Answer:
        answer = await self._ask(stored, method, action)
        if answer.status != 200 or stored.path == FILES:
            return answer
        batch = answer.json()
        if job := await self._open_job(stored):
            if output_files(batch):
                await self._database.writing(booking.store_outputs, job, batch)
            if BY_PATH[stored.path].ending(batch):
                self._booker.follow_soon(job)
        if batch.get("results_url"):
            # Anthropic's clients fetch this with our key. They take a bare path to be below their base URL.
            batch["results_url"] = f"{self._public_url or ''}/v1{stored.path}/{stored.own_id}/results"
            return answer._replace(body=msgspec.json.encode(batch))
        return answer

    async def download(self, stored: Stored, action: str) -> Reply:
        to = self._accounts.find(stored.account)
        return await self._accounts.download(BY_PATH[stored.path], to, f"{stored.path}/{stored.own_id}{action}")

    async def delete(self, key: Key, stored: Stored) -> Answer:
        """Results are booked before they can be deleted."""
        if (job := await self._open_job(stored)) and not await self._booker.follow(job):
            raise BadRequest("The batch is still in progress. Cancel it, or wait for it to end, and then delete it.")
        answer = await self._ask(stored, "DELETE")
        if answer.status < 300:
            await self._database.writing(batches.forget, key.tenant_id, [stored.own_id])
        return answer

    async def page(self, key: Key, path: str, query: Mapping[str, str]) -> Answer:
        """The provider's own list has everyone's, so we page through ours and ask it about each."""
        if not (limit := query.get("limit", str(USUAL_PAGE))).isdecimal() or len(limit) > 9 or not int(limit):
            raise BadRequest("`limit` must be a whole number above 0.")
        size, backwards, purpose = min(int(limit), LONGEST_PAGE), "before_id" in query, query.get("purpose")
        start = query.get("before_id") or query.get(BY_PATH[path].after)
        after, oldest_first = start and await self.find(key, path, start), backwards or query.get("order") == "asc"
        uploaded = None if purpose is None else purpose == "batch"
        found, has_more = list[Json](), purpose in (None, "batch", "batch_output")
        while has_more and not found:
            listed = await self._database.reading(
                batches.page, key, path, after or None, size + 1, oldest_first, uploaded
            )
            listed, has_more = listed[:size], len(listed) > size
            for first in range(0, len(listed), READ_TOGETHER):
                for answer in await asyncio.gather(*map(self.read, listed[first : first + READ_TOGETHER])):
                    if answer.status not in (200, 404):
                        return answer
                    found += [answer.json()] if answer.status == 200 else []
            after = listed[-1] if listed else None
        found = found[::-1] if backwards else found
        ends = {"first_id": found[0].get("id") if found else None, "last_id": found[-1].get("id") if found else None}
        page = {"object": "list", "data": found, "has_more": has_more, **ends}
        return Answer(200, {"content-type": JSON}, msgspec.json.encode(page))

    async def _ask(self, stored: Stored, method: str, action: str = "") -> Answer:
        to, path = self._accounts.find(stored.account), f"{stored.path}/{stored.own_id}{action}"
        return await self._accounts.ask(BY_PATH[stored.path], to, method, path)

    async def _open_job(self, stored: Stored) -> Job | None:
        return await self._database.reading(batches.job, stored.call_id) if stored.call_id else None
