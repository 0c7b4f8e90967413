"""One ASGI application: the proxy on its own fast path, and everything else through FastAPI."""

import asyncio
from contextlib import AsyncExitStack

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from aisoc_cost.dialects import routes
from aisoc_cost.dialects.raw_json import check_shape
from aisoc_cost.errors import Unauthorized, Unavailable, UserError
from aisoc_cost.ledger.database import PATIENCE_SECONDS
from aisoc_cost.server.api import app as api
from aisoc_cost.server.bodies import ALWAYS_READ, MIB
from aisoc_cost.server.console import app as console
from aisoc_cost.server.console.reconciliation import UPLOAD_PATH
from aisoc_cost.server.proxy import app as proxy
from aisoc_cost.server.state import AppState

MAX_BODY, MAX_VALUES = 4 * MIB, 200_000
_SIGN_IN, _CALLBACK = "/sign-in", f"{api.PREFIX}/ingest/litellm"
_API_PATHS = (f"{api.PREFIX}/", "/openapi.json", "/healthz", "/readyz", "/metrics")


class App:
    def __init__(self, state: AppState) -> None:
        self._state = state
        self.gets_callbacks = state.gateway.is_bundled
        self.proxy = proxy.Proxy(state)
        self._api = api.Api(state)
        self._api.add_api_route("/healthz", self._healthy, include_in_schema=False)
        self._api.add_api_route("/readyz", self._ready, include_in_schema=False)
        self._console = console.create(state)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path[1:].partition("/")[0] in routes.FIRST_SEGMENTS and path not in api.LARGE_BODY_PATHS:
            return await self.proxy(scope, receive, send)
        # Routes match the path as it was sent, so that an id in it may hold an encoded slash.
        scope["path"] = scope["raw_path"].decode("latin-1")
        if path in api.LARGE_BODY_PATHS:
            self.gets_callbacks |= path == _CALLBACK
            return await self._api(scope, receive, send)
        if path == UPLOAD_PATH:
            return await self._console(scope, receive, send)
        is_api = path.startswith(_API_PATHS)
        async with AsyncExitStack() as stack:
            try:
                body = await self._body(scope, receive, stack, is_api=is_api)
            except (UserError, ClientDisconnect) as error:
                return await (await api.problem(None, error))(scope, receive, send)
            await (self._api if is_api else self._console)(scope, _replaying(body, receive), send)

    async def _body(self, scope: Scope, receive: Receive, stack: AsyncExitStack, *, is_api: bool) -> bytes:
        """FastAPI would read a body of any size, and only then check the key."""
        state = self._state
        if scope["method"] in ("GET", "HEAD"):
            return b""
        if scope["path"] == _SIGN_IN:
            return await stack.enter_async_context(state.bodies.read(scope, receive, ALWAYS_READ, None))
        try:
            who = await state.keyring.viewer(Request(scope))
        except Unauthorized:
            # The route refuses such a caller itself, in its own form.
            return b""
        body = await stack.enter_async_context(state.bodies.read(scope, receive, MAX_BODY, who.reach))
        if is_api:
            check_shape(body, MAX_VALUES)
            # The API takes only JSON, whatever `curl -d` calls it. Its routes take no cookie, so no form gets in.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        return body

    async def _healthy(self) -> Response:
        """It has begun to take calls. This stays true through an outage that a restart would not fix."""
        if not self._state.gateway.loaded.is_set() and self._state.gateway.is_bundled:
            raise Unavailable(self._state.gateway.problem)
        return JSONResponse({"status": "ok"})

    async def _ready(self) -> Response:
        """A call sent now would be recorded and forwarded."""
        state = self._state
        if state.draining:
            raise Unavailable("This server is shutting down.")
        if state.gateway.is_bundled and not state.gateway.is_up:
            raise Unavailable(state.gateway.problem)
        if state.writer.failure:
            raise Unavailable("The ledger cannot be written.")
        try:
            await asyncio.wait_for(asyncio.to_thread(state.database.ping), PATIENCE_SECONDS)
        except (Unavailable, TimeoutError):
            raise Unavailable("The ledger cannot be read.") from None
        return JSONResponse({"status": "ok"})


def _replaying(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        if pending:
            return pending.pop()
        # What is left of a body that was not read is passed over.
        while (message := await receive())["type"] == "http.request":
            pass
        return message

    return replay
