"""The query parameters that the API and the console share: a period, filters and groups."""

from collections.abc import Awaitable, Callable
from datetime import date
from typing import Annotated

from fastapi import Depends, Query

from aisoc_cost.cost.dimensions import Filters, SourceName, parse_filters, parse_group_by
from aisoc_cost.cost.period import MAX_DAYS, PeriodRequest
from aisoc_cost.cost.states import Reason, State
from aisoc_cost.reports.breakdown import MAX_LIMIT

GroupLimit = Annotated[int, Query(ge=1, le=MAX_LIMIT, description="The most groups to give.")]
OneDay = Annotated[date | None, Query(description="Short for a period of one day.")]
_Values = Annotated[list[str] | None, Query(description="Repeat it to match any of several values.")]


def _period(most_days: int) -> Callable[..., Awaitable[PeriodRequest]]:
    async def period(
        window_days: Annotated[int | None, Query(ge=1, le=most_days, description="Whole days, ending today.")] = None,
        month: Annotated[str | None, Query(examples=["2026-12"])] = None,
        first: Annotated[date | None, Query(alias="from", description="The first day.")] = None,
        last: Annotated[date | None, Query(alias="to", description="The last day, included. By default today.")] = None,
        time_zone: Annotated[str | None, Query(description="By default the tenant's.", examples=["Asia/Tokyo"])] = None,
    ) -> PeriodRequest:
        return PeriodRequest(window_days, month, first, last, time_zone)

    return period


async def _filters(
    key: Annotated[list[str] | None, Query(description="A key's id or name.")] = None,
    user: _Values = None,
    provider: _Values = None,
    model: _Values = None,
    resolved_model: _Values = None,
    step: _Values = None,
    case_id: _Values = None,
    run_id: _Values = None,
    state: Annotated[list[State] | None, Query()] = None,
    source: Annotated[list[SourceName] | None, Query()] = None,
    reason: Annotated[list[Reason] | None, Query()] = None,
    api: _Values = None,
    service_tier: _Values = None,
    error: _Values = None,
    hour: Annotated[list[str] | None, Query(description="The hour of the day, from `00` to `23`.")] = None,
    tag: Annotated[list[str] | None, Query(description="Written as name=value.")] = None,
    without: Annotated[list[str] | None, Query(description="Calls that lack a label, such as `tag:env`.")] = None,
) -> Filters:
    return parse_filters(locals())


async def _against(
    against_month: Annotated[str | None, Query(description="To compare with. By default, the period before.")] = None,
    against_from: date | None = None,
    against_to: date | None = None,
) -> PeriodRequest:
    return PeriodRequest(None, against_month, against_from, against_to)


async def _group_by(
    group_by: Annotated[list[str] | None, Query(description="A dimension, such as `user` or `tag:env`.")] = None,
) -> tuple[str, ...]:
    return parse_group_by(group_by or ())


PeriodParameters = Annotated[PeriodRequest, Depends(_period(365))]
LongPeriodParameters = Annotated[PeriodRequest, Depends(_period(MAX_DAYS))]
AgainstParameters = Annotated[PeriodRequest, Depends(_against)]
FilterParameters = Annotated[Filters, Depends(_filters)]
GroupByParameter = Annotated[tuple[str, ...], Depends(_group_by)]
