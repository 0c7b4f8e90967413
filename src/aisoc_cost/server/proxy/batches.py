"""The routes of providers' batches and of their files."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import closing, suppress
from functools import partial
from urllib.parse import parse_qsl

from starlette.requests import Request as HttpRequest
from starlette.types import Receive, Scope, Send

from aisoc_cost.batches.accounts import Accounts
from aisoc_cost.batches.booking import Booker
from aisoc_cost.batches.making import Maker, Sender
from aisoc_cost.batches.reading import Reader
from aisoc_cost.dialects.batch_lines import MIB
from aisoc_cost.dialects.batches import FILES, OPENAI, split
from aisoc_cost.dialects.request import Request
from aisoc_cost.dialects.routes import Route
from aisoc_cost.errors import BadRequest, Busy
from aisoc_cost.routing.client import Answer, Broken, Client, Reply
from aisoc_cost.server.bodies import ALWAYS_READ, respond
from aisoc_cost.server.keyring import Caller
from aisoc_cost.server.proxy import stored
from aisoc_cost.server.proxy.labels import pending_call
from aisoc_cost.server.proxy.stall import STALL_SECONDS
from aisoc_cost.server.proxy.upstream import returned_headers
from aisoc_cost.server.state import AppState

# What a batch counts for against the memory for bodies while it passes, whatever its size.
UPLOAD_MEMORY = 32 * MIB


class Batches:
    def __init__(self, app: AppState, client: Client) -> None:
        self._app, accounts = app, Accounts(app.gateway, app.pins, client)
        self.booker = Booker(app.database, app.writer, accounts)
        self._maker = Maker(app.database, app.admission, app.routes, accounts, self.booker)
        self._reader = Reader(app.database, accounts, self.booker, app.settings.public_url)

    async def serve(self, caller: Caller, route: Route, scope: Scope, receive: Receive, send: Send) -> None:
        (path, own_id, action), key, reader = split(route.path), caller.key, self._reader
        if own_id is None and route.method == "POST":
            answer = await self._make(caller, route, scope, receive)
        elif own_id is None:
            answer = await reader.page(key, path, dict(parse_qsl(scope["query_string"].decode("latin-1"))))
        elif route.method == "DELETE":
            answer = await reader.delete(key, await reader.find(key, path, own_id))
        elif route.method == "GET" and action:
            with closing(await reader.download(await reader.find(key, path, own_id), action)) as reply:
                return await _pass_on(reply, send)
        else:
            answer = await reader.read(await reader.find(key, path, own_id), route.method, action)
        return await respond(send, answer.status, returned_headers(answer.status, answer.headers), answer.body)

    async def _make(self, caller: Caller, route: Route, scope: Scope, receive: Receive) -> Answer:
        headers, bodies, tenant_id = dict(scope["headers"]), self._app.bodies, caller.key.tenant_id
        sender = self._sender(caller, route, headers)
        if route.path == OPENAI.path:
            async with bodies.read(scope, receive, ALWAYS_READ, tenant_id) as body:
                return await self._maker.from_file(sender, body)
        if headers.get(b"content-encoding", b"identity") != b"identity":
            raise BadRequest("A batch is read as it passes, so it cannot be compressed. Send it as it is.")
        if not bodies.take(tenant_id, UPLOAD_MEMORY):
            raise Busy("This tenant has too many uploads in progress (AISOC_BODY_MEMORY_MIB). Try again shortly.")
        try:
            if route.path == FILES:
                return await self._maker.upload(sender, headers.get(b"content-type", b""), _chunks(scope, receive))
            return await self._maker.from_requests(sender, _chunks(scope, receive))
        finally:
            bodies.give_back(tenant_id, UPLOAD_MEMORY)

    def _sender(self, caller: Caller, route: Route, headers: Mapping[bytes, bytes]) -> Sender:
        """A batch's headers are read as those of a call. Its lines name its models."""
        request = Request(route, b'{"model": "batch"}', headers, route.api.keys)
        call, check = pending_call(request, headers, caller.key), partial(stored.refuse_others, self._app, caller.key)
        return Sender(caller.key, caller.book, request.headers(direct=True), call, check)


async def _chunks(scope: Scope, receive: Receive) -> AsyncIterator[bytes]:
    """The body in chunks of a megabyte, since each chunk is handed to a thread."""
    gathered = bytearray()
    async for chunk in HttpRequest(scope, receive).stream():
        gathered += chunk
        if len(gathered) >= MIB or (gathered and not chunk):
            yield bytes(gathered)
            gathered.clear()


async def _pass_on(reply: Reply, send: Send) -> None:
    """If it breaks off, the response is left unfinished, so that the caller cannot take a part for the whole."""
    headers = returned_headers(reply.status, reply.headers)
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    with suppress(Broken, TimeoutError):
        while part := await reply.next_part():
            await asyncio.wait_for(send({"type": "http.response.body", "body": part, "more_body": True}), STALL_SECONDS)
        await send({"type": "http.response.body", "body": b""})
