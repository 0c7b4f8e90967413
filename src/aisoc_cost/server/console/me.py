"""A person's own page: what they have spent, what is left, and their keys."""

import secrets
from typing import Any

from fastapi import APIRouter, Request, Response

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

PATH = "/me"

router = APIRouter(prefix=PATH)


def _page(request: Request, who: Principal, status: int = 200, **values: Any) -> Response:
    blank = {"name": "", "problem": None, "request_id": secrets.token_hex()}
    return render(
        request,
        "me.html",
        status,
        own=own.overview(who, request.app.state.app.settings.budget_wait_seconds),
        what_is_left=what_is_left,
        **blank | values,
    )


@router.get("")
def show_own_page(request: Request, who: Member) -> Response:
    return _page(request, who)


@router.post("/keys")
def create_own_key(request: Request, who: Member, app: CurrentApp, typed: Typed) -> Response:
    name = typed.get("name", "")
    try:
        made = own.create_key(who, name or None, seed_of(request, name, request_id=typed.get("request_id")))
    except UserError as error:
        return _page(request, who, error.status, name=name, problem=str(error))
    return render(request, "own_key.html", made=made, **connect.examples(request, app, made.key))


@router.post("/keys/{key_id}/revoke")
def revoke_own_key(request: Request, who: Member, key_id: PathId, confirmed: Confirmed = False) -> Response:
    if confirmed:
        return feedback.done(link(PATH), f"Revoked key {own.revoke_key(who, key_id).title}.")
    consequence = "Every client that uses it is refused within two seconds. This cannot be undone."
    return confirm(
        request, f"Revoke key {own.get_key(who, key_id).title}?", consequence, "Revoke the key", link(PATH), {}
    )
