"""The breakdown: what someone asks for as a query, and its answer in the order in which it is shown."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace
from pydantic import Field
from sqlalchemy import Connection

from aisoc_cost.cost.dimensions import OF_TIME, Filters
from aisoc_cost.cost.figures import Shape, Sum, WirePeriod, WireSum, sum_fields
from aisoc_cost.cost.period import Period, PeriodRequest
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import keys
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.counts import has_calls
from aisoc_cost.ledger.read.query import Query, breakdown, totals
from aisoc_cost.ledger.tenants import time_zone_of

MAX_LIMIT = 10_000


class GroupSum(Sum):
    by: dict[str, str | None] = Field(description="Null for calls without the label.")
    key_name: str | None = Field(description="The key's name, if the groups are by key and it has one.")

    @classmethod
    def of(cls, totals: Totals, by: dict[str, str | None], key_names: Mapping[str, str]) -> "GroupSum":
        return cls(**sum_fields(totals), by=by, key_name=key_names.get(by.get("key") or ""))


class CostBreakdown(Shape):
    period: WirePeriod
    total: WireSum
    groups: list[GroupSum] = Field(description="The most expensive first, or in order of time if grouped by it alone.")
    rest: WireSum = Field(description="The groups beyond `limit`.")
    group_count: int = Field(description="With those beyond `limit`.")


def of(
    who: Principal, asked: PeriodRequest, filters: Filters, group_by: Sequence[str], limit: int | None
) -> CostBreakdown:
    with who.read_own() as db:
        period, query = select(db, who, asked, filters)
        found, names = breakdown(db, query, group_by, limit), read_key_names(db, who) if "key" in group_by else {}
    groups = [GroupSum.of(group.totals, group.by, names) for group in found.groups]
    if all(name in OF_TIME for name in group_by):
        groups.sort(key=lambda group: [value or "" for value in group.by.values()])
    return CostBreakdown(
        period=period, total=found.total, groups=groups, rest=found.rest, group_count=found.group_count
    )


def total(who: Principal, period: Period | None, filters: Filters) -> Totals:
    """With no period, of all time."""
    with who.read_own() as db:
        return totals(db, who.query(period, by_key_id(db, who, filters)))


def has_any_call(who: Principal) -> bool:
    with who.read_own() as db:
        return has_calls(db, who.query())


def total_before(who: Principal, period: Period, filters: Filters) -> Totals | None:
    """Of `period.comparable`, up to the same time of day. None if the ledger began too late to cover it."""
    with who.read_own() as db:
        query = replace(who.query(period.comparable, by_key_id(db, who, filters)), until=period.comparable_end)
        return totals(db, query) if has_history_for(db, who, period.comparable) else None


def has_history_for(db: Connection, who: Principal, period: Period) -> bool:
    """Whether the first call ever was made before the period, or in its first tenth."""
    return has_calls(db, replace(who.query(), until=period.start + (period.end - period.start) // 10))


def key_names(who: Principal) -> dict[str, str]:
    with who.read_own() as db:
        return read_key_names(db, who)


def select(db: Connection, who: Principal, asked: PeriodRequest, filters: Filters) -> tuple[Period, Query]:
    """The last 30 days unless others are named, in the tenant's time zone unless another is."""
    period = asked.resolve(time_zone_of(db, who.reach))
    return period, who.query(period, by_key_id(db, who, filters))


def by_key_id(db: Connection, who: Principal, filters: Filters) -> Filters:
    """A filter may name a key, and then matches every key of that name."""
    if "key" not in filters:
        return filters
    named = [key_id for key_id, name in read_key_names(db, who).items() if name in filters["key"]]
    return {**filters, "key": [*filters["key"], *named]}


def read_key_names(db: Connection, who: Principal) -> dict[str, str]:
    """By id. Someone who sees only their own calls learns only the names of their own keys."""
    return keys.key_names(db, who.reach, who.only_user)
