"""Budgets of every kind: spend against each cap, the forms that change them, their history, and the webhook."""

from decimal import Decimal
from typing import Any

from fastapi import APIRouter, Response
from yarl import URL

from aisoc_cost.admin import budgets, keys
from aisoc_cost.budgets.caps import LIMITS, Caps, Window
from aisoc_cost.budgets.changes import Saved
from aisoc_cost.budgets.policy import TENANT, Budget
from aisoc_cost.cost.amounts import length
from aisoc_cost.cost.period import DEFAULT_DAYS, Period
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports import filters
from aisoc_cost.server.console import feedback
from aisoc_cost.server.console.access import Admin, ReaderOrAdmin
from aisoc_cost.server.console.feedback import FieldError
from aisoc_cost.server.console.forms import Typed, edited, to_edit
from aisoc_cost.server.console.links import entered_tenant, link
from aisoc_cost.server.console.pages import confirm, render
from aisoc_cost.server.dependencies import Cursor, Id

EVENTS, ROWS = 25, 100
FIELDS = {
    **{name: f"{words}, in dollars" if name.endswith("_usd") else words for name, words in LIMITS.items()},
    "window": "Window",
    "window_seconds": "Length of the window",
    "time_zone": "Time zone",
    "unpriced": "Hosted models with no price",
    "expires": "Last day",
    "contact": "Whom to ask",
}
KINDS = {
    "each:user": "Each user",
    "each:key": "Each key",
    "user": "One user",
    "key": "One key",
    "tag": "One tag",
    TENANT: "The whole tenant",
}

router = APIRouter(prefix="/budgets")


@router.get("")
def list_budgets(who: ReaderOrAdmin, cursor: Cursor = None) -> Response:
    return _overview(who, cursor)


def _overview(who: Principal, cursor: str | None, error: UserError | None = None, url: str | None = None) -> Response:
    found, history = budgets.listed(who), budgets.history(who, EVENTS, cursor)
    fullest_first = sorted(found, key=lambda one: -one.share_used)
    others = [one for one in fullest_first if one.budget.covers != TENANT]
    return render(
        "budgets.html",
        error,
        **_shared(who),
        own=[one for one in found if one.budget.covers == TENANT],
        others=others[:ROWS],
        other_count=len(others),
        fullest=next((one for one in fullest_first if one.budget.caps.limits), None),
        refused=sum(one.refusals.total() for one in found),
        refusing=budgets.refusing(who),
        webhook=budgets.webhook(who),
        url=url,
        batches=budgets.open_batches(who),
        history=history,
        cursor=cursor,
        event_link=_event_link,
    )


def _event_link(stored: str) -> str:
    """An event's link may have a query and a fragment already."""
    url, tenant = URL(stored, encoded=True), entered_tenant()
    return str(url.update_query(tenant=tenant) if tenant else url)


def _shared(who: Principal) -> dict[str, Any]:
    return {"key_titles": {key.id: key.title for key in keys.listed(who)}, "zone": who.time_zone()}


@router.get("/edit")
def show_budget(
    who: ReaderOrAdmin, covers: str = "", window: Window | None = None, kind: str = "", name: Id | None = None
) -> Response:
    """Without `covers`, the form for a new budget, which starts with the window of an allowance."""
    if covers:
        return _form(who, covers, window)
    allowances = (one.caps for one in budgets.policy(who).budgets.values() if one.is_for_each)
    like = next((caps for caps in allowances if window in (None, caps.window)), Caps(window=window or "month"))
    typed = {"kind": kind, "name": name or "", "window": like.window, "window_seconds": length(like.window_seconds)}
    return _form(who, "", None, typed=typed)


def _form(who: Principal, covers: str, window: str | None, error: UserError | None = None, **values: Any) -> Response:
    shown: dict[str, Any] = _shared(who) | {"detail": None, "names": {}}
    if covers:
        shown["detail"] = detail = budgets.detail(who, covers, window)
        shown["typed"] = _as_typed(detail.summary.budget, shown["zone"])
    elif Scope.READ in who.scopes:
        shown["names"] = filters.suggestions(who, Period.last_days(DEFAULT_DAYS))
    return render("budget.html", error, fields=FIELDS, limits=[*LIMITS], kinds=KINDS, rows=ROWS, **shown | values)


def _as_typed(budget: Budget, tenant_zone: str) -> dict[str, str]:
    caps = budget.caps
    typed = dict.fromkeys(FIELDS, "") | {"locked": "yes" if budget.locked else ""}
    for name, value in caps.model_dump(exclude_none=True).items():
        typed[name] = f"{value:,f}" if isinstance(value, Decimal) else f"{value:,}" if name in LIMITS else str(value)
    zone = "" if caps.time_zone == tenant_zone else typed["time_zone"]
    return to_edit(typed | {"window_seconds": length(caps.window_seconds), "time_zone": zone})


@router.post("/edit")
def save_budget(who: Admin, typed: Typed) -> Response:
    covers, window = typed.get("covers", ""), typed.get("window")
    try:
        saved = _edit(who, covers, typed) if covers else _add(who, typed)
    except UserError as error:
        # Someone may have removed it meanwhile.
        still_there = any(window in (None, one.caps.window) for one in budgets.policy(who).of(covers))
        covers = covers if still_there else ""
        return _form(who, covers, window, error, typed=typed)
    budget = budgets.get(who, *saved.id)
    is_named = not covers and budget.value and budget.dimension != "key" and Scope.READ in who.scopes
    warning = filters.unmatched(who, budget.dimension or "", budget.value or "") if is_named else None
    return feedback.done(link("/budgets/edit", **saved.id._asdict()), "Saved. It applies from the next call.", warning)


def _add(who: Principal, typed: dict[str, str]) -> Saved:
    kind, name = typed.get("kind", ""), typed.get("name", "")
    if kind not in KINDS:
        raise FieldError("kind", "Choose what the budget is for.")
    is_for_one = kind in ("user", "key", "tag")
    if name and not is_for_one:
        problem = f"“{KINDS[kind]}” takes no name. For {name} alone, choose one user, key or tag. Or clear the name."
        raise FieldError("name", problem)
    covers = budgets.covers_of(who, **{kind: name}) if is_for_one else kind
    caps = _caps({name: text for name, text in typed.items() if text})
    return budgets.save(who, covers, caps, bool(typed.get("locked")) or None, must_exist=False)


def _edit(who: Principal, covers: str, typed: dict[str, str]) -> Saved:
    """What was not edited stays as it now is, and goes on following the server's defaults."""
    # A box that is not ticked is not sent.
    changed = edited({"locked": ""} | typed if "was" in typed and who.is_operator else typed)
    again = typed.get("replace", "").split()
    caps = _caps(changed | {name: typed[name] for name in ("window", *again) if name in typed})
    return budgets.save(who, covers, caps, bool(changed["locked"]) if "locked" in changed else None, must_exist=True)


def _caps(typed: dict[str, str]) -> Caps:
    """Without the page's script, a form also sends the field that its window does not use."""
    unused = "time_zone" if typed.get("window", "rolling") == "rolling" else "window_seconds"
    return feedback.parse(Caps, {name: typed[name] or None for name in FIELDS.keys() & typed.keys() - {unused}}, FIELDS)


@router.post("/remove")
def remove_budget(who: Admin, typed: Typed) -> Response:
    covers, window = typed.get("covers", ""), typed.get("window")
    if typed.get("confirmed"):
        return feedback.done(link("/budgets"), budgets.remove(who, covers, window).change)
    budget = budgets.get(who, covers, window)
    consequence = "Its caps stop applying at once, so calls that it refuses now may go through."
    consequence += " The server's defaults will apply, if it has any." if covers == TENANT else ""
    consequence += " It stays locked." if budget.locked else ""
    verb, name = "Reset" if covers == TENANT or budget.locked else "Remove", budget.id._asdict()
    return confirm(f"{verb} {budget.title}?", consequence, verb, link("/budgets/edit", **name), **name)


@router.post("/webhook")
def set_webhook(who: Admin, typed: Typed) -> Response:
    """With `test`, try it. Without `url`, remove it."""
    who.require(Scope.OPERATOR)
    if typed.keys().isdisjoint({"url", "test", "confirmed"}):
        consequence = "This tenant's events will go to the server's webhook, if it has one."
        return confirm("Remove the webhook?", consequence, "Remove", link("/budgets"))
    try:
        if "test" in typed:
            budgets.test_webhook(who)
            return feedback.done(link("/budgets"), "The webhook took the test.")
        budgets.set_webhook(who, typed.get("url"))
    except UserError as error:
        return _overview(who, None, error, typed.get("url"))
    return feedback.done(link("/budgets"), "The webhook is set." if "url" in typed else "The webhook is removed.")
