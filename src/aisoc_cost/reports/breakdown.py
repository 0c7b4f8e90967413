"""The breakdown: what someone asks for as a query, and its answer as JSON."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any, NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.cost.dimensions import CALENDAR, Filters
from aisoc_cost.cost.figures import Figures, figures
from aisoc_cost.cost.period import Period, PeriodRequest
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import keys, tenants
from aisoc_cost.ledger.read import query as ledger
from aisoc_cost.ledger.read.query import Query

MAX_LIMIT = 10_000


class Selection(NamedTuple):
    period: Period
    query: Query


def time_zone_of(db: Connection, tenant_id: int | None) -> str:
    return "UTC" if tenant_id is None else tenants.get(db, tenant_id).time_zone


def select(db: Connection, tenant_id: int | None, asked: PeriodRequest, filters: Filters | None = None) -> Selection:
    """The last 30 days unless others are named, in the tenant's time zone unless another is."""
    period = asked.resolve(time_zone_of(db, tenant_id))
    return Selection(period, Query.over(tenant_id, period, by_key_id(db, tenant_id, filters or {})))


def key_names(db: Connection, tenant_id: int | None) -> dict[str, str]:
    """By id, for the keys that have a name."""
    return {key.id: key.name for key in keys.listed(db, tenant_id) if key.name}


def by_key_id(db: Connection, tenant_id: int | None, filters: Filters) -> Filters:
    """A filter may name a key, and then matches every key of that name."""
    if "key" not in filters:
        return filters
    named = [key_id for key_id, name in key_names(db, tenant_id).items() if name in filters["key"]]
    return {**filters, "key": [*filters["key"], *named]}


class PeriodShape(BaseModel):
    start: datetime
    end: datetime = Field(description="Excluded.")
    window_days: int
    label: str
    first_day: date
    last_day: date = Field(description="Included.")
    time_zone: str

    @classmethod
    def of(cls, period: Period) -> "PeriodShape":
        return cls(
            start=clock.to_datetime(period.start),
            end=clock.to_datetime(period.end),
            window_days=period.days,
            label=period.label,
            first_day=period.first,
            last_day=period.last,
            time_zone=period.time_zone,
        )


class Sum(Figures):
    """Money, with the calls and tokens behind it."""

    call_count: int
    failed_call_count: int = Field(description="Of the unpriced calls, those that failed.")
    input_tokens: int = Field(description="Cached ones included.")
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cached_input_share: float | None = Field(description="From 0 to 1; null if there was no input.")


def sum_fields(totals: Totals) -> dict[str, Any]:
    """The fields of `Sum`."""
    return figures(totals) | {
        "call_count": totals.calls,
        "failed_call_count": totals.failed_count,
        "input_tokens": totals.input_tokens,
        "output_tokens": totals.output_tokens,
        "cache_read_tokens": totals.cache_read_tokens,
        "cache_write_tokens": totals.cache_write_tokens,
        "cached_input_share": totals.cached_share,
    }


class GroupSum(Sum):
    by: dict[str, str | None] = Field(description="Null for calls without the label.")
    key_name: str | None = Field(description="The key's name, if the groups are by key and it has one.")


class CostBreakdown(BaseModel):
    period: PeriodShape
    total: Sum
    groups: list[GroupSum] = Field(description="The most expensive first, or in order of time if grouped by it alone.")
    rest: Sum = Field(description="The groups beyond `limit`.")
    group_count: int = Field(description="With those beyond `limit`.")

    @classmethod
    def of(cls, period: Period, found: ledger.Breakdown, names: Mapping[str, str]) -> "CostBreakdown":
        """`names` is from `key_names`."""
        return cls(
            period=PeriodShape.of(period),
            total=Sum(**sum_fields(found.total)),
            groups=[
                GroupSum(**sum_fields(group.totals), by=group.by, key_name=names.get(group.by.get("key") or ""))
                for group in found.groups
            ],
            rest=Sum(**sum_fields(found.rest)),
            group_count=found.group_count,
        )


def read(db: Connection, query: Query, group_by: Sequence[str], limit: int) -> ledger.Breakdown:
    """The breakdown in the order in which it is shown."""
    found = ledger.breakdown(db, query, group_by, limit)
    if all(name in CALENDAR for name in group_by):
        found.groups.sort(key=lambda group: [value or "" for value in group.by.values()])
    return found
