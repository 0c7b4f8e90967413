"""Who is calling a route, and in which tenant."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any, get_args, get_origin

from fastapi import Depends, Request
from fastapi.dependencies.models import Dependant
from fastapi.security import APIKeyHeader, HTTPBearer

from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.ledger.tenants import EVERY_TENANT
from aisoc_cost.server.dependencies import CurrentApp, TenantParameter
from aisoc_cost.server.keyring import presented

# These only describe the two ways to send a key; `presented` reads it.
_SCHEMES = [Depends(HTTPBearer(auto_error=False)), Depends(APIKeyHeader(name="x-api-key", auto_error=False))]


def key_with(*any_of: Scope, one_tenant: bool = True, catch_up: bool = True) -> Callable[..., Awaitable[Key]]:
    """The key comes back as a key of the tenant that it acts in. Without `one_tenant`, the operator need name none."""

    async def authorise(
        request: Request, app: CurrentApp, tenant: TenantParameter = None, _: Any = _SCHEMES[0], __: Any = _SCHEMES[1]
    ) -> Key:
        caller = await app.keyring.caller(presented(dict(request.scope["headers"])), *any_of)
        key = await app.keyring.enter(caller.key, tenant)
        if one_tenant and key.covers is EVERY_TENANT:
            raise UserError("An operator key must name a tenant here. Add tenant=NAME to the query.")
        if catch_up:
            await app.writer.caught_up()
        return key

    return authorise


Reader = Annotated[Key, Depends(key_with(Scope.READ))]
Reporter = Annotated[Key, Depends(key_with(Scope.INGEST))]
Admin = Annotated[Key, Depends(key_with(Scope.ADMIN))]
ReaderOrAdmin = Annotated[Key, Depends(key_with(Scope.READ, Scope.ADMIN))]
WideReader = Annotated[Key, Depends(key_with(Scope.READ, one_tenant=False))]
WideAdmin = Annotated[Key, Depends(key_with(Scope.ADMIN, one_tenant=False))]
Operator = Annotated[Key, Depends(key_with(Scope.OPERATOR, one_tenant=False))]


async def refuse_unknown_parameters(request: Request) -> None:
    """A misspelt filter would otherwise give the sum of the wrong calls."""
    if request.scope["query_string"]:
        known = dict(_query_parameters(request.scope["route"].dependant))
        for name in request.query_params:
            if name not in known:
                takes = ", ".join(sorted(known)) or "none"
                raise UserError(f"{name[:60]!r} is not a query parameter of this route. It takes: {takes}.")
            if not known[name] and len(request.query_params.getlist(name)) > 1:
                raise UserError(f"{name} is given more than once, and takes one value.")


def _query_parameters(dependant: Dependant) -> Iterator[tuple[str, bool]]:
    """Each one's name, and whether it takes several values."""
    for field in dependant.query_params:
        kind = field.field_info.annotation
        yield field.alias, list in map(get_origin, (kind, *get_args(kind)))
    for dependency in dependant.dependencies:
        yield from _query_parameters(dependency)
