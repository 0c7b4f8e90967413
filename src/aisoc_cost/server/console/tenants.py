"""The operator's list of tenants, and a tenant's own settings."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from aisoc_cost.admin import tenants
from aisoc_cost.cost.period import PeriodRequest, zone_names
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.console.access import Editor, Operator, ViewerOrEditor, own_address
from aisoc_cost.server.console.forms import Text
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import view_of
from aisoc_cost.server.parameters import PeriodParameters

router = APIRouter()


def _list(request: Request, who: Principal, asked: PeriodRequest, status: int = 200, **values: Any) -> Response:
    view = view_of(request, who, asked)
    total, rows = tenants.overview(who, view.days)
    blank: dict[str, Any] = {"after": None, "typed": {}, "problem": None}
    return render(
        request, "tenants.html", status, view=view, total=total, rows=rows, zones=zone_names(), **blank | values
    )


@router.get("/tenants")
def list_tenants(request: Request, who: Operator, asked: PeriodParameters, after: str = "") -> Response:
    """`after` is a page that was asked for with no tenant."""
    return _list(request, who, asked, after=own_address(after))


@router.post("/tenants")
def create_tenant(request: Request, who: Operator, name: Text = "", time_zone: Text = "") -> Response:
    try:
        tenant = tenants.create(who, name.strip(), time_zone.strip() or "UTC")
    except UserError as error:
        typed = {"name": name, "time_zone": time_zone}
        return _list(request, who, PeriodRequest(), error.status, typed=typed, problem=str(error))
    return RedirectResponse(link("/admin/keys", tenant=tenant.name), 303)


def _settings(request: Request, who: Principal, status: int = 200, **values: Any) -> Response:
    tenant = tenants.get(who)
    blank = {"typed": tenant.time_zone, "problem": None, "done": None}
    return render(request, "tenant.html", status, tenant=tenant, zones=zone_names(), **blank | values)


@router.get("/admin")
def show_tenant(request: Request, who: ViewerOrEditor) -> Response:
    return _settings(request, who)


@router.post("/admin")
def set_time_zone(request: Request, who: Editor, time_zone: Text = "") -> Response:
    try:
        tenant = tenants.set_time_zone(who, time_zone.strip())
    except UserError as error:
        return _settings(request, who, error.status, typed=time_zone, problem=str(error))
    return _settings(request, who, done=f"The time zone is {tenant.time_zone}.")
