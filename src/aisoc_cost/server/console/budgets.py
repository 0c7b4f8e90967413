"""Budgets of every kind: spend against each cap, the forms that change them, their history, and the webhook."""

from decimal import Decimal
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError
from sqlalchemy import Connection
from yarl import URL

from aisoc_cost.budgets import changes, status, webhook
from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.policy import TENANT, Budget, Policy
from aisoc_cost.errors import Conflict, UserError
from aisoc_cost.ledger import events, keys, tenants
from aisoc_cost.ledger.keys import Key
from aisoc_cost.ledger.tenants import time_zone_of
from aisoc_cost.reports.cursors import newest_first
from aisoc_cost.server.console.access import Editor, ViewerOrEditor
from aisoc_cost.server.console.forms import Confirmed, Text, Typed
from aisoc_cost.server.console.links import entered_tenant, link
from aisoc_cost.server.console.pages import confirm, render
from aisoc_cost.server.dependencies import CurrentApp, Cursor
from aisoc_cost.server.keyring import require
from aisoc_cost.server.state import AppState
from aisoc_cost.settings import first_problem

EVENTS, ROWS = 25, 100
FIELDS = {
    "hard_usd": "Hard cap, in dollars",
    "soft_usd": "Soft cap, in dollars",
    "run_usd": "Cap for one run, in dollars",
    "hard_tokens": "Cap on hosted tokens",
    "window": "Window",
    "window_seconds": "Rolling window, in seconds",
    "time_zone": "Time zone of a day or month",
    "unpriced": "Hosted models with no price",
}

router = APIRouter(prefix="/budgets")


@router.get("")
def list_budgets(request: Request, key: ViewerOrEditor, app: CurrentApp, cursor: Cursor = None) -> Response:
    return _overview(request, key, app, cursor=cursor)


def _overview(
    request: Request, key: Key, app: AppState, code: int = 200, cursor: str | None = None, **values: Any
) -> Response:
    with app.database.read() as db:
        own, *others = status.overview(db, key.tenant_id)
        history = newest_first(partial(events.history, db, key.tenant_id), EVENTS, cursor)
        others.sort(key=lambda one: -max((standing.share_used for standing in one.standings), default=0))
        values |= {
            **_shared(db, key, own),
            "others": others[:ROWS],
            "other_count": len(others),
            "refusing": status.refusing(db, key.tenant_id),
            "webhook_host": webhook.host(db, key.tenant_id) if key.is_operator else None,
            "history": history.items,
            "event_link": _event_link,
            "next_cursor": history.next_cursor,
        }
    return render(request, "budgets.html", code, cursor=cursor, **{"problem": None, "url": ""} | values)


def _event_link(stored: str) -> str:
    """An event's link may have a query and a fragment already."""
    url, tenant = URL(stored, encoded=True), entered_tenant()
    return str(url.update_query(tenant=tenant) if tenant else url)


def _shared(db: Connection, key: Key, summary: status.Summary | None) -> dict[str, Any]:
    fullest = summary.standings[0] if summary and summary.state != "ok" else None
    return {
        "summary": summary,
        "message": fullest.sentence(fullest.lifts_at(db)) if fullest else None,
        "key_titles": {one.id: one.title for one in keys.listed(db, key.tenant_id)},
        "zone": time_zone_of(db, key.tenant_id),
    }


@router.get("/edit")
def show_budget(
    request: Request, key: ViewerOrEditor, app: CurrentApp, covers: str = "", saved: bool = False
) -> Response:
    """Without `covers`, the form for a new budget."""
    return _form(request, key, app, covers, saved=saved)


def _form(
    request: Request, key: Key, app: AppState, covers: str, code: int = 200, typed: Any = None, **values: Any
) -> Response:
    with app.database.read() as db:
        summary = status.overview(db, key.tenant_id, covers)[0] if covers else None
        values |= _shared(db, key, summary) | {"loophole": summary and changes.loophole(db, summary.budget)}
    typed = typed or _as_typed(summary.budget if summary else None, values["zone"])
    blank = {"problem": None, "invalid": None, "saved": False}
    return render(request, "budget.html", code, typed=typed, fields=FIELDS, rows=ROWS, **blank | values)


def _as_typed(budget: Budget | None, tenant_zone: str) -> dict[str, str]:
    """The form's fields as it first shows them."""
    caps = (budget.caps if budget else Caps()).model_dump(exclude_none=True)
    typed = {name: f"{value:f}" if isinstance(value, Decimal) else str(value) for name, value in caps.items()}
    typed |= {"time_zone": ""} if typed.get("time_zone") == tenant_zone else {}
    return dict.fromkeys(FIELDS, "") | typed | {"locked": "yes" if budget and budget.locked else ""}


@router.post("/edit")
def save_budget(request: Request, key: Editor, app: CurrentApp, typed: Typed) -> Response:
    covers = typed.get("covers", "")
    try:
        with app.database.write() as db:
            saved = _save(db, key, covers, typed)
    except ValidationError as error:
        field, problem = first_problem(error)
        return _form(request, key, app, covers, 422, typed, problem=f"{FIELDS[field]}: {problem}.", invalid=field)
    except UserError as error:
        return _form(request, key, app, covers, error.status, typed, problem=str(error))
    return RedirectResponse(link("/budgets/edit", covers=saved.covers, saved="yes"), 303)


def _save(db: Connection, key: Key, covers: str, typed: dict[str, str]) -> Budget:
    tenant = tenants.get_locked(db, key.tenant_id)
    policy = Policy.read(db, tenant)
    # Only what was changed is set, so that the rest goes on following the server's defaults.
    shown = _as_typed(policy.get(covers) if covers else None, tenant.time_zone)
    caps = Caps.model_validate(
        {name: typed[name] or None for name in FIELDS if typed.get(name, shown[name]) != shown[name]}
    )
    if not covers:
        kind, _, each = typed.get("kind", "").partition(":")
        if kind not in ("user", "key", "tag", "each"):
            raise UserError("Choose what the budget is for.")
        covers = changes.covers_of(db, tenant.id, **{kind: each or typed.get("name", "")})
        if covers in policy.budgets:
            raise Conflict(f"There is a budget for {policy.get(covers).name} already. Change it from the list.")
    return changes.set_budget(db, key, tenant.id, covers, caps, bool(typed.get("locked")) if key.is_operator else None)


@router.post("/remove")
def remove_budget(
    request: Request, key: Editor, app: CurrentApp, covers: Text, confirmed: Confirmed = False
) -> Response:
    with app.database.write() as db:
        if confirmed:
            changes.remove_budget(db, key, key.tenant_id, covers)
            return RedirectResponse(link("/budgets"), 303)
        name = Policy.read(db, tenants.get(db, key.tenant_id)).get(covers).name
    verb, after = ("Reset", "The server's defaults will apply, if it has any.") if covers == TENANT else ("Remove", "")
    consequence = f"Its caps stop applying at once, so calls that it refuses now may go through. {after}"
    back = link("/budgets/edit", covers=covers)
    return confirm(request, f"{verb} the budget for {name}?", consequence, verb, back, {"covers": covers})


@router.post("/webhook")
def set_webhook(request: Request, key: Editor, app: CurrentApp, typed: Typed) -> Response:
    """Without `url`, remove it."""
    require(key, keys.Scope.OPERATOR)
    if "url" not in typed and not typed.get("confirmed"):
        consequence = "This tenant's events will go to the server's webhook, if it has one."
        return confirm(request, "Remove the webhook?", consequence, "Remove", link("/budgets"), {})
    try:
        with app.database.write() as db:
            webhook.set_url(db, key, key.tenant_id, typed.get("url"))
    except UserError as error:
        return _overview(request, key, app, error.status, problem=str(error), url=typed.get("url"))
    return RedirectResponse(link("/budgets"), 303)
