"""The breakdown as a page: any filters and groups, with a chart over time and a table."""

from collections.abc import Callable
from datetime import date
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from aisoc_cost.cost.dimensions import CALENDAR
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.states import State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.keys import key_names
from aisoc_cost.ledger.read.query import Group, Query, breakdown, by_value
from aisoc_cost.ledger.read.ranking import ranked
from aisoc_cost.ledger.tenants import EVERY_TENANT
from aisoc_cost.reports.breakdown import MAX_LIMIT
from aisoc_cost.reports.exports.groups import as_csv
from aisoc_cost.server.console import chart, tiles
from aisoc_cost.server.console.access import WideViewer
from aisoc_cost.server.console.filters import filtered, suggestions
from aisoc_cost.server.console.names import label
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import View, view_of
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.downloads import attachment
from aisoc_cost.server.parameters import FilterParameters, GroupByParameter, GroupLimit, PeriodParameters

ROWS, LAYERS = 100, 6
MOST_DAILY_BARS = 100

Sort = Literal["cost", "name", "calls", "tokens", "measured", "estimated", "not_measured"]
_ORDERS: dict[Sort, Callable[[Group], Any]] = {
    "cost": lambda group: group.totals.most_expensive_first,
    "calls": lambda group: -group.totals.calls,
    "tokens": lambda group: -group.totals.tokens,
    "measured": lambda group: (-group.totals.measured_nano, -group.totals.measured_count),
    "estimated": lambda group: (-group.totals.estimated_nano, -group.totals.estimated_count),
    "not_measured": lambda group: -group.totals.unpriced_count,
}

router = APIRouter()


@router.get("/costs/explore")
def explore(
    request: Request,
    _: WideViewer,
    app: CurrentApp,
    asked: PeriodParameters,
    typed: FilterParameters,
    group_by: GroupByParameter,
    sort: Sort | None = None,
    limit: GroupLimit = ROWS,
) -> Response:
    with app.database.read() as db:
        view = filtered(db, view_of(request, db, asked), typed)
        period, query, names = view.days, view.query, key_names(db, view.tenant_id)
        group_by = group_by or _default_groups(view)
        order = sort or ("name" if set(group_by) <= set(CALENDAR) else "cost")
        found = ranked(db, query, group_by, limit if order == "cost" else MAX_LIMIT)
        stack = next((name for name in group_by if name not in CALENDAR), None)
        top = found if group_by == (stack,) or not stack else ranked(db, query, [stack], LAYERS + 1)
        layers = _layers(db, view, stack, [group.by[stack] for group in top.groups] if stack else [], names)
        trend, known = tiles.read(db, period, query, found.total), suggestions(db, view)

    def by_name(group: Group) -> list[str]:
        return [label(dimension, value, names).casefold() for dimension, value in group.by.items()]

    groups = sorted(found.groups, key=_ORDERS.get(order, by_name))[:limit]
    return render(
        request,
        "explore.html",
        view=view,
        keep={"group_by": list(group_by), "sort": sort, "limit": None if limit == ROWS else limit},
        order=order,
        found=found,
        groups=groups,
        rest=found.total - Totals.sum(group.totals for group in groups),
        stack=stack,
        chart=chart.stacked(period, layers),
        trend=trend,
        known=known,
        key_names=names,
        max_limit=MAX_LIMIT,
    )


@router.get("/costs/explore.csv")
def download_groups(
    request: Request,
    _: WideViewer,
    app: CurrentApp,
    asked: PeriodParameters,
    typed: FilterParameters,
    group_by: GroupByParameter,
) -> Response:
    with app.database.read() as db:
        view = filtered(db, view_of(request, db, asked), typed)
        group_by = group_by or _default_groups(view)
        text = as_csv(group_by, breakdown(db, view.query, group_by, None).groups, key_names(db, view.tenant_id))
    return Response(text, media_type="text/csv", headers=attachment(f"costs-{view.days.first}-{view.days.last}.csv"))


def _default_groups(view: View) -> tuple[str, ...]:
    return ("tenant",) if view.tenant_id is EVERY_TENANT else ("model",)


def _layers(
    db: Connection, view: View, dimension: str | None, values: list[str | None], names: dict[str, str]
) -> list[chart.Series]:
    """One for each of the first values, and one for all the others."""
    unit = "day" if view.days.days <= MOST_DAILY_BARS else "month"

    def days_of(name: str | None) -> Period:
        return Period.month(str(name)) if unit == "month" else Period(day := date.fromisoformat(str(name)), day)

    def calls_of(part: View) -> Callable[[Period, State], str] | None:
        return (lambda days, state: part.during(days).link("/calls", state=state)) if part.is_listable else None

    others = {days_of(name): sums for name, sums in by_value(db, view.query, unit).items()}
    if dimension is None:
        return [chart.Series("", others, calls_of(view))]
    layers: dict[str | None, dict[Period, Totals]] = {value: {} for value in values[:LAYERS]}
    # The tenant is a group and never a filter.
    shown: Query = view.query if dimension == "tenant" else view.query.where(dimension, list(layers))
    for group in breakdown(db, shown, [dimension, unit], None).groups:
        if (value := group.by[dimension]) in layers:
            layers[value][days := days_of(group.by[unit])] = group.totals
            others[days] -= group.totals
    series = [
        chart.Series(label(dimension, value, names), sums, calls_of(view.where({dimension: value})), f"series-{index}")
        for index, (value, sums) in enumerate(layers.items())
    ]
    return series + ([chart.Series("All others", others, None, "series-rest")] if len(values) > LAYERS else [])
