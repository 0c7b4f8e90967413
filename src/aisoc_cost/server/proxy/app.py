"""The proxy's routes. No call goes upstream until the ledger has it on disk."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import aiohttp
import msgspec
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from aisoc_cost.budgets.holds import Holds
from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import Evidence, Outcome, Source, mint_call_id
from aisoc_cost.dialects import protocol
from aisoc_cost.dialects.usage import objects
from aisoc_cost.errors import Busy, NotFound, Unavailable, UserError
from aisoc_cost.ledger import keys
from aisoc_cost.ledger.write.open_calls import OpenCall
from aisoc_cost.routing.catalog import UNKNOWN, Deployment
from aisoc_cost.routing.pins import MESSAGES, Pin
from aisoc_cost.server.bodies import MIB, Header, read_body, respond
from aisoc_cost.server.keyring import Caller, presented
from aisoc_cost.server.proxy import upstream
from aisoc_cost.server.proxy.dialects import BODY_KEYS, BadGateway, BadRequest, error_body
from aisoc_cost.server.proxy.exchange import Exchange
from aisoc_cost.server.proxy.request import Request, labelled, labels
from aisoc_cost.server.state import AppState

PREFIX = "/v1"
MAX_BODY = 64 * MIB
# A call that only the gateway's callback can price keeps its hold for this long.
CALLBACK_SECONDS = 10

_RECEIPT = protocol.RECEIPT_HEADER.encode()
_JSON = (b"content-type", b"application/json")
_ADVICE = {402: [(b"x-should-retry", b"false")], 429: [(b"retry-after", b"1")], 503: [(b"retry-after", b"2")]}


class Proxy:
    def __init__(self, app: AppState) -> None:
        self._app = app
        self._holds = Holds(app.filer.self_hosted)
        self._allowed = {route: known.union(app.settings.extra_body_keys) for route, known in BODY_KEYS.items()}
        self._session = upstream.session()
        self.busy: Counter[int] = Counter()
        """Calls in progress, by tenant."""
        self.last_call = 0.0

    async def close(self) -> None:
        await self._session.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route, headers = scope["path"].removeprefix(PREFIX), dict(scope["headers"])
        extra: list[Header] = []
        try:
            caller = await self._app.keyring.caller(presented(headers), keys.Scope.CALL)
            if (scope["method"], route) == ("GET", "/models"):
                return await respond(send, 200, [_JSON], await self._models())
            if scope["method"] != "POST" or route not in self._allowed:
                routes = ", ".join(f"POST {PREFIX}{known}" for known in BODY_KEYS)
                raise NotFound(f"Only these routes are metered, so only these are served: {routes}, GET /v1/models.")
            tenant_id = caller.key.tenant_id
            if self._app.draining:
                raise Unavailable("This server is shutting down.")
            if self.busy[tenant_id] >= self._app.settings.max_open_calls:
                raise Busy("This tenant has too many calls in progress (AISOC_MAX_OPEN_CALLS). Try again shortly.")
            self.busy[tenant_id] += 1
            try:
                body = await read_body(scope, receive, MAX_BODY)
                request = Request(route, body, self._allowed[route], wants_receipt=_RECEIPT in headers)
                await self._call(caller, request, headers, receive, send, extra)
            finally:
                self.busy[tenant_id] -= 1
                self.last_call = time.monotonic()
        except UserError as error:
            dialect = MESSAGES if b"anthropic-version" in headers and route not in BODY_KEYS else route
            await respond(
                send, error.status, [_JSON, *extra, *_ADVICE.get(error.status, ())], error_body(dialect, error)
            )
        except ClientDisconnect:
            pass

    async def _call(
        self,
        caller: Caller,
        request: Request,
        asked: Mapping[bytes, bytes],
        receive: Receive,
        send: Send,
        extra: list[Header],
    ) -> None:
        writer, tenant_id = self._app.writer, caller.key.tenant_id
        pin = self._app.pins.get(request.model)
        url, own_headers, reach = self._destination(request, pin)
        now = clock.now()
        run_id, case_id, step = labels(asked)
        call = Evidence(
            mint_call_id(now),
            Source.REPLY,
            Outcome.PENDING,
            now,
            request.model,
            run_id,
            case_id,
            step,
            resolved_model=pin.model if pin else None,
            via_gateway=pin is None,
        )
        call = labelled(call, asked, request.user, caller.key)
        hold = self._holds.of((tenant_id, request.model), reach, request.size, caller.book)
        await writer.open(OpenCall(tenant_id, call, hold))
        if clock.now() - now > clock.SECOND and await _has_left(receive):
            return writer.release(call.call_id)

        def settle(settled: Evidence) -> Evidence:
            if pin and pin.model in self._app.filer.self_hosted:
                settled = msgspec.structs.replace(settled, resolved_model=pin.model)
            self._holds.learn((tenant_id, request.model), hold, settled)
            writer.settle(tenant_id, settled)
            if pin is None and hold.priced and hold.nano and _awaits_callback(settled, caller):
                asyncio.get_running_loop().call_later(CALLBACK_SECONDS, writer.release, call.call_id)
            else:
                writer.release(call.call_id)
            return settled

        headers = upstream.sent_headers(asked, own_headers)
        if pin is None:
            headers["x-litellm-call-id"] = call.call_id
        elif request.route == MESSAGES:
            headers.setdefault("anthropic-version", "2023-06-01")
        extra.append((protocol.CALL_ID_HEADER.encode(), call.call_id.encode()))
        exchange = Exchange(request, call, pin.provider if pin else None, settle)
        await exchange.run(
            self._session, url + request.route, headers, request.body(pin.name if pin else None), receive, send
        )

    def _destination(self, request: Request, pin: Pin | None) -> tuple[str, dict[str, str], tuple[Deployment, ...]]:
        gateway = self._app.gateway
        if pin is None:
            if gateway.url is None:
                raise Unavailable(gateway.problem)
            return gateway.url + PREFIX, gateway.headers, gateway.catalog.get(request.model, UNKNOWN)
        if request.route not in pin.routes:
            raise BadRequest(
                f"{pin.variable} pins {request.model} at {pin.provider}, which does not speak {PREFIX}{request.route}."
                f" Call {PREFIX}{pin.routes[0]}, or remove the pin so that the gateway translates."
            )
        return pin.url, pin.headers, (Deployment(pin.model),)

    async def _models(self) -> bytes:
        gateway, names = self._app.gateway, list(self._app.pins)
        if gateway.url is None and not names:
            raise Unavailable(gateway.problem)
        if gateway.url:
            try:
                async with self._session.get(f"{gateway.url}{PREFIX}/models", headers=gateway.headers) as response:
                    response.raise_for_status()
                    names += [model["id"] for model in objects((await response.json(content_type=None))["data"])]
            except (aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError):
                raise BadGateway("The gateway did not list its models.") from None
        # One entry that both OpenAI's and Anthropic's clients can read.
        common = {"object": "model", "type": "model", "created": 0, "created_at": clock.to_datetime(0)}
        models = [
            {"id": name, "display_name": name, "owned_by": "aisoc-cost", **common} for name in dict.fromkeys(names)
        ]
        return msgspec.json.encode({"object": "list", "data": models, "has_more": False})


def _awaits_callback(call: Evidence, caller: Caller) -> bool:
    """It used tokens of a model that the gateway has a price for, and nothing else gives it an amount."""
    return not (call.report or call.cache_hit or call.usage is None) and caller.book.estimate(call) is None


async def _has_left(receive: Receive) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(receive(), 0.001)
        return True
    return False
