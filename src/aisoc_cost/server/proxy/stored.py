"""Keeping tenants' and users' stored responses apart. They share the operator's account, so the provider would not."""

from msgspec.structs import replace

from aisoc_cost.dialects.responses import ledger_id, providers_id
from aisoc_cost.dialects.routes import Route
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger import batches, ownership
from aisoc_cost.ledger.keys import Key
from aisoc_cost.server.state import AppState


async def with_model(app: AppState, key: Key, route: Route) -> Route:
    """The route to one of the caller's responses, with the model that made it, since that decides where it is kept."""
    response_id = route.response_id or ""
    await app.writer.caught_up()
    model = (await app.database.reading(ownership.makers, _own(response_id))).get(key.tenant_id)
    of_others = await app.database.reading(ownership.of_other_users, key, [_own(response_id)])
    if model is None or of_others:
        raise _unknown(response_id)
    return replace(route, model=model)


async def refuse_others(app: AppState, key: Key, stored_ids: list[str]) -> None:
    """An id that no proxied call has made or used is the operator's, such as that of a file which they uploaded."""
    given = {_own(one): one for one in stored_ids}
    # Streams come first, since one that ends meanwhile is then found in the ledger.
    streams = [(owner, reader.reply) for owner, reader in app.streams.values()]
    held = {(own, owner) for owner, reply in streams for own in given.keys() & {reply.response_id, *reply.stores}}
    await app.writer.caught_up()
    held |= await app.database.reading(ownership.tenants, given)
    for own, _ in held:
        if (own, key.tenant_id) not in held:
            raise _unknown(given[own])
    if held and key.user:
        for own in await app.database.reading(ownership.of_other_users, key, given):
            raise _unknown(given[own])
    if files := [own for own, _ in held if own.startswith("file")]:
        for own in await app.database.reading(batches.of_other_users, key, files):
            raise _unknown(given[own])


def _own(given: str) -> str:
    return ledger_id(providers_id(given)) or ""


def _unknown(given: str) -> NotFound:
    return NotFound(f"This caller has made no response, file or container with the id {given[:200]!r}.")
