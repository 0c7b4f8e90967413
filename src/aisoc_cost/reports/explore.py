"""The breakdown with what a page shows beside it: its sums over time, and the most expensive labels."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from sqlalchemy import Connection

from aisoc_cost.cost.dimensions import CALENDAR, TAG, Filters
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import Breakdown, Group, Query, breakdown, by_value
from aisoc_cost.ledger.read.ranking import most_expensive
from aisoc_cost.ledger.read.tags import tag_names

LAYERS, MOST_DAILY_BARS = 6, 100
TOP_LABELS, TAGS_READ = 6, 16

Bars = dict[Period, Totals]


class Exploration(NamedTuple):
    found: Breakdown
    stack: str | None
    """The first dimension that is not one of the calendar."""
    layers: dict[str | None, Bars]
    """For each of its most expensive values."""
    others: Bars | None
    """For the calls that are in no layer, if there are any."""


def of(who: Principal, period: Period, filters: Filters, group_by: Sequence[str], limit: int) -> Exploration:
    query, unit = who.query(period, filters), "day" if period.days <= MOST_DAILY_BARS else "month"

    def days_of(name: str | None) -> Period:
        return Period.month(str(name)) if unit == "month" else Period(day := date.fromisoformat(str(name)), day)

    with who.read_own() as db:
        found = breakdown(db, query, group_by, limit)
        others = {days_of(name): sums for name, sums in by_value(db, query, unit).items()}
        if (stack := next((name for name in group_by if name not in CALENDAR), None)) is None:
            return Exploration(found, None, {}, others)
        top = (found if len(group_by) == 1 else breakdown(db, query, [stack], LAYERS + 1)).groups
        layers: dict[str | None, Bars] = {group.by[stack]: {} for group in top[:LAYERS]}
        # The tenant is a group and never a filter.
        shown = query if stack == "tenant" else query.where(stack, list(layers))
        for group in breakdown(db, shown, [stack, unit], None).groups:
            if (value := group.by[stack]) in layers:
                layers[value][days := days_of(group.by[unit])] = group.totals
                others[days] -= group.totals
    return Exploration(found, stack, layers, others if len(top) > LAYERS else None)


def top_labels(who: Principal, period: Period) -> dict[str, list[Group]]:
    """The most expensive users, keys and tags."""
    query = who.query(period)
    with who.read_own() as db:
        tags = [TAG + name for name in tag_names(db, query)[:TAGS_READ]]
        users = [] if who.only_user else _top(db, query, ["user"])
        return {"user": users, "key": _top(db, query, ["key"]), "tag": _top(db, query, tags)}


def _top(db: Connection, query: Query, dimensions: list[str]) -> list[Group]:
    groups = [
        Group({name: value}, sums) for name in dimensions for value, sums in most_expensive(db, query, name, TOP_LABELS)
    ]
    return sorted(groups, key=lambda group: group.totals.most_expensive_first)[:TOP_LABELS]
