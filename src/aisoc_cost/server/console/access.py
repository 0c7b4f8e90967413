"""Who is looking at a page, and in which tenant. The operator's tenant is in the URL, so that tabs stay apart."""

from collections.abc import Awaitable, Callable
from typing import Annotated
from urllib.parse import parse_qs, urlencode

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from aisoc_cost.admin import sessions, tenants
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.dependencies import CurrentApp, TenantParameter


class Redirect(Exception):
    """The same request belongs at this address."""


def viewer_with(*any_of: Scope, one_tenant: bool = True) -> Callable[..., Awaitable[Principal]]:
    """The principal, in the tenant in view. Without `one_tenant`, the operator may have none in view."""

    async def authorise(request: Request, app: CurrentApp, tenant: TenantParameter = None) -> Principal:
        who = request.state.who = await app.keyring.viewer(request)
        if Scope.OPERATOR not in any_of and tenant not in (None, who.tenant_name):
            who = request.state.who = await run_in_threadpool(sessions.enter, who, tenant)
        who.require(*any_of)
        if who.is_operator and tenant is None and Scope.OPERATOR not in any_of:
            await run_in_threadpool(_find_tenant, request, who, one_tenant)
        await app.writer.caught_up()
        return who

    return authorise


def address(request: Request, **more: str) -> str:
    """The path and query that were asked for, with any more parameters."""
    query = "&".join(filter(None, [request.scope["query_string"].decode("latin-1"), urlencode(more)]))
    return f"{request.scope['path']}?{query}".removesuffix("?")


def own_address(text: str) -> str | None:
    """An address to go on to, if it is on this server."""
    return text if text[:1] == "/" and text[1:2].isalpha() and text.isprintable() else None


def _find_tenant(request: Request, who: Principal, needed: bool) -> None:
    """A link or form that names no tenant stays in that of the page that it is on."""
    names = parse_qs(request.headers.get("referer", "").partition("?")[2]).get("tenant", [])
    if not names and needed:
        names = [tenant.name for tenant in tenants.listed(who)]
    if len(names) == 1:
        raise Redirect(address(request, tenant=names[0]))
    if needed and request.method == "GET":
        raise Redirect(f"/tenants?{urlencode({'after': address(request)})}")
    if needed:
        raise UserError("This form names no tenant. Enter one from the list of tenants, and send it again.")


# A member sees only their own calls, so a page that takes one must call services that narrow what they read.
Member = Annotated[Principal, Depends(viewer_with(Scope.READ, Scope.OWN))]
WideMember = Annotated[Principal, Depends(viewer_with(Scope.READ, Scope.OWN, one_tenant=False))]
Reader = Annotated[Principal, Depends(viewer_with(Scope.READ))]
Admin = Annotated[Principal, Depends(viewer_with(Scope.ADMIN))]
ReaderOrAdmin = Annotated[Principal, Depends(viewer_with(Scope.READ, Scope.ADMIN))]
WideReader = Annotated[Principal, Depends(viewer_with(Scope.READ, one_tenant=False))]
WideAdmin = Annotated[Principal, Depends(viewer_with(Scope.ADMIN, one_tenant=False))]
Operator = Annotated[Principal, Depends(viewer_with(Scope.OPERATOR))]
