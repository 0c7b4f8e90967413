"""Which calls a question is about."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, Table, bindparam, func, select

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Day, Micros
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.period import Period
from aisoc_cost.ledger.buckets import TEN_DAYS, floor
from aisoc_cost.ledger.schema.access import tenants
from aisoc_cost.ledger.schema.calls import calls, open_calls
from aisoc_cost.ledger.schema.totals import TOTALS, label_totals, pruned_totals
from aisoc_cost.ledger.sql import const
from aisoc_cost.ledger.tenants import EVERY_TENANT, Reach


class Query(Struct, frozen=True):
    """Which calls to sum or list."""

    tenant_id: Reach
    since: Micros | None = None
    until: Micros | None = None
    """Excluded."""
    filters: Filters = {}
    time_zone: str = "UTC"
    """Whose days and months the groups are."""
    budgeted: bool = False
    """Only what a budget counts: hosted calls that have ended, and no imports or traces."""

    @classmethod
    def over(cls, tenant_id: Reach, period: Period, filters: Filters | None = None) -> "Query":
        return cls(tenant_id, period.start, period.end, filters or {}, period.time_zone)

    def during(self, period: Period) -> "Query":
        """The same tenant and filters, on other days."""
        return replace(self, since=period.start, until=period.end)

    def where(self, dimension: str, values: Collection[str | None]) -> "Query":
        """The same calls, if they have one of these values."""
        allowed = self.filters.get(dimension, values)
        return replace(self, filters={**self.filters, dimension: [value for value in values if value in allowed]})


class Question(Struct, frozen=True):
    """A query, and what is asked about its calls."""

    query: Query
    group_by: tuple[str, ...]
    limit: int | None
    by_calls: bool = False
    sums: tuple[str, ...] = TOTALS

    @property
    def labels(self) -> set[str]:
        """The dimensions that it groups or filters by, other than the tenant."""
        return {*self.group_by, *self.query.filters} - {"tenant"}


class Answer(NamedTuple):
    group_count: int
    whole: Sequence[int]
    """The sums of all groups."""
    groups: Sequence[Sequence[Any]]
    """For each of the first groups, the values of its dimensions and then its sums."""

    @classmethod
    def of(cls, question: Question, rows: Sequence[Sequence[Any]]) -> "Answer":
        """The row of the whole begins with the count of groups, and each group's row with a null."""
        (whole,) = (row for row in rows if row[0] is not None)
        return cls(whole[0], whole[1 + len(question.group_by) :], [row[1:] for row in rows if row[0] is None])


class Extent(NamedTuple):
    """One tenant's part of a query: the query's stretch of time, cut to where the tenant has calls."""

    tenant_id: int
    name: str
    since: Micros
    until: Micros
    frozen_before: Day
    pruned_by_0001: Day
    swept_at: Micros
    has_open_calls: bool

    @property
    def whole_pruned_days(self) -> tuple[Micros, Micros]:
        """Its two ends, moved so that they split no pruned day."""
        return self.outside_pruned(self.since), self.outside_pruned(self.until)

    def tables(self, since: Micros) -> list[Table]:
        """Those that hold its filed calls from that time on."""
        return [calls, pruned_totals] if since < self.frozen_before * DAY else [calls]

    def outside_pruned(self, edge: Micros) -> Micros:
        """An edge that splits no pruned day. Such a day counts whole, on the side where its noon (UTC) is."""
        return edge if edge >= self.frozen_before * DAY else floor(edge + DAY // 2 - 1, DAY)


_coarsest = (label_totals.c.tenant_id == tenants.c.id) & (label_totals.c.width == const(TEN_DAYS))
_EVERY_TENANT: Any = select(
    *tenants.c["id", "name", "frozen_before", "pruned_by_0001", "swept_at"],
    select(func.min(label_totals.c.start)).where(_coarsest).scalar_subquery().label("first"),
    select(func.max(label_totals.c.start)).where(_coarsest).scalar_subquery().label("last"),
    select(func.min(open_calls.c.started_at)).filter_by(tenant_id=tenants.c.id).scalar_subquery().label("first_open"),
)
_ONE_TENANT = _EVERY_TENANT.where(tenants.c.id == bindparam("tenant_id"))


def extents(db: Connection, query: Query) -> list[Extent]:
    """A tenant that can have no matching call is left out."""
    if not all(query.filters.values()):
        return []
    every, found = query.tenant_id is EVERY_TENANT, []
    for row in db.execute(_EVERY_TENANT) if every else db.execute(_ONE_TENANT, {"tenant_id": query.tenant_id}):
        if not (known := [at for at in (row.first, row.last, row.first_open) if at is not None]):
            continue
        since = max(query.since or 0, floor(min(known), TEN_DAYS))
        until = floor(max(*known, clock.now()), TEN_DAYS) + TEN_DAYS
        until = until if query.until is None else min(until, query.until)
        has_open_calls = row.first_open is not None and row.first_open < until and not query.budgeted
        if since < until:
            found.append(
                Extent(
                    row.id, row.name, since, until, row.frozen_before, row.pruned_by_0001, row.swept_at, has_open_calls
                )
            )
    return found
