"""A first visit: how to connect each kind of client to this server, and the first call when it arrives."""

from typing import Any

from fastapi import APIRouter, Request, Response

from aisoc_cost.budgets.status import refusing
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


def troubles(app: AppState, tenant_id: int) -> dict[str, Any]:
    """The values of `troubles.html`."""
    is_fine = app.gateway.url or (app.pins and not app.gateway.is_bundled)
    with app.database.read() as db:
        return {"refusal": refusing(db, tenant_id), "gateway_problem": None if is_fine else app.gateway.problem}


def _latest_call(app: AppState, tenant_id: int) -> calls.Call | None:
    with app.database.read() as db:
        return next(iter(calls.page(db, Query(tenant_id), 1)), None)


@router.get("/connect")
def show_examples(request: Request, key: Viewer, app: CurrentApp) -> Response:
    catalog = app.gateway.catalog
    served = [*catalog.names, *app.pins]
    return render(
        request,
        "connect.html",
        url=str(request.base_url).rstrip("/"),
        model=next(iter(served), ALIAS_PREFIX + ROLES[0]),
        wildcards=catalog.wildcards,
        call=_latest_call(app, key.tenant_id),
        **troubles(app, key.tenant_id),
    )


@router.get(FRAME)
def wait_for_a_call(request: Request, key: Viewer, app: CurrentApp) -> Response:
    call = _latest_call(app, key.tenant_id)
    response = render(request, "latest.html", call=call)
    if call is None or call.basis == "in_flight":
        response.headers["refresh"] = str(RELOAD_SECONDS)
    return response
