"""The routes that providers do not bill. Nothing is recorded for them, and no cap stops them."""

import msgspec
from starlette.types import Send

from aisoc_cost.dialects.request import Request
from aisoc_cost.dialects.routes import Route
from aisoc_cost.dialects.usage import name, objects
from aisoc_cost.errors import BadGateway, NotFound, Unavailable
from aisoc_cost.ledger.keys import Key
from aisoc_cost.routing.catalog import UNKNOWN
from aisoc_cost.routing.client import Answer, Broken, Client
from aisoc_cost.routing.routes import Destination, Failure
from aisoc_cost.server.bodies import respond
from aisoc_cost.server.proxy import upstream
from aisoc_cost.server.state import AppState


async def pass_on(app: AppState, client: Client, request: Request, send: Send) -> None:
    """Send a request where a call to its model would go, and return the answer."""
    to = app.routes.destination(request)
    try:
        answer = await _fetch(client, request.method, to)
        onward = answer.status >= 400 and app.routes.next_attempt(request, to, Failure(*answer))
        if onward and onward.is_second_try and (again := await _fetch(client, request.method, onward)).status < 400:
            answer = again
    except Broken as error:
        raise BadGateway(f"The provider or gateway of {request.model!r} {error}.") from None
    await respond(send, answer.status, upstream.returned_headers(answer.status, answer.headers), answer.body)


async def _fetch(client: Client, method: str, to: Destination) -> Answer:
    return await client.ask(method, to.url, to.headers, to.body, outside=to.target is not None)


async def models(app: AppState, client: Client, key: Key, route: Route) -> bytes:
    """The models that the key may call, or the one that the path names."""
    if route.model is None:
        listed = dict.fromkeys(await _names(app, client))
        return msgspec.json.encode(route.api.model_list([one for one in listed if key.may_call(one)]))
    model = name(route.model) or ""
    # A wildcard serves models that are newer than the gateway's list of them.
    is_served = app.gateway.catalog.deployments(model) != UNKNOWN or model in await _names(app, client)
    if model and is_served and key.may_call(model):
        return msgspec.json.encode(route.api.model_entry(model))
    raise NotFound(f"This key can call no model named {route.model[:200]!r}. GET /v1/models lists those that it can.")


async def _names(app: AppState, client: Client) -> list[str]:
    gateway = app.gateway
    if gateway.url is None:
        if not app.pins:
            raise Unavailable(gateway.problem)
        return list(app.pins)
    try:
        answer = await client.ask("GET", f"{gateway.url}/v1/models", gateway.headers, b"", outside=False)
        listed = objects(msgspec.json.decode(answer.body)["data"])
        return [*app.pins, *(model["id"] for model in listed if "*" not in model["id"])]
    except (Broken, ValueError, KeyError, TypeError):
        raise BadGateway("The gateway did not list its models.") from None
