"""The operator's list of tenants, and a tenant's own settings."""

from typing import Any

from fastapi import APIRouter, Response

from aisoc_cost.admin import tenants, terms
from aisoc_cost.cost.period import PeriodRequest, zone_names
from aisoc_cost.cost.terms import DECIMALS, Terms
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.console import feedback
from aisoc_cost.server.console.access import Admin, Operator, ReaderOrAdmin, own_address
from aisoc_cost.server.console.forms import Confirmed, Text, Typed, edited, to_edit
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import confirm, render
from aisoc_cost.server.console.views import view_of
from aisoc_cost.server.parameters import PeriodParameters

router = APIRouter()


def _list(who: Principal, asked: PeriodRequest, error: UserError | None = None, **values: Any) -> Response:
    view = view_of(who, asked)
    total, rows = tenants.overview(who, view.days)
    return render("tenants.html", error, view=view, total=total, rows=rows, zones=zone_names(), **values)


@router.get("/tenants")
def list_tenants(who: Operator, asked: PeriodParameters, after: str = "") -> Response:
    """`after` is a page that was asked for with no tenant."""
    return _list(who, asked, after=own_address(after))


@router.post("/tenants")
def create_tenant(who: Operator, name: Text = "", time_zone: Text = "") -> Response:
    try:
        tenant = tenants.create(who, name.strip(), time_zone.strip() or "UTC")
    except UserError as error:
        return _list(who, PeriodRequest(), error, after=None, typed={"name": name, "time_zone": time_zone})
    return feedback.done(link("/admin/keys", tenant=tenant.name), f"{tenant.name} is added. Now make its first key.")


def _settings(who: Principal, error: UserError | None = None, **values: Any) -> Response:
    """With an error, `invalid` names the form that it is about."""
    if who.is_operator:
        found = terms.get(who)
        values |= {"terms": found, "currencies": sorted(DECIMALS), "why_not_removable": tenants.why_not_removable(who)}
        values["typed_terms"] = (
            values["typed"] if values.get("invalid") == "terms" else _terms_as_typed(found or Terms())
        )
    return render("tenant.html", error, tenant=tenants.get(who), zones=zone_names(), **values)


def _terms_as_typed(found: Terms) -> dict[str, str]:
    ticked = "yes" if found.charge_estimates else ""
    return to_edit({"markup": f"{found.markup_percent:f}", "currency": found.currency, "charge_estimates": ticked})


@router.get("/admin")
def show_tenant(who: ReaderOrAdmin) -> Response:
    return _settings(who)


@router.post("/admin")
def change_tenant(who: Admin, typed: Typed) -> Response:
    """The name and the time zone each have a form."""
    field = "name" if "name" in typed else "time_zone"
    try:
        tenant = tenants.change(who, **{field: typed.get(field, "")})
    except UserError as error:
        return _settings(who, error, typed=typed, invalid=field)
    if field == "name":
        return feedback.done(link("/admin", tenant=tenant.name), f"The tenant is now called {tenant.name}.")
    return feedback.done(link("/admin"), f"The time zone is {tenant.time_zone}.")


@router.post("/admin/terms")
def set_terms(who: Admin, typed: Typed) -> Response:
    who.require(Scope.OPERATOR)
    if "remove" in typed:
        terms.remove(who)
        return feedback.done(link("/admin"), "The terms are removed, so open months will have no charge.")
    changed = edited({"charge_estimates": ""} | typed)
    markup = changed["markup"] or "0" if "markup" in changed else None
    charge_estimates = bool(changed["charge_estimates"]) if "charge_estimates" in changed else None
    try:
        new = terms.change(who, markup, changed.get("currency"), charge_estimates)
    except UserError as error:
        return _settings(who, error, typed=typed, invalid="terms")
    return feedback.done(link("/admin"), f"The terms are: {new}.")


@router.post("/admin/remove")
def remove_tenant(who: Admin, confirmed: Confirmed = False) -> Response:
    who.require(Scope.OPERATOR)
    if not confirmed:
        consequence = "Its keys stop working, and its grants, budgets and prices are deleted."
        return confirm(f"Remove the tenant {who.tenant_name}?", consequence, "Remove", link("/admin"))
    tenants.remove(who)
    return feedback.done("/tenants", f"{who.tenant_name} is removed.")
