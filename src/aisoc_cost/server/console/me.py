"""A person's own page: what they have spent, what is left, and their keys."""

from fastapi import APIRouter, Response

from aisoc_cost.admin import own
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.console import connect, feedback
from aisoc_cost.server.console.access import Member
from aisoc_cost.server.console.forms import Confirmed, Typed, seed_of
from aisoc_cost.server.console.gauges import what_is_left
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import confirm, render
from aisoc_cost.server.dependencies import CurrentApp, PathId
from aisoc_cost.server.state import AppState

PATH = "/me"

router = APIRouter(prefix=PATH)


def _page(who: Principal, app: AppState, error: UserError | None = None, name: str = "") -> Response:
    found = own.overview(who, app.settings.budget_wait_seconds)
    return render("me.html", error, own=found, what_is_left=what_is_left, name=name)


@router.get("")
def show_own_page(who: Member, app: CurrentApp) -> Response:
    return _page(who, app)


@router.post("/keys")
def create_own_key(who: Member, app: CurrentApp, typed: Typed) -> Response:
    name = typed.get("name", "")
    try:
        made = own.create_key(who, name or None, seed_of(typed.get("request_id"), name))
    except UserError as error:
        return _page(who, app, error, name)
    return render("own_key.html", made=made, **connect.examples(app, made.key))


@router.post("/keys/{key_id}/revoke")
def revoke_own_key(who: Member, key_id: PathId, confirmed: Confirmed = False) -> Response:
    if confirmed:
        return feedback.done(link(PATH), f"Revoked key {own.revoke_key(who, key_id).title}.")
    consequence = "Every client that uses it is refused within two seconds. This cannot be undone."
    return confirm(f"Revoke key {own.get_key(who, key_id).title}?", consequence, "Revoke the key", link(PATH))
