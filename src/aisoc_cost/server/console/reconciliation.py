"""The page that sets the providers' bills beside the ledger."""

from datetime import date

from fastapi import APIRouter, Request, Response

from aisoc_cost.bills import causes
from aisoc_cost.bills.reconcile import reconcile
from aisoc_cost.cost import clock
from aisoc_cost.errors import NotFound
from aisoc_cost.server.console.access import Viewer
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import LongPeriodParameters

GAPS_SHOWN = 10

router = APIRouter()


@router.get("/costs/reconciliation")
def reconciliation(
    request: Request,
    key: Viewer,
    app: CurrentApp,
    asked: LongPeriodParameters,
    provider: str | None = None,
    day: date | None = None,
) -> Response:
    with app.database.read() as db:
        found = reconcile(db, key.tenant_id, asked, app.filer.self_hosted)
    gaps = found.gaps
    focus = next(iter(gaps), None)
    if day:
        wanted = (row for row in found.days if (row.provider, row.day) == (provider, clock.to_day(day)))
        if (focus := next((row for row in wanted if row.billed is not None), None)) is None:
            raise NotFound("This window holds no bill from that provider for that day.")
    others = [gap for gap in gaps if gap is not focus][:GAPS_SHOWN]
    return render(
        request,
        "reconciliation.html",
        found=found,
        focus=focus,
        others=others,
        asked_days=asked.window_days,
        words=causes,
    )
