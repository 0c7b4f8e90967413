"""A first visit: how to connect each kind of client to this server, and the first call when it arrives."""

from fastapi import APIRouter, Request, Response

from aisoc_cost.cost.models import ALIAS_PREFIX, ROLES
from aisoc_cost.ledger.read import calls
from aisoc_cost.ledger.read.query import Query
from aisoc_cost.server.console.access import Viewer
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.state import AppState

# The only page that may be shown in a frame. It reloads by itself, so the lines around it can be copied in peace.
FRAME = "/connect/latest"
RELOAD_SECONDS = 2

router = APIRouter()


def gateway_problem(app: AppState) -> str | None:
    return None if app.gateway.url or (app.pins and not app.gateway.is_bundled) else app.gateway.problem


def _latest_call(app: AppState, tenant_id: int) -> calls.Call | None:
    with app.database.read() as db:
        return next(iter(calls.page(db, Query(tenant_id), 1)), None)


@router.get("/connect")
def connect(request: Request, key: Viewer, app: CurrentApp) -> Response:
    return page(request, app, _latest_call(app, key.tenant_id))


def page(request: Request, app: AppState, latest: calls.Call | None) -> Response:
    catalog = app.gateway.catalog
    served = [*catalog.names, *(ALIAS_PREFIX + role for role in app.pins)]
    return render(
        request,
        "connect.html",
        url=str(request.base_url).rstrip("/"),
        model=next(iter(served), ALIAS_PREFIX + ROLES[0]),
        wildcards=catalog.wildcards,
        gateway_problem=gateway_problem(app),
        call=latest,
    )


@router.get(FRAME)
def wait_for_a_call(request: Request, key: Viewer, app: CurrentApp) -> Response:
    call = _latest_call(app, key.tenant_id)
    response = render(request, "latest.html", call=call)
    if call is None or call.basis == "in_flight":
        response.headers["refresh"] = str(RELOAD_SECONDS)
    return response
