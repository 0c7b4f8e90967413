"""The breakdown: what someone asks for as a query, and its answer in the order in which it is shown."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from aisoc_cost.cost.dimensions import CALENDAR, Filters
from aisoc_cost.cost.period import Period, PeriodRequest
from aisoc_cost.ledger.keys import key_names
from aisoc_cost.ledger.read.query import Breakdown, Query
from aisoc_cost.ledger.read.ranking import ranked
from aisoc_cost.ledger.tenants import Reach, time_zone_of

MAX_LIMIT = 10_000


class Selection(NamedTuple):
    period: Period
    query: Query


def select(db: Connection, tenant_id: Reach, asked: PeriodRequest, filters: Filters | None = None) -> Selection:
    """The last 30 days unless others are named, in the tenant's time zone unless another is."""
    period = asked.resolve(time_zone_of(db, tenant_id))
    return Selection(period, Query.over(tenant_id, period, by_key_id(db, tenant_id, filters or {})))


def by_key_id(db: Connection, tenant_id: Reach, filters: Filters) -> Filters:
    """A filter may name a key, and then matches every key of that name."""
    if "key" not in filters:
        return filters
    named = [key_id for key_id, name in key_names(db, tenant_id).items() if name in filters["key"]]
    return {**filters, "key": [*filters["key"], *named]}


def read(db: Connection, query: Query, group_by: Sequence[str], limit: int) -> Breakdown:
    """The breakdown in the order in which it is shown."""
    found = ranked(db, query, group_by, limit)
    if all(name in CALENDAR for name in group_by):
        found.groups.sort(key=lambda group: [value or "" for value in group.by.values()])
    return found
