"""The calls behind a sum, a page at a time."""

from datetime import date
from typing import Any

from msgspec.structs import replace

from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.period import Period, PeriodRequest
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import NotFound, UserError
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read import calls
from aisoc_cost.ledger.read.calls import Call, Sort
from aisoc_cost.ledger.read.query import Query
from aisoc_cost.ledger.tenants import time_zone_of
from aisoc_cost.reports import breakdown
from aisoc_cost.reports.breakdown import by_key_id
from aisoc_cost.reports.cursors import Page, Place, paged


def one_day(asked: PeriodRequest, day: date | None) -> PeriodRequest:
    """`day` is short for a period of one. Beside `window_days`, it narrows that."""
    if day is None:
        return asked
    if asked.first or asked.last or asked.month:
        raise UserError("Give either `day` or another period.")
    return replace(asked, window_days=None, first=day, last=day)


def select(who: Principal, asked: PeriodRequest, filters: Filters) -> Query:
    """Calls of any date, unless days are named."""
    with who.read_own() as db:
        period = asked.given(time_zone_of(db, who.reach))
        return who.query(period, by_key_id(db, who, filters))


def page(
    who: Principal, asked: PeriodRequest, filters: Filters, limit: int, cursor: str | None = None, sort: Sort = "time"
) -> Page[Call]:
    """The newest first, or the most expensive."""
    query = select(who, asked, filters)

    def read(count: int, after: Any, ascending: bool) -> list[Call]:
        with who.read_own() as db:
            return calls.page(db, query, count, after, sort=sort, ascending=ascending)

    return paged(read, lambda call: call.place(sort), tuple[Place, Place], limit, cursor)


def total(who: Principal, period: Period | None, filters: Filters) -> Totals | None:
    """None if the query refuses the sum, which is no reason to withhold the list."""
    try:
        return breakdown.total(who, period, filters)
    except UserError:
        return None


def get(who: Principal, call_id: str) -> Call:
    """Another user's call is as unknown as one that was never made."""
    with who.read_own() as db:
        call = calls.get(db, who.tenant_id, call_id)
    if who.only_user not in (None, call.evidence.user):
        raise NotFound("There is no such call.")
    return call
