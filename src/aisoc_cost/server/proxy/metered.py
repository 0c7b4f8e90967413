"""A metered call: where it goes, its hold, and settling it. No call goes upstream until the ledger has it on disk."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress

import aiohttp
from msgspec import Struct
from msgspec.structs import replace
from starlette.types import Receive, Send

from aisoc_cost.budgets.holds import Holds
from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.dialects import messages, protocol
from aisoc_cost.dialects.request import Request
from aisoc_cost.errors import BadRequest, Unavailable
from aisoc_cost.ledger.write.open_calls import OpenCall
from aisoc_cost.routing.catalog import Deployment
from aisoc_cost.server.bodies import Header
from aisoc_cost.server.keyring import Caller
from aisoc_cost.server.proxy import upstream
from aisoc_cost.server.proxy.exchange import Exchange
from aisoc_cost.server.state import AppState

# A call that only the gateway's callback can price keeps its hold for this long.
CALLBACK_SECONDS = 10

_JSON = {"content-type": "application/json"}


class Destination(Struct, frozen=True):
    url: str
    headers: dict[str, str]
    body: bytes


class Metered:
    def __init__(self, app: AppState) -> None:
        self._app = app
        self._holds = Holds(app.filer.self_hosted)
        self._session = upstream.session()

    async def close(self) -> None:
        await self._session.close()

    async def run(
        self, caller: Caller, request: Request, call: Evidence, receive: Receive, send: Send, extra: list[Header]
    ) -> None:
        """`extra` gets the headers that an error's reply should have."""
        writer, tenant_id = self._app.writer, caller.key.tenant_id
        pin = self._app.pins.get(request.model)
        destination = await self.destination(request)
        reach = (Deployment(pin.model),) if pin else self._app.gateway.catalog.reach(request.model)
        call = replace(call, resolved_model=pin.model if pin else None, via_gateway=pin is None)
        hold = self._holds.of((tenant_id, request.model), reach, request.size, caller.book)
        await writer.open(OpenCall(tenant_id, call, hold))
        if clock.now() - call.started_at > clock.SECOND and await _has_left(receive):
            return writer.release(call.call_id)

        def settle(settled: Evidence) -> Evidence:
            if pin and pin.model in self._app.filer.self_hosted:
                settled = replace(settled, resolved_model=pin.model)
            self._holds.learn((tenant_id, request.model), hold, settled)
            writer.settle(tenant_id, settled)
            if pin is None and hold.priced and hold.nano and _awaits_callback(settled, caller):
                asyncio.get_running_loop().call_later(CALLBACK_SECONDS, writer.release, call.call_id)
            else:
                writer.release(call.call_id)
            return settled

        if pin is None:
            destination.headers["x-litellm-call-id"] = call.call_id
        extra.append((protocol.CALL_ID_HEADER.encode(), call.call_id.encode()))
        exchange = Exchange(request, call, pin.provider if pin else None, settle)
        await exchange.run(self._session, destination.url, destination.headers, destination.body, receive, send)

    async def destination(self, request: Request) -> Destination:
        gateway, pin = self._app.gateway, self._app.pins.get(request.model)
        headers = _JSON | request.headers(direct=pin is not None)
        if pin is None:
            request.check_for_gateway()
            if gateway.url is None:
                raise Unavailable(gateway.problem)
            url = gateway.url + request.api.version + request.path()
            return Destination(url, headers | gateway.headers, request.body())
        if request.api.paths.keys().isdisjoint(pin.routes):
            raise BadRequest(
                f"{pin.variable} pins {request.model} at {pin.provider}, which does not speak {request.api.name}."
                f" Call /v1{pin.routes[0]}, or remove the pin so that the gateway translates."
            )
        if request.api is messages.API:
            headers.setdefault("anthropic-version", "2023-06-01")
        return Destination(pin.url + request.path(pin.name), headers | pin.headers, request.body(pin.name))

    def send(self, method: str, destination: Destination) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        url, body = upstream.parsed_url(destination.url), destination.body or None
        return self._session.request(method, url, data=body, headers=destination.headers, allow_redirects=False)


def _awaits_callback(call: Evidence, caller: Caller) -> bool:
    """It used tokens of a model that the gateway has a price for, and nothing else gives it an amount."""
    return not (call.report or call.cache_hit or call.usage is None) and caller.book.estimate(call) is None


async def _has_left(receive: Receive) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(receive(), 0.001)
        return True
    return False
