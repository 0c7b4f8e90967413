"""Keeping tenants' stored responses apart. They share the operator's account, so the provider would not."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from aisoc_cost.dialects.responses import ledger_id, providers_id
from aisoc_cost.dialects.routes import Route
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger import ownership
from aisoc_cost.server.state import AppState

T = TypeVar("T")
Asked = TypeVar("Asked")


async def with_model(app: AppState, tenant_id: int, route: Route) -> Route:
    """The route to one of the tenant's responses, with the model that made it, since that decides where it is kept."""
    response_id = route.response_id or ""
    model = (await _read(app, ownership.makers, _own(response_id))).get(tenant_id)
    if model is None:
        raise _unknown(response_id)
    return replace(route, model=model)


async def refuse_others(app: AppState, tenant_id: int, stored_ids: list[str]) -> None:
    """An id that no proxied call has made or used is the operator's, such as that of a file which they uploaded."""
    given = {_own(one): one for one in stored_ids}
    # Streams come first, since one that ends meanwhile is then found in the ledger.
    streams = app.streams.values()
    held = {(own, owner) for owner, reply in streams for own in given.keys() & {reply.response_id, *reply.stores}}
    held |= await _read(app, ownership.tenants, given)
    for own, _ in held:
        if (own, tenant_id) not in held:
            raise _unknown(given[own])


def _own(given: str) -> str:
    return ledger_id(providers_id(given)) or ""


async def _read(app: AppState, query: Callable[[Any, Asked], T], asked: Asked) -> T:
    def look_up() -> T:
        with app.database.read() as db:
            return query(db, asked)

    await app.writer.caught_up()
    return await asyncio.to_thread(look_up)


def _unknown(given: str) -> NotFound:
    return NotFound(f"This tenant has made no response, file or container with the id {given[:200]!r}.")
