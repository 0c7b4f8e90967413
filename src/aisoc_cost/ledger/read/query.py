"""The one query behind every sum: a stretch of time, filters, and groups."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from datetime import date
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, func, select

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Day, Micros
from aisoc_cost.cost.dimensions import TAG, Filters
from aisoc_cost.cost.period import Period, calendar_parts
from aisoc_cost.cost.totals import Comparison, Totals
from aisoc_cost.errors import UserError
from aisoc_cost.ledger import buckets
from aisoc_cost.ledger.buckets import LASTING, TEN_DAYS, Span
from aisoc_cost.ledger.database import time_limit
from aisoc_cost.ledger.read.query_sql import Shape, TableRead, filter_parameters, statement
from aisoc_cost.ledger.schema.access import tenants
from aisoc_cost.ledger.schema.calls import calls, open_calls
from aisoc_cost.ledger.schema.totals import TOTALS, label_totals, pruned_totals
from aisoc_cost.ledger.sql import among, as_list, call_count, const
from aisoc_cost.ledger.tenants import EVERY_TENANT, Reach

DEFAULT_LIMIT = 100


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


class Group(Struct, frozen=True):
    by: dict[str, str | None]
    totals: Totals
    comparison: Comparison = Comparison()
    """Zeros, unless it was asked for."""


class Breakdown(Struct, frozen=True):
    total: Totals
    groups: list[Group]
    """The most expensive first."""
    rest: Totals
    """The sum of the groups beyond the limit."""
    group_count: int

    @classmethod
    def of(cls, total: Totals, groups: list[Group], group_count: int) -> "Breakdown":
        return cls(total, groups, total - Totals.sum(group.totals for group in groups), group_count)


def totals(db: Connection, query: Query) -> Totals:
    return breakdown(db, query).total


def by_value(db: Connection, query: Query, dimension: str) -> dict[str | None, Totals]:
    """Every group of one dimension."""
    return {group.by[dimension]: group.totals for group in breakdown(db, query, [dimension], None).groups}


def breakdown(
    db: Connection,
    query: Query,
    group_by: Sequence[str] = (),
    limit: int | None = DEFAULT_LIMIT,
    *,
    by_calls: bool = False,
    compare: bool = False,
) -> Breakdown:
    """With `by_calls`, the most called come first. With `compare`, each group has its `comparison`."""
    filters = tuple((name, None in values) for name, values in query.filters.items())
    shape = Shape(tuple(group_by), filters, query.budgeted, compare, by_calls)
    spans: dict[TableRead, list[tuple[Any, ...]]] = defaultdict(list)
    for extent in _extents(db, query.tenant_id):
        for day, since, until in _stretches(query, group_by, extent):
            _refuse_if_forgotten(shape, extent, since)
            names = (extent.name, f"{day}", f"{day}"[:7])
            for part, span in _plan(shape, extent, since, until):
                spans[part].append((extent.tenant_id, *span, *names))
    if not spans or not all(query.filters.values()):
        return Breakdown.of(Totals(), [], 0)
    parts = tuple(sorted(spans, key=lambda part: (part.table.name, part.unlabelled)))
    parameters: dict[str, Any] = {f"spans_{index}": as_list(spans[part]) for index, part in enumerate(parts)}
    parameters |= {"limit": 2**62 if limit is None else limit, **filter_parameters(query.filters.values())}
    with time_limit(db) if shape.summary is None else nullcontext():
        return _answer(shape, db.execute(statement(db.dialect, shape, parts), parameters).all())


def tag_names(db: Connection, query: Query) -> list[str]:
    """The tags that calls had in the query's stretch of time, or within a day of its ends. Filters are not applied."""
    t, extents = label_totals.c, _extents(db, query.tenant_id)
    stretches = [stretch for extent in extents for stretch in _stretches(query, (), extent)]
    days = {day for _, since, until in stretches for day in range(buckets.floor(since, DAY), until, DAY)}
    found = select(t.dimension).where(t.tenant_id.in_([extent.tenant_id for extent in extents]), t.width == DAY)
    # With exact starts and a range of names, the database can seek past the rows of users and keys.
    found = found.where(among(db.dialect, "days", t.start), t.dimension > TAG, t.dimension < "tag;")
    names = db.scalars(found.where(call_count(label_totals) > 0).distinct(), {"days": as_list(days)})
    return sorted(name.removeprefix(TAG) for name in names)


class _Extent(NamedTuple):
    """What a tenant's ledger holds."""

    tenant_id: int
    name: str
    frozen_before: Day
    pruned_by_0001: Day
    swept_at: Micros
    first_bucket: Micros | None
    last_bucket: Micros | None
    first_open: Micros | None


_coarsest = (label_totals.c.tenant_id == tenants.c.id) & (label_totals.c.width == const(TEN_DAYS))
_EXTENTS: Any = select(
    *(tenants.c[name] for name in ("id", "name", "frozen_before", "pruned_by_0001", "swept_at")),
    *(select(end(label_totals.c.start)).where(_coarsest).scalar_subquery() for end in (func.min, func.max)),
    select(func.min(open_calls.c.started_at)).where(open_calls.c.tenant_id == tenants.c.id).scalar_subquery(),
)
_ONE_EXTENT = _EXTENTS.where(tenants.c.id == bindparam("tenant_id"))


def _extents(db: Connection, tenant_id: Reach) -> list[_Extent]:
    rows = db.execute(_EXTENTS) if tenant_id is EVERY_TENANT else db.execute(_ONE_EXTENT, {"tenant_id": tenant_id})
    return [_Extent(*row) for row in rows]


def _stretches(query: Query, group_by: Sequence[str], extent: _Extent) -> Iterator[tuple[date | None, Micros, Micros]]:
    """The query's time as far as the tenant has calls, cut into days or months if it is grouped by them."""
    known = [at for at in (extent.first_bucket, extent.last_bucket, extent.first_open) if at is not None]
    if not known:
        return
    since = max(query.since or 0, buckets.floor(min(known), TEN_DAYS))
    until = buckets.floor(max(*known, clock.now()), TEN_DAYS) + TEN_DAYS
    until = until if query.until is None else min(until, query.until)
    parts: Iterable[tuple[date | None, Micros, Micros]] = [(None, since, until)]
    if "day" in group_by or "month" in group_by:
        parts = calendar_parts(since, until, query.time_zone, "day" if "day" in group_by else "month")
    for day, start, end in parts:
        start, end = (buckets.outside_pruned(edge, extent.frozen_before) for edge in (start, end))
        if start < end:
            yield day, start, end


def _plan(shape: Shape, extent: _Extent, since: Micros, until: Micros) -> Iterator[tuple[TableRead, Span]]:
    """Where to read a stretch of time from."""
    whole, summary = Span(0, since, until, 1), shape.summary
    if extent.first_open is not None and extent.first_open < until and not shape.budgeted:
        yield TableRead(open_calls), whole
    if summary is None:
        yield TableRead(calls), whole
        if since < extent.frozen_before * DAY:
            yield TableRead(pruned_totals), whole
        return
    for span in buckets.cover(since, until, summary.levels, extent.swept_at):
        if not span.width:
            yield TableRead(calls), span
            continue
        for bucket in _one_by_one(span) if "width" in summary.table.c else [span]:
            yield TableRead(summary.table, summary.dimension), bucket
        if shape.wants_unlabelled(summary):
            # All calls are kept at every width that a label is. A span of a case's quarters needs wider ones.
            for wider in [span._replace(sign=1)] if "width" in summary.table.c else buckets.cover(*span[1:3], LASTING):
                for bucket in _one_by_one(wider._replace(sign=wider.sign * span.sign)):
                    yield TableRead(label_totals, "", unlabelled=True), bucket


def _one_by_one(span: Span) -> Iterator[Span]:
    """With a bucket's exact start, the database can seek to the values that are wanted in it."""
    width, since, until, sign = span
    return (Span(width, start, start + width, sign) for start in range(since, until, width))


def _refuse_if_forgotten(shape: Shape, extent: _Extent, since: Micros) -> None:
    """Schema 0001 kept no money by step for pruned days, and kept their runs and cases apart from other labels."""
    lost = {"step"} if shape.summary else {"step", "run_id", "case_id"}
    if since < extent.pruned_by_0001 * DAY and shape.labels & lost:
        raise UserError(
            f"The days before {clock.to_date(extent.pruned_by_0001)} were pruned by a version that kept too little to"
            f" split them by {' and '.join(sorted(shape.labels))}. Choose a later period."
        )


def _answer(shape: Shape, rows: Sequence[Any]) -> Breakdown:
    first, last = 1 + len(shape.group_by), 1 + len(shape.group_by) + len(TOTALS)
    groups = [
        Group(
            {name: value or None for name, value in zip(shape.group_by, row[1:first], strict=True)},
            Totals(*row[first:last]),
            Comparison(*row[last:]),
        )
        for row in rows
        if row[0] < 0
    ]
    groups.sort(
        key=lambda group: (
            -group.totals.calls if shape.by_calls else group.totals.most_expensive_first,
            [value or "" for value in group.by.values()],
        )
    )
    (whole,) = (row for row in rows if row[0] >= 0)
    return Breakdown.of(Totals(*whole[first:last]), groups, whole[0])
