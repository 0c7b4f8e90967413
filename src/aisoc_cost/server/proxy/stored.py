"""Keeping tenants' stored responses apart. They share the operator's account, so the provider would not."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from aisoc_cost.dialects.responses import ledger_id, providers_id
from aisoc_cost.dialects.routes import Route
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger.read import responses
from aisoc_cost.server.state import AppState

T = TypeVar("T")


async def with_model(app: AppState, tenant_id: int, route: Route) -> Route:
    """The route to one of the tenant's responses, with the model that made it, since that decides where it is kept."""
    response_id = route.response_id or ""
    model = (await _read(app, responses.makers, _own(response_id))).get(tenant_id)
    if model is None:
        raise _unknown(response_id)
    return replace(route, model=model)


async def refuse_others(app: AppState, tenant_id: int, earlier_ids: list[str]) -> None:
    """An id that the ledger does not know is left to the provider: its call may have been pruned."""
    for given in earlier_ids:
        own = _own(given)
        streaming = {owner for owner, reply in app.streams.values() if own == reply.response_id or own in reply.stores}
        owners = streaming or await _read(app, responses.owners, own)
        if owners and tenant_id not in owners:
            raise _unknown(given)


def _own(given: str) -> str:
    return ledger_id(providers_id(given)) or ""


async def _read(app: AppState, query: Callable[[Any, str], T], own_id: str) -> T:
    def look_up() -> T:
        with app.database.read() as db:
            return query(db, own_id)

    await app.writer.caught_up()
    return await asyncio.to_thread(look_up)


def _unknown(given: str) -> NotFound:
    return NotFound(f"This tenant has made no response, container or conversation with the id {given[:200]!r}.")
