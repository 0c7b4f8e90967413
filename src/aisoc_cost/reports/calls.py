"""The calls behind a sum, a page at a time."""

from datetime import date
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.period import Period, PeriodRequest
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.read import calls
from aisoc_cost.ledger.read.calls import Call, Sort
from aisoc_cost.ledger.read.query import Query, totals
from aisoc_cost.ledger.tenants import Reach, time_zone_of
from aisoc_cost.reports.breakdown import by_key_id
from aisoc_cost.reports.cursors import Page, Place, paged


def select(
    db: Connection, tenant_id: Reach, asked: PeriodRequest, filters: Filters, day: date | None = None
) -> tuple[Period | None, Query]:
    """Calls of any date, unless days are named. `day` is short for a period of one."""
    if day:
        if asked.first or asked.last or asked.month:
            raise UserError("Give either `day` or another period.")
        # Beside `window_days`, `day` narrows it.
        asked = replace(asked, window_days=None, first=day, last=day)
    zone, filters = time_zone_of(db, tenant_id), by_key_id(db, tenant_id, filters)
    period = asked.given(zone)
    return period, Query.over(tenant_id, period, filters) if period else Query(tenant_id, filters=filters)


def page(db: Connection, query: Query, limit: int, cursor: str | None, sort: Sort = "time") -> Page[Call]:
    """The newest first, or the most expensive."""

    def read(count: int, after: Any, ascending: bool) -> list[Call]:
        return calls.page(db, query, count, after, sort=sort, ascending=ascending)

    return paged(read, lambda call: call.place(sort), tuple[Place, Place], limit, cursor)


def total(db: Connection, query: Query) -> Totals | None:
    """None if the query refuses the sum, which is no reason to withhold the list. Ask for it last in a transaction."""
    try:
        return totals(db, query)
    except UserError:
        return None
