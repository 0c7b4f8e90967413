"""The operator's list of tenants, and a tenant's own settings."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from aisoc_cost.admin import tenants
from aisoc_cost.cost.period import PeriodRequest, zone_names
from aisoc_cost.errors import UserError
from aisoc_cost.ledger import tenants as stored_tenants
from aisoc_cost.ledger.keys import Key
from aisoc_cost.server.console.access import Editor, Operator, ViewerOrEditor, own_address
from aisoc_cost.server.console.forms import Text
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import view_of
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import PeriodParameters
from aisoc_cost.server.state import AppState

router = APIRouter()


def _list(request: Request, app: AppState, asked: PeriodRequest, status: int = 200, **values: Any) -> Response:
    with app.database.read() as db:
        view = view_of(request, db, asked)
        total, rows = tenants.overview(db, view.query)
    blank: dict[str, Any] = {"after": None, "typed": {}, "problem": None}
    return render(
        request, "tenants.html", status, view=view, total=total, rows=rows, zones=zone_names(), **blank | values
    )


@router.get("/tenants")
def list_tenants(
    request: Request, key: Operator, app: CurrentApp, asked: PeriodParameters, after: str = ""
) -> Response:
    """`after` is a page that was asked for with no tenant."""
    return _list(request, app, asked, after=own_address(after))


@router.post("/tenants")
def create_tenant(request: Request, key: Operator, app: CurrentApp, name: Text = "", time_zone: Text = "") -> Response:
    try:
        with app.database.write() as db:
            tenant = tenants.create(db, key, name.strip(), time_zone.strip() or "UTC")
    except UserError as error:
        typed = {"name": name, "time_zone": time_zone}
        return _list(request, app, PeriodRequest(), error.status, typed=typed, problem=str(error))
    return RedirectResponse(link("/admin/keys", tenant=tenant.name), 303)


def _settings(request: Request, key: Key, app: AppState, status: int = 200, **values: Any) -> Response:
    with app.database.read() as db:
        tenant = stored_tenants.get(db, key.tenant_id)
    blank = {"typed": tenant.time_zone, "problem": None, "done": None}
    return render(request, "tenant.html", status, tenant=tenant, zones=zone_names(), **blank | values)


@router.get("/admin")
def show_tenant(request: Request, key: ViewerOrEditor, app: CurrentApp) -> Response:
    return _settings(request, key, app)


@router.post("/admin")
def set_time_zone(request: Request, key: Editor, app: CurrentApp, time_zone: Text = "") -> Response:
    try:
        with app.database.write() as db:
            tenant = tenants.set_time_zone(db, key, key.tenant_id, time_zone.strip())
    except UserError as error:
        return _settings(request, key, app, error.status, typed=time_zone, problem=str(error))
    return _settings(request, key, app, done=f"The time zone is {tenant.time_zone}.")
