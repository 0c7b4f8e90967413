"""A month's statement as a page, its downloads, and closing the month."""

from datetime import timedelta
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from aisoc_cost.cost.dimensions import TAG
from aisoc_cost.cost.period import Period, PeriodRequest, local_today
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import statements
from aisoc_cost.ledger.read.query import DEFAULT_LIMIT, Query, tag_names
from aisoc_cost.ledger.tenants import time_zone_of
from aisoc_cost.reports.statements import documents, months
from aisoc_cost.reports.statements.months import DEFAULT_DIMENSION, DIMENSIONS, METERED, Statement, month_name
from aisoc_cost.server import downloads
from aisoc_cost.server.console.access import Editor, Viewer
from aisoc_cost.server.console.forms import Confirmed, Text
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import confirm, render
from aisoc_cost.server.console.views import View

PATH = "/costs/statements"

router = APIRouter(prefix=PATH)


@router.get("")
def show_statement(
    request: Request, who: Viewer, month: str | None = None, group_by: str = DEFAULT_DIMENSION
) -> Response:
    """By default last month's, which is the one to close."""
    with who.read() as db:
        this_month = Period.month_of(local_today(time_zone_of(db, who.tenant_id)))
        found = months.read(db, who.tenant_id, month or month_name(this_month.previous), group_by, DEFAULT_LIMIT)
        tags = [TAG + name for name in tag_names(db, Query.over(who.tenant_id, found.period))[:DEFAULT_LIMIT]]
        closed = statements.closed(db, who.tenant_id)
    return render(
        request,
        "statements.html",
        found=found,
        documents=documents,
        dimensions=list(dict.fromkeys([*DIMENSIONS, *tags, group_by])),
        neighbours=[found.period.previous, found.period, Period.month_of(found.period.last + timedelta(days=1))],
        month_name=month_name,
        closed=closed,
        calls_of=lambda row: _calls_of(found, row),
    )


def _calls_of(found: Statement, row: documents.Row) -> dict[str, Any] | None:
    """The parameters that list a row's calls, if today's ledger has exactly those calls under them."""
    month, period = found.month, found.period
    is_live = not month.closed_at and (month.since, month.until) == (period.start, period.end)
    if not is_live or row.is_change or row.line is None or found.dimension == "basis":
        return None
    filters = {"source": METERED} if found.traced != Totals() else {}
    view = View(found.tenant.id, month.time_zone, PeriodRequest(month=month.month), filters)
    return view.where({found.dimension: row.line.value}).parameters


@router.get("/statement.{kind}")
def download_statement(
    who: Viewer, kind: Literal["pdf", "csv"], month: str, group_by: str = DEFAULT_DIMENSION
) -> Response:
    return downloads.statement(who, month, group_by, kind)


@router.post("/close")
def close_month(request: Request, who: Editor, month: Text, confirmed: Confirmed = False) -> Response:
    back = link(PATH, month=month)
    if not confirmed:
        question = f"Close {Period.month(month).first:%B %Y} for {who.tenant_name}?"
        consequence = (
            "Its figures are kept for good. A late call or a new price will be an adjustment on a later month."
        )
        return confirm(request, question, consequence, "Close the month", back, {"month": month})
    months.close(who.database, who, who.tenant_id, month)
    return RedirectResponse(back, 303)
