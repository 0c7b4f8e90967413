"""A metered call: its route, its hold, and settling it. No call goes upstream until the ledger has it on disk."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace
from starlette.types import Receive, Send

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import Evidence, mint_call_id
from aisoc_cost.dialects import protocol
from aisoc_cost.dialects.request import Request
from aisoc_cost.routing.routes import Destination
from aisoc_cost.server.bodies import Header
from aisoc_cost.server.keyring import Caller
from aisoc_cost.server.proxy.admitted import AdmittedCall
from aisoc_cost.server.proxy.client import Client
from aisoc_cost.server.proxy.exchange import Exchange
from aisoc_cost.server.state import AppState

_CALL_ID = protocol.CALL_ID_HEADER.encode()


class Metered:
    def __init__(self, app: AppState, client: Client) -> None:
        self._app, self._client = app, client

    async def run(
        self, caller: Caller, request: Request, call: Evidence, receive: Receive, send: Send, extra: list[Header]
    ) -> None:
        """`extra` gets the headers that an error's reply should have."""
        destination = await self._app.routes.destination(request)
        admitted = None
        # A run of the gateway that has been replaced is stopped only when it has no calls left.
        runs = [destination.bundled] if destination.bundled else []
        for run in runs:
            run.open_calls += 1
        try:
            if (admitted := await self._open(caller, request, call, destination, receive, extra)) is None:
                return
            exchange = Exchange(request, admitted, self._client, receive, send)
            failure = await exchange.attempt(destination)
            if failure and (onward := self._app.routes.after(request, destination, failure)):
                if onward.bundled:
                    onward.bundled.open_calls += 1
                    runs.append(onward.bundled)
                if failure.may_be_billed:
                    exchange.settle_failure(failure)
                    again = replace(call, call_id=mint_call_id(now := clock.now()), started_at=now)
                    if (admitted := await self._open(caller, request, again, onward, receive, extra)) is None:
                        return
                    exchange = Exchange(request, admitted, self._client, receive, send)
                admitted.call = _routed(admitted.call, onward)
                failure = await exchange.attempt(onward)
            if failure:
                await exchange.fail(failure)
        finally:
            for run in runs:
                run.open_calls -= 1
            if admitted:
                admitted.close()

    async def _open(
        self,
        caller: Caller,
        request: Request,
        call: Evidence,
        destination: Destination,
        receive: Receive,
        extra: list[Header],
    ) -> AdmittedCall | None:
        """None if the caller left while the call waited for the budget."""
        app, tenant_id = self._app, caller.key.tenant_id
        call = _routed(call, destination)
        hold = await app.admission.open(tenant_id, call, app.routes.deployments(request.model), request, caller.book)
        if clock.now() - call.started_at > clock.SECOND and await _has_left(receive):
            app.writer.release(call.call_id)
            return None
        extra[:] = [(_CALL_ID, call.call_id.encode())]
        return AdmittedCall(app, caller, call, hold)


def _routed(call: Evidence, to: Destination) -> Evidence:
    return replace(call, route=to.route, resolved_model=to.model, via_gateway=not to.is_pinned)


async def _has_left(receive: Receive) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(receive(), 0.001)
        return True
    return False
