"""Closing a month, for one tenant or for all, after a look at what it comes to."""

import io
import zipfile
from typing import Any

from fastapi import APIRouter, Response

from aisoc_cost.admin import month_end
from aisoc_cost.cost.terms import NO_RATES, Rates, parse_rates
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports.statements import months
from aisoc_cost.reports.statements.documents import File
from aisoc_cost.reports.statements.months import DEFAULT_DIMENSION
from aisoc_cost.server.console import feedback
from aisoc_cost.server.console.access import Admin, Operator
from aisoc_cost.server.console.forms import Typed
from aisoc_cost.server.console.links import current_request, link
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.downloads import ExchangeRates, download
from aisoc_cost.server.state import AppState

router = APIRouter(prefix="/costs/statements")


@router.get("/close")
def review_one(who: Admin, app: CurrentApp, month: str = "") -> Response:
    return _page(who, app, month)


@router.post("/close")
def close_one(who: Admin, app: CurrentApp, typed: Typed) -> Response:
    return _close(who, app, typed)


@router.get("/all")
def review_all(who: Operator, app: CurrentApp, month: str = "") -> Response:
    return _page(who, app, month)


@router.post("/all")
def close_all(who: Operator, app: CurrentApp, typed: Typed) -> Response:
    return _close(who, app, typed)


@router.get("/all.zip")
def download_all(
    who: Operator, app: CurrentApp, month: str, rates: ExchangeRates, group_by: str = DEFAULT_DIMENSION
) -> Response:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in month_end.files(who, month, group_by, rates, app.settings):
            archive.writestr(file.name, file.content)
    return download(File(f"charges-{month}.zip", content.getvalue()))


def _close(who: Principal, app: AppState, typed: dict[str, str]) -> Response:
    """A month is closed only at the rates whose charges the page has shown."""
    month, rates = typed.get("month", ""), NO_RATES
    try:
        rates = _rates(typed, "rate_")
        if "confirmed" not in typed:
            return _page(who, app, month, rates, typed=typed)
        if rates != _rates(typed, "shown_"):
            raise UserError("You changed a rate, so nothing was closed. These are the charges at the new rate.")
        month_end.close(who, month, rates, app.settings)
    except UserError as error:
        return _page(who, app, month, rates, error, typed=typed)
    here = link(current_request.get().scope["path"], month=month)
    return feedback.done(here, "Closed. Any later change is an adjustment.")


def _rates(typed: dict[str, str], prefix: str) -> Rates:
    given = ((name.removeprefix(prefix), text) for name, text in typed.items() if name.startswith(prefix) and text)
    return parse_rates(f"{currency}={text}" for currency, text in given)


def _page(
    who: Principal, app: AppState, month: str, rates: Rates = NO_RATES, error: UserError | None = None, **values: Any
) -> Response:
    found = month_end.review(who, month or months.last_month(who), rates, app.settings)
    shown = {currency: f"{rate:f}" for currency, rate in rates.items()}
    return render("month_end.html", error, found=found, rates=shown, months=months, **values)
