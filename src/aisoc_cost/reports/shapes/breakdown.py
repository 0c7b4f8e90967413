"""A period, a sum with its tokens, and the breakdown."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from pydantic import BaseModel, Field

from aisoc_cost.cost import clock
from aisoc_cost.cost.figures import Figures, figures
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.read import query as ledger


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
