"""A month's statement as a page, with its charge, and their downloads."""

from typing import Any

from fastapi import APIRouter, Response

from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.cost.terms import NO_RATES
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.read.query import DEFAULT_LIMIT
from aisoc_cost.reports.statements import charge_documents, charges, documents, months
from aisoc_cost.reports.statements.documents import FileKind
from aisoc_cost.reports.statements.months import DEFAULT_DIMENSION, METERED, Statement
from aisoc_cost.server.console.access import Reader
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import View
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.downloads import ExchangeRates, download

router = APIRouter(prefix="/costs/statements")


@router.get("")
def show_statement(who: Reader, month: str = "", group_by: str = DEFAULT_DIMENSION) -> Response:
    found = months.read(who, month or months.last_month(who), group_by, DEFAULT_LIMIT)
    has_charge = found.month.closed_at and found.month.terms
    return render(
        "statements.html",
        found=found,
        charge=charges.read(who, found.month.month, "state", None, NO_RATES, None) if has_charge else None,
        documents=documents,
        months=months,
        dimensions=months.dimensions(who, found),
        calls_of=lambda row: _calls_of(found, row),
    )


def _calls_of(found: Statement, row: documents.Row) -> dict[str, Any] | None:
    """The parameters that list a row's calls, if today's ledger has exactly those calls under them."""
    month, period = found.month, found.period
    is_live = not month.closed_at and (month.since, month.until) == (period.start, period.end)
    if not is_live or row.line is None or found.dimension == "basis":
        return None
    filters = {"source": METERED} if found.traced != Totals() else {}
    view = View(found.tenant.id, month.time_zone, PeriodRequest(month=month.month), filters)
    return view.where({found.dimension: row.line.value}).parameters


@router.get("/statement.{kind}")
def download_statement(who: Reader, kind: FileKind, month: str, group_by: str = DEFAULT_DIMENSION) -> Response:
    return download(documents.file(who, month, group_by, kind))


@router.get("/charge.{kind}")
def download_charge(
    who: Reader, app: CurrentApp, kind: FileKind, month: str, rates: ExchangeRates, group_by: str = DEFAULT_DIMENSION
) -> Response:
    return download(charge_documents.file(who, month, group_by, kind, rates, app.settings.operator_name))
