"""Keeping tenants' stored responses apart. They share the operator's account, so the provider would not."""

import asyncio

from msgspec.structs import replace

from aisoc_cost.dialects.responses import ledger_id, providers_id
from aisoc_cost.dialects.routes import Route
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger.read import responses
from aisoc_cost.server.state import AppState


async def with_model(app: AppState, tenant_id: int, route: Route) -> Route:
    """The route to one of the tenant's responses, with the model that made it, since that decides where it is kept."""
    response_id = route.response_id or ""
    model = (await _makers(app, response_id)).get(tenant_id)
    if model is None:
        raise _unknown(response_id)
    return replace(route, model=model)


async def refuse_others(app: AppState, tenant_id: int, response_ids: list[str]) -> None:
    """An id that the ledger does not know is left to the provider: its call may have been pruned."""
    for response_id in response_ids:
        own_id = ledger_id(providers_id(response_id))
        streaming = {maker for maker, reader in app.streams.values() if reader.response_id == own_id}
        makers = streaming or await _makers(app, response_id)
        if makers and tenant_id not in makers:
            raise _unknown(response_id)


async def _makers(app: AppState, response_id: str) -> dict[int, str]:
    def look_up() -> dict[int, str]:
        with app.database.read() as db:
            return responses.makers(db, ledger_id(providers_id(response_id)) or "")

    await app.writer.caught_up()
    return await asyncio.to_thread(look_up)


def _unknown(response_id: str) -> NotFound:
    return NotFound(f"This tenant has made no response with the id {response_id[:200]!r}.")
