"""Reading calls."""

from typing import Annotated

from fastapi import APIRouter, Query

from aisoc_cost.ledger.read import calls as ledger
from aisoc_cost.ledger.read.calls import Sort
from aisoc_cost.reports import calls
from aisoc_cost.reports.shapes.breakdown import PeriodShape, Sum, sum_fields
from aisoc_cost.reports.shapes.calls import Call, CallPage
from aisoc_cost.server.api.access import Reader
from aisoc_cost.server.dependencies import CurrentApp, Cursor, PathId
from aisoc_cost.server.parameters import FilterParameters, OneDay, PeriodParameters

router = APIRouter(tags=["calls"])


@router.get("/calls")
def list_calls(
    key: Reader,
    app: CurrentApp,
    asked: PeriodParameters,
    filters: FilterParameters,
    day: OneDay = None,
    sort: Sort = "time",
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
    cursor: Cursor = None,
) -> CallPage:
    """The newest first, or with `sort=cost` the most expensive."""
    with app.database.read() as db:
        period, query = calls.select(db, key.tenant_id, asked, filters, day)
        page = calls.page(db, query, limit, cursor, sort)
        total = None if cursor else calls.total(db, query)
        return CallPage(
            items=[Call.of(call, key.tenant_name) for call in page.items],
            next_cursor=page.next_cursor,
            period=period and PeriodShape.of(period),
            total=total and Sum(**sum_fields(total)),
        )


@router.get("/calls/{call_id}")
def get_call(key: Reader, app: CurrentApp, call_id: PathId) -> Call:
    with app.database.read() as db:
        return Call.of(ledger.get(db, key.tenant_id, call_id), key.tenant_name)
