"""Who is calling a route, and in which tenant."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any, get_args, get_origin

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.dependencies.models import Dependant
from fastapi.security import APIKeyHeader, HTTPBearer

from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.dependencies import CurrentApp, TenantParameter

# These only describe the two ways to send a key; `presented` reads it.
_SCHEMES = [Depends(HTTPBearer(auto_error=False)), Depends(APIKeyHeader(name="x-api-key", auto_error=False))]


def key_with(*any_of: Scope, catch_up: bool = True) -> Callable[..., Awaitable[Principal]]:
    """The principal of a key that has one of these scopes, in the tenant that it acts in."""

    async def authorise(
        request: Request, app: CurrentApp, tenant: TenantParameter = None, _: Any = _SCHEMES[0], __: Any = _SCHEMES[1]
    ) -> Principal:
        who = await app.keyring.of_key(request, *any_of)
        if tenant is not None:
            who = await run_in_threadpool(who.enter, tenant)
        if catch_up:
            await app.writer.caught_up()
        return who

    return authorise


def in_one_tenant(*any_of: Scope) -> Callable[..., Awaitable[Principal]]:
    async def authorise(who: Annotated[Principal, Depends(key_with(*any_of))]) -> Principal:
        return who.in_one_tenant()

    return authorise


# A member sees only their own calls, so a route that takes one must call services that narrow what they read.
Member = Annotated[Principal, Depends(in_one_tenant(Scope.READ, Scope.OWN))]
Reader = Annotated[Principal, Depends(in_one_tenant(Scope.READ))]
Reporter = Annotated[Principal, Depends(in_one_tenant(Scope.INGEST))]
Admin = Annotated[Principal, Depends(in_one_tenant(Scope.ADMIN))]
ReaderOrAdmin = Annotated[Principal, Depends(in_one_tenant(Scope.READ, Scope.ADMIN))]
# With these, the operator need name no tenant.
WideMember = Annotated[Principal, Depends(key_with(Scope.READ, Scope.OWN))]
WideReader = Annotated[Principal, Depends(key_with(Scope.READ))]
WideAdmin = Annotated[Principal, Depends(key_with(Scope.ADMIN))]
Operator = Annotated[Principal, Depends(key_with(Scope.OPERATOR))]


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
