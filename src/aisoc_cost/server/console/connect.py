"""A first visit: how to connect each kind of client to this server, and the first call when it arrives."""

from typing import Any

from fastapi import APIRouter, Request, Response

from aisoc_cost.admin import budgets
from aisoc_cost.cost.models import ALIAS_PREFIX, ROLES
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.calls import Call
from aisoc_cost.reports import calls
from aisoc_cost.server.console.access import Member
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.state import AppState

# The only page that may be shown in a frame. It reloads by itself, so the lines around it can be copied in peace.
FRAME = "/connect/latest"
RELOAD_SECONDS = 2

router = APIRouter()


def troubles(app: AppState, who: Principal) -> dict[str, Any]:
    """The values of `troubles.html`."""
    is_fine = app.gateway.url or (app.pins and not app.gateway.is_bundled)
    return {"refusal": budgets.refusing(who), "gateway_problem": None if is_fine else app.gateway.problem}


def _latest_call(who: Principal) -> Call | None:
    return next(iter(calls.page(who, PeriodRequest(), {}, 1).items), None)


@router.get("/connect")
def show_examples(request: Request, who: Member, app: CurrentApp) -> Response:
    catalog = app.gateway.catalog
    served = [*catalog.names, *app.pins]
    return render(
        request,
        "connect.html",
        url=str(request.base_url).rstrip("/"),
        model=next(iter(served), ALIAS_PREFIX + ROLES[0]),
        wildcards=catalog.wildcards,
        call=_latest_call(who),
        **troubles(app, who),
    )


@router.get(FRAME)
def wait_for_a_call(request: Request, who: Member) -> Response:
    call = _latest_call(who)
    response = render(request, "latest.html", call=call)
    if call is None or call.basis == "in_flight":
        response.headers["refresh"] = str(RELOAD_SECONDS)
    return response
