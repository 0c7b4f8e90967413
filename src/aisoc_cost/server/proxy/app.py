"""The proxy's entry point: it checks the key, reads the request, and hands it to the handler of its route."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from aisoc_cost.dialects import chat, messages, routes
from aisoc_cost.dialects.request import Request, is_heavy
from aisoc_cost.dialects.routes import Route
from aisoc_cost.errors import BadRequest, Busy, NotFound, Unavailable, UserError
from aisoc_cost.ledger import keys
from aisoc_cost.routing.client import Client
from aisoc_cost.server.bodies import JSON, MIB, Header, off_loop, respond
from aisoc_cost.server.keyring import Caller, presented
from aisoc_cost.server.proxy import metered, stored, unmetered
from aisoc_cost.server.proxy.batches import Batches
from aisoc_cost.server.proxy.labels import pending_call
from aisoc_cost.server.state import AppState

MAX_BODY = 64 * MIB


class NoWebSocket(UserError):
    # On this status Codex falls back to HTTP at once. On a 404 it tries five more times.
    status = 426


class Proxy:
    def __init__(self, app: AppState) -> None:
        self._app = app
        self.client = Client()
        self.batches = Batches(app, self.client)
        self._allowed = {
            api: api.keys.union(app.settings.extra_body_keys) for api in (*routes.APIS, *routes.CLOUD_APIS)
        }
        self.busy: Counter[int] = Counter()
        """Calls in progress, by tenant."""
        self.last_call = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, route, headers = self._app, routes.find(scope["method"], scope["path"]), dict(scope["headers"])
        error_headers: list[Header] = []
        try:
            _refuse_plan_login(headers)
            caller = await app.keyring.caller(presented(headers), keys.Scope.CALL)
            if b"sec-websocket-key" in headers:
                raise NoWebSocket(f"WebSockets are not served. {routes.why_not_served(scope['path'])}")
            if route is None:
                raise NotFound(routes.why_not_served(scope["path"]))
            if route.kind == "models":
                return await respond(send, 200, [JSON], await unmetered.models(app, self.client, caller.key, route))
            if route.kind == "batch":
                return await self._serve(caller, partial(self.batches.serve, caller, route, scope, receive, send))
            async with app.bodies.read(scope, receive, MAX_BODY, caller.key.tenant_id) as body:
                request = await self._request(caller, route, body, headers, scope["query_string"].decode("latin-1"))
                if route.kind == "metered":
                    call = pending_call(request, headers, caller.key)
                    work = partial(metered.serve, app, self.client, caller, request, call, receive, send, error_headers)
                else:
                    work = partial(unmetered.pass_on, app, self.client, request, send)
                await self._serve(caller, work)
        except UserError as error:
            api = route.api if route else chat.API
            if api is chat.API and b"anthropic-version" in headers and not (route and route.method == "POST"):
                api = messages.API
            # Codex retries a 402 five times whatever its headers say, and stops at a 400.
            status = 400 if error.status == 402 and _is_codex(headers) else error.status
            own, body = api.error_reply(error)
            error_headers += [(name.encode(), value.encode()) for name, value in own.items()]
            await respond(send, status, error_headers, body)
        except ClientDisconnect:
            pass

    async def _request(
        self, caller: Caller, route: Route, body: bytes, headers: Mapping[bytes, bytes], query: str
    ) -> Request:
        """Raises if it names a model that the key may not call, or something that another caller has stored."""
        key = caller.key
        if route.kind == "stored":
            route = await stored.with_model(self._app, key, route)
        given = (route, body, headers, self._allowed[route.api], query, caller.digest_key)
        request = await off_loop(Request.sized, *given) if is_heavy(body) else Request(*given)
        if cloud := route.api.cloud:
            request.model = self._app.gateway.catalog.name_at(cloud, request.model)
        if key.models:
            key.check_models((request.model, *request.size.models))
        if stored_ids := request.stored_ids:
            await stored.refuse_others(self._app, key, stored_ids)
        return request

    async def _serve(self, caller: Caller, work: Callable[[], Awaitable[None]]) -> None:
        """A call counts as in progress only from here, so that stalled requests cannot use up a tenant's limit."""
        tenant_id = caller.key.tenant_id
        if self._app.draining:
            raise Unavailable("This server is shutting down.")
        if self.busy[tenant_id] >= self._app.settings.max_open_calls:
            raise Busy("This tenant has too many calls in progress (AISOC_MAX_OPEN_CALLS). Try again shortly.")
        self.busy[tenant_id] += 1
        try:
            await work()
        finally:
            self.busy[tenant_id] -= 1
            self.last_call = time.monotonic()


def _refuse_plan_login(headers: Mapping[bytes, bytes]) -> None:
    credentials = headers.get(b"authorization", b"") + headers.get(b"x-api-key", b"")
    if b"sk-ant-oat" in credentials or b"chatgpt-account-id" in headers:
        raise BadRequest(
            "This call carries the login of a Claude or ChatGPT plan, which this proxy never passes on or replaces. To"
            " pay by the token, sign out of the plan and use an aisoc-cost key. To stay on the plan, call the provider"
            " directly and send telemetry here with a key made by `aisoc-cost keys create --subscription`."
        )


def _is_codex(headers: Mapping[bytes, bytes]) -> bool:
    return b"x-codex-window-id" in headers or headers.get(b"originator", b"").lower().startswith(b"codex")
