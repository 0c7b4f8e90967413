"""The one query behind every sum: a stretch of time, filters, and groups."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, Text, case, cast, func, literal, null, select
from sqlalchemy.dialects.postgresql import JSONB

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.dimensions import CALENDAR, TAG, Filters
from aisoc_cost.cost.evidence import Source
from aisoc_cost.cost.period import Period, calendar_parts
from aisoc_cost.cost.states import Reason, Rule, State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.schema.access import tenants
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.sql import Condition, Expression, const, total

DEFAULT_LIMIT = 100


class Query(Struct, frozen=True):
    """Which calls to sum or list."""

    tenant_id: int | None
    """None stands for every tenant."""
    since: Micros | None = None
    until: Micros | None = None
    """Excluded."""
    filters: Filters = {}
    time_zone: str = "UTC"
    """Whose days and months the groups are."""
    budgeted: bool = False
    """Only what a budget counts: hosted calls that have ended, and no imports or traces."""

    @classmethod
    def over(cls, tenant_id: int | None, period: Period, filters: Filters | None = None) -> "Query":
        return cls(tenant_id, period.start, period.end, filters or {}, period.time_zone)

    def where(self, dimension: str, values: Collection[str | None]) -> "Query":
        """The same calls, if they have one of these values."""
        allowed = self.filters.get(dimension, values)
        return replace(self, filters={**self.filters, dimension: [value for value in values if value in allowed]})


class Group(Struct, frozen=True):
    by: dict[str, str | None]
    totals: Totals


class Breakdown(Struct, frozen=True):
    total: Totals
    groups: list[Group]
    """The most expensive first."""
    rest: Totals
    """The sum of the groups beyond the limit."""
    group_count: int


def totals(db: Connection, query: Query) -> Totals:
    return breakdown(db, query).total


def by_value(db: Connection, query: Query, dimension: str) -> dict[str | None, Totals]:
    """Every group of one dimension."""
    return {group.by[dimension]: group.totals for group in breakdown(db, query, [dimension], None).groups}


def breakdown(
    db: Connection, query: Query, group_by: Sequence[str] = (), limit: int | None = DEFAULT_LIMIT
) -> Breakdown:
    labels = [name for name in group_by if name not in CALENDAR]
    found: dict[tuple[Any, ...], Totals] = {}
    first, last = db.execute(select(func.min(_c.started_at), func.max(_c.started_at))).one()
    since, until = max(query.since or 0, first or 0), min(query.until or 2**62, (last or 0) + 1)
    parts: Any = [(clock.to_date(0), since, until)]
    if len(labels) < len(group_by):
        parts = calendar_parts(since, until, query.time_zone, "day")
    for day, start, end in parts:
        keys = [_column(db, name).label(f"d{index}") for index, name in enumerate(labels)]
        rows = select(*keys, *_SUMS).where(*conditions(db, replace(query, since=start, until=end)))
        for row in db.execute(rows.select_from(calls).group_by(*(key.name for key in keys))):
            by = dict(zip(labels, row, strict=False)) | {"day": f"{day}", "month": f"{day:%Y-%m}"}
            key = tuple(by[name] for name in group_by)
            found[key] = found.get(key, Totals()) + Totals(*row[len(labels) :])
    groups = [Group(dict(zip(group_by, key, strict=True)), sums) for key, sums in found.items() if sums.calls and key]
    groups.sort(key=lambda group: (group.totals.most_expensive_first, [value or "" for value in group.by.values()]))
    whole, shown = Totals.sum(found.values()), groups[:limit]
    return Breakdown(whole, shown, whole - Totals.sum(group.totals for group in shown), len(groups))


def conditions(db: Connection, query: Query) -> list[Condition]:
    found = [] if query.tenant_id is None else [_c.tenant_id == query.tenant_id]
    if query.since is not None:
        found.append(_c.started_at >= query.since)
    if query.until is not None:
        found.append(_c.started_at < query.until)
    if query.budgeted:
        found.append(_c.hosted & (_origin > Source.IMPORT.value) & (_c.basis != const(Reason.IN_FLIGHT)))
    for name, values in query.filters.items():
        column = _column(db, name)
        named = column.in_([str(value) for value in values if value is not None])
        found.append(named | column.is_(None) if None in values else named)
    return found


def _column(db: Connection, name: str) -> Expression:
    if name.startswith(TAG):
        tag = name.removeprefix(TAG)
        if db.dialect.name == "sqlite":
            return func.json_extract(_optional("tags"), f'$."{tag}"')
        return cast(_optional("tags"), JSONB).op("->>", return_type=Text)(literal(tag, Text))
    if name == "tenant":
        return select(tenants.c.name).where(tenants.c.id == _c.tenant_id).scalar_subquery()
    if name == "source":
        return case({const(source): const(source.name.lower()) for source in Source}, value=_origin)
    if name == "reason":
        return case((_unpriced, _c.basis))
    return _optional("key_id" if name == "key" else name)


def _optional(name: str) -> Any:
    return _c[name] if name in _c else cast(null(), Text)


_c: Any = calls.c
_origin = _c.get("origin", _c.source)
_floor = _c.floor_nano if "floor_nano" in _c else _c.cut_off_nano
_measured, _estimated, _unpriced = (_c.state == const(state) for state in State)
_SUMS = [
    total(_c.cost_nano, _measured),
    total(_c.call_count, _measured),
    total(_c.cost_nano, _estimated),
    total(_c.call_count, _estimated),
    total(_c.call_count, _unpriced),
    total(_c.call_count, _c.basis == const(Rule.OWN_PRICE)),
    total(_c.input_tokens),
    total(_c.output_tokens),
    total(_c.latency_ms),
    total(_c.call_count, _c.latency_ms.is_not(None)),
    total(_c.cache_read_tokens),
    total(_c.cache_write_tokens),
    total(_c.call_count, _c.basis == const(Reason.FAILED)),
    total(_c.call_count, _c.get("via_gateway", _unpriced) & (_c.basis == const(Reason.NO_PUBLISHED_PRICE))),
    total(_floor),
    total(_c.call_count, _floor.is_not(None)),
    total(_c.get("floor_tokens", const(0))),
]
