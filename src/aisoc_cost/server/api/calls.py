"""Reading calls."""

from typing import Annotated

from fastapi import APIRouter, Query

from aisoc_cost.ledger.read.calls import Sort
from aisoc_cost.reports import calls
from aisoc_cost.reports.shapes.calls import Call, CallPage
from aisoc_cost.server.api.access import Member
from aisoc_cost.server.dependencies import Cursor, PathId
from aisoc_cost.server.parameters import FilterParameters, OneDay, PeriodParameters

router = APIRouter(tags=["calls"])


@router.get("/calls")
def list_calls(
    who: Member,
    asked: PeriodParameters,
    filters: FilterParameters,
    day: OneDay = None,
    sort: Sort = "time",
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
    cursor: Cursor = None,
) -> CallPage:
    """The newest first, or with `sort=cost` the most expensive."""
    asked = calls.one_day(asked, day)
    period, page = asked.given(who.time_zone()), calls.page(who, asked, filters, limit, cursor, sort)
    return CallPage(
        items=[Call.of(call, who.tenant_name) for call in page.items],
        next_cursor=page.next_cursor,
        period=period,
        total=None if cursor else calls.total(who, period, filters),
    )


@router.get("/calls/{call_id}")
def get_call(who: Member, call_id: PathId) -> Call:
    return Call.of(calls.get(who, call_id), who.tenant_name)
