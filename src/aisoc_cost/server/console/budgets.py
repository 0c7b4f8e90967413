"""Budgets of every kind: spend against each cap, the forms that change them, their history, and the webhook."""

from decimal import Decimal
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError
from yarl import URL

from aisoc_cost.admin import budgets, keys
from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.policy import TENANT, Budget
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.console.access import Editor, ViewerOrEditor
from aisoc_cost.server.console.forms import Confirmed, Text, Typed
from aisoc_cost.server.console.links import entered_tenant, link
from aisoc_cost.server.console.pages import confirm, render
from aisoc_cost.server.dependencies import Cursor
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
def list_budgets(request: Request, who: ViewerOrEditor, cursor: Cursor = None) -> Response:
    return _overview(request, who, cursor=cursor)


def _overview(request: Request, who: Principal, code: int = 200, cursor: str | None = None, **values: Any) -> Response:
    (_, *others), history = budgets.listed(who), budgets.history(who, EVENTS, cursor)
    others.sort(key=lambda one: -max((standing.share_used for standing in one.standings), default=0))
    values |= {
        **_shared(who, budgets.detail(who, TENANT)),
        "others": others[:ROWS],
        "other_count": len(others),
        "refusing": budgets.refusing(who),
        "webhook_host": budgets.webhook_host(who) if who.is_operator else None,
        "history": history.items,
        "event_link": _event_link,
        "next_cursor": history.next_cursor,
    }
    return render(request, "budgets.html", code, cursor=cursor, **{"problem": None, "url": ""} | values)


def _event_link(stored: str) -> str:
    """An event's link may have a query and a fragment already."""
    url, tenant = URL(stored, encoded=True), entered_tenant()
    return str(url.update_query(tenant=tenant) if tenant else url)


def _shared(who: Principal, detail: budgets.Detail | None) -> dict[str, Any]:
    return {
        "summary": detail and detail.summary,
        "message": detail.sentences[0] if detail and detail.summary.state != "ok" else None,
        "loophole": detail and detail.loophole,
        "key_titles": {key.id: key.title for key in keys.listed(who)},
        "zone": who.time_zone(),
    }


@router.get("/edit")
def show_budget(request: Request, who: ViewerOrEditor, covers: str = "", saved: bool = False) -> Response:
    """Without `covers`, the form for a new budget."""
    return _form(request, who, covers, saved=saved)


def _form(request: Request, who: Principal, covers: str, code: int = 200, typed: Any = None, **values: Any) -> Response:
    detail = budgets.detail(who, covers) if covers else None
    values |= _shared(who, detail)
    typed = typed or _as_typed(detail.summary.budget if detail else None, values["zone"])
    blank = {"problem": None, "invalid": None, "saved": False}
    return render(request, "budget.html", code, typed=typed, fields=FIELDS, rows=ROWS, **blank | values)


def _as_typed(budget: Budget | None, tenant_zone: str) -> dict[str, str]:
    """The form's fields as it first shows them."""
    caps = (budget.caps if budget else Caps()).model_dump(exclude_none=True)
    typed = {name: f"{value:f}" if isinstance(value, Decimal) else str(value) for name, value in caps.items()}
    typed |= {"time_zone": ""} if typed.get("time_zone") == tenant_zone else {}
    return dict.fromkeys(FIELDS, "") | typed | {"locked": "yes" if budget and budget.locked else ""}


@router.post("/edit")
def save_budget(request: Request, who: Editor, typed: Typed) -> Response:
    covers = typed.get("covers", "")
    try:
        saved = _save(who, covers, typed)
    except ValidationError as error:
        field, problem = first_problem(error)
        return _form(request, who, covers, 422, typed, problem=f"{FIELDS[field]}: {problem}.", invalid=field)
    except UserError as error:
        return _form(request, who, covers, error.status, typed, problem=str(error))
    return RedirectResponse(link("/budgets/edit", covers=saved.covers, saved="yes"), 303)


def _save(who: Principal, covers: str, typed: dict[str, str]) -> Budget:
    # Only what was changed is set, so that the rest goes on following the server's defaults.
    shown = _as_typed(budgets.get(who, covers) if covers else None, who.time_zone())
    caps = Caps.model_validate(
        {name: typed[name] or None for name in FIELDS if typed.get(name, shown[name]) != shown[name]}
    )
    if is_new := not covers:
        kind, _, each = typed.get("kind", "").partition(":")
        if kind not in ("user", "key", "tag", "each"):
            raise UserError("Choose what the budget is for.")
        covers = budgets.covers_of(who, **{kind: each or typed.get("name", "")})
    locked = bool(typed.get("locked")) if who.is_operator else None
    return budgets.save(who, covers, caps, locked, is_new=is_new)


@router.post("/remove")
def remove_budget(request: Request, who: Editor, covers: Text, confirmed: Confirmed = False) -> Response:
    if confirmed:
        budgets.remove(who, covers)
        return RedirectResponse(link("/budgets"), 303)
    name = budgets.get(who, covers).name
    verb, after = ("Reset", "The server's defaults will apply, if it has any.") if covers == TENANT else ("Remove", "")
    consequence = f"Its caps stop applying at once, so calls that it refuses now may go through. {after}"
    back = link("/budgets/edit", covers=covers)
    return confirm(request, f"{verb} the budget for {name}?", consequence, verb, back, {"covers": covers})


@router.post("/webhook")
def set_webhook(request: Request, who: Editor, typed: Typed) -> Response:
    """Without `url`, remove it."""
    who.require(Scope.OPERATOR)
    if "url" not in typed and not typed.get("confirmed"):
        consequence = "This tenant's events will go to the server's webhook, if it has one."
        return confirm(request, "Remove the webhook?", consequence, "Remove", link("/budgets"), {})
    try:
        budgets.set_webhook(who, typed.get("url"))
    except UserError as error:
        return _overview(request, who, error.status, problem=str(error), url=typed.get("url"))
    return RedirectResponse(link("/budgets"), 303)
