"""The breakdown as a page: any filters and groups, with a chart over time and a table."""

from collections.abc import Callable
from typing import Any, Literal

from fastapi import APIRouter, Response

from aisoc_cost.cost.dimensions import OF_TIME
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.states import State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.read.query import Group
from aisoc_cost.ledger.tenants import EVERY_TENANT
from aisoc_cost.reports import breakdown, explore
from aisoc_cost.reports.breakdown import MAX_LIMIT
from aisoc_cost.reports.explore import Exploration
from aisoc_cost.reports.exports.groups import as_csv
from aisoc_cost.reports.filters import suggestions
from aisoc_cost.server.console import chart, tiles
from aisoc_cost.server.console.access import WideMember
from aisoc_cost.server.console.names import label
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import View, view_of, why_empty
from aisoc_cost.server.downloads import attachment
from aisoc_cost.server.parameters import FilterParameters, GroupByParameter, GroupLimit, PeriodParameters

ROWS = 100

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
def show_groups(
    who: WideMember,
    asked: PeriodParameters,
    typed: FilterParameters,
    group_by: GroupByParameter,
    sort: Sort | None = None,
    limit: GroupLimit = ROWS,
) -> Response:
    view = view_of(who, asked, typed)
    period, names, group_by = view.days, breakdown.key_names(who), group_by or _default_groups(view)
    order = sort or ("name" if set(group_by) <= set(OF_TIME) else "cost")
    explored = explore.of(who, period, view.filters, group_by, limit if order == "cost" else MAX_LIMIT)
    found = explored.found

    def by_name(group: Group) -> list[str]:
        return [label(dimension, value, names).casefold() for dimension, value in group.by.items()]

    groups = sorted(found.groups, key=_ORDERS.get(order, by_name))[:limit]
    return render(
        "explore.html",
        view=view,
        keep={"group_by": list(group_by), "sort": sort, "limit": None if limit == ROWS else limit},
        order=order,
        found=found,
        groups=groups,
        rest=found.total - Totals.sum(group.totals for group in groups),
        stack=explored.stack,
        chart=chart.stacked(period, _series(view, explored, names)),
        trend=tiles.read(who, period, view.filters, found.total),
        why_empty=None if groups else why_empty(who, view),
        known=suggestions(who, period),
        key_names=names,
        max_limit=MAX_LIMIT,
    )


@router.get("/costs/explore.csv")
def download_groups(
    who: WideMember, asked: PeriodParameters, typed: FilterParameters, group_by: GroupByParameter
) -> Response:
    view = view_of(who, asked, typed)
    group_by = group_by or _default_groups(view)
    text = as_csv(group_by, breakdown.of(who, view.asked, view.filters, group_by, None).groups)
    return Response(text, media_type="text/csv", headers=attachment(f"costs-{view.days.first}-{view.days.last}.csv"))


def _default_groups(view: View) -> tuple[str, ...]:
    return ("tenant",) if view.tenant_id is EVERY_TENANT else ("model",)


def _series(view: View, explored: Exploration, names: dict[str, str]) -> list[chart.Series]:
    """One for each of the first values, and one for all the others."""

    def calls_of(part: View) -> Callable[[Period, State], str] | None:
        return (lambda days, state: part.during(days).link("/calls", state=state)) if part.is_listable else None

    _, dimension, layers, others = explored
    if dimension is None:
        return [chart.Series("", others or {}, calls_of(view))]
    series = [
        chart.Series(label(dimension, value, names), sums, calls_of(view.where({dimension: value})), f"series-{index}")
        for index, (value, sums) in enumerate(layers.items())
    ]
    return series + ([chart.Series("All others", others, None, "series-rest")] if others else [])
