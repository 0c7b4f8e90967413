"""A first visit: how to connect each kind of client to this server, and the first call when it arrives."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from fastapi import APIRouter, Response

from aisoc_cost.admin import budgets
from aisoc_cost.cost.evidence import Outcome
from aisoc_cost.cost.models import ALIAS_PREFIX
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.ledger.keys import Key
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.calls import Call
from aisoc_cost.reports import calls
from aisoc_cost.routing.litellm.config import SMALL_MODELS
from aisoc_cost.server.console.access import Member
from aisoc_cost.server.console.links import public_url
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.state import AppState

# It is shown in a frame and reloads by itself, so that text in the page around it can be selected and copied.
FRAME = "/connect/latest"
RELOAD_SECONDS = 2

router = APIRouter()


def warnings(app: AppState, who: Principal) -> dict[str, Any]:
    """The values of `warnings.html`."""
    is_fine = app.gateway.url or (app.pins and not app.gateway.is_bundled)
    return {"refusal": budgets.refusing(who), "gateway_problem": None if is_fine else app.gateway.problem}


def _latest_call(who: Principal) -> Call | None:
    return next(iter(calls.page(who, PeriodRequest(), {}, 1).items), None)


def _succeeded(call: Call | None) -> bool:
    return call is not None and call.evidence.outcome == Outcome.SUCCESS


def example_model(names: list[str], wildcards: list[str], is_allowed: Callable[[str], bool] = bool) -> str | None:
    """A name that a chat can be sent to. AiSOC's roles come last, since they mean nothing to anyone else."""
    spellings = (name for provider, model in SMALL_MODELS.items() for name in (model, f"{provider}/{model}"))
    matched = [name for name in spellings if any(fnmatchcase(name, wildcard) for wildcard in wildcards)]
    served = [name for name in (*names, *matched) if "embed" not in name and is_allowed(name)]
    return min(served, key=lambda name: name.startswith(ALIAS_PREFIX), default=None)


def examples(app: AppState, key: Key | None = None) -> dict[str, Any]:
    """The values of `clients.html`. With `key`, they name only models that it may call."""
    names, wildcards = [*app.gateway.catalog.names, *app.pins], app.gateway.catalog.wildcards
    return {
        "url": public_url(),
        "served_model": example_model(names, wildcards, key.may_call if key else bool),
        # A coding agent picks its own model, unless the key may be refused it.
        "wildcards": [] if key and key.models else wildcards,
    }


@router.get("/connect")
def show_examples(who: Member, app: CurrentApp) -> Response:
    call = _latest_call(who)
    values = examples(app) | warnings(app, who)
    return render("connect.html", call=call, is_connected=_succeeded(call), **values)


@router.get(FRAME)
def wait_for_a_call(who: Member) -> Response:
    call = _latest_call(who)
    response = render("latest.html", call=call, is_connected=_succeeded(call))
    if not _succeeded(call):
        response.headers["refresh"] = str(RELOAD_SECONDS)
    return response
