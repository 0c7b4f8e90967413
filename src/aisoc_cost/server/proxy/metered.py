"""A metered call: its hold, and each attempt at it. No call goes upstream until the ledger has it on disk."""

from msgspec.structs import replace
from starlette.types import Receive, Send

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import Evidence, mint_call_id
from aisoc_cost.dialects import protocol
from aisoc_cost.dialects.request import Request
from aisoc_cost.routing.client import Client
from aisoc_cost.routing.routes import Destination, Failure
from aisoc_cost.server.bodies import Header
from aisoc_cost.server.keyring import Caller
from aisoc_cost.server.proxy.admitted import AdmittedCall
from aisoc_cost.server.proxy.exchange import Exchange
from aisoc_cost.server.proxy.stall import hangs_up_within
from aisoc_cost.server.state import AppState

_CALL_ID = protocol.CALL_ID_HEADER.encode()


async def serve(
    app: AppState,
    client: Client,
    caller: Caller,
    request: Request,
    call: Evidence,
    receive: Receive,
    send: Send,
    error_headers: list[Header],
) -> None:
    """Once the call is in the ledger, its id is put in `error_headers`, for the reply to any error that is raised."""
    to, bundled = app.routes.destination(request), app.gateway.bundled
    admitted: AdmittedCall | None = None
    failure: Failure | None = None
    # A gateway process that has been replaced is stopped only when it has no calls left.
    if bundled:
        bundled.open_calls += 1
    try:
        while True:
            call = _routed(call, to)
            if admitted is None or admitted.is_settled:
                deployments = app.routes.deployments(to.name)
                opened = await app.admission.open(caller.key, call, deployments, request, caller.book)
                # A call that has waited for a budget is not sent if its caller has given up meanwhile.
                if clock.now() - call.started_at > clock.SECOND and await hangs_up_within(receive, 0.001):
                    return app.writer.release(call.call_id)
                error_headers[:] = [(_CALL_ID, call.call_id.encode())]
                admitted = AdmittedCall(app, caller, call := opened.evidence, opened.hold, bundled)
            admitted.call, earlier_failure = call, failure
            exchange = Exchange(request, admitted, to, client, receive, send)
            if (failure := await exchange.attempt()) is None:
                return None
            onward = app.routes.next_attempt(request, to, failure)
            if onward is None or (onward.wait_seconds and await hangs_up_within(receive, onward.wait_seconds)):
                # Clients act on the provider's own error message, which the gateway would change.
                shown = earlier_failure if to.is_second_try and not failure.may_be_billed else None
                return await exchange.fail(failure, shown)
            # The gateway reports each call that it is sent, so no other attempt may share that call's id.
            if failure.may_be_billed or to.target is None:
                exchange.settle_failure(failure)
                call = replace(call, call_id=mint_call_id(now := clock.now()), started_at=now)
            to = onward
    finally:
        if bundled:
            bundled.open_calls -= 1
        if admitted:
            admitted.close()


def _routed(call: Evidence, to: Destination) -> Evidence:
    model, is_pinned = (to.target.model, bool(to.target.pinned_by)) if to.target else (None, False)
    return replace(call, route=to.route, resolved_model=model, via_gateway=not is_pinned)
