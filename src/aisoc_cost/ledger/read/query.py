"""The one query behind every sum: a stretch of time, filters, and groups."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.dimensions import OF_TIME
from aisoc_cost.cost.totals import Comparison, Totals
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.read import from_columns, from_totals
from aisoc_cost.ledger.schema.totals import COMPARISONS, MODEL_LABELS, TOTALS
from aisoc_cost.ledger.selection import Extent, Query, Question, extents

__all__ = ["DEFAULT_LIMIT", "Breakdown", "Group", "Query", "breakdown", "by_value", "first_values", "totals"]

DEFAULT_LIMIT = 100
_RANKED_BY = TOTALS[: TOTALS.index("unpriced_count") + 1]
# What schema 0001 kept of a pruned day: separate sums by each of these sets of labels, and no money by step.
_KEPT_BY_0001 = ({*MODEL_LABELS, "reason"}, {"run_id", "model", "resolved_model"}, {"case_id", "run_id"})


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


def first_values(db: Connection, query: Query, dimension: str, limit: int) -> list[str]:
    """The most expensive values of a label, found with only the sums that rank them."""
    question, tenants = Question(query, (dimension,), limit + 1, sums=_RANKED_BY), extents(db, query)
    if summary := from_totals.summary_for(db, question, tenants):
        groups = _groups(question, from_totals.answer(db, question, summary, tenants).groups)
        values = [group.by[dimension] for group in groups]
    else:
        values = [value for (value,) in from_columns.ranking(db, question)[1]]
    return [value for value in values if value][:limit]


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
    question = Question(query, tuple(group_by), limit, by_calls, (*TOTALS, *COMPARISONS) if compare else TOTALS)
    if not (tenants := extents(db, query)):
        return Breakdown.of(Totals(), [], 0)
    _refuse_if_forgotten(question, tenants)
    if summary := from_totals.summary_for(db, question, tenants):
        count, whole, rows = from_totals.answer(db, question, summary, tenants)
    elif from_columns.has_many_groups(question):
        count, rows = from_columns.top_groups(db, question)
        return Breakdown.of(totals(db, query), _groups(question, rows), count)
    else:
        count, whole, rows = from_columns.answer(db, question)
    return Breakdown.of(Totals(*whole[: len(TOTALS)]), _groups(question, rows), count)


def _groups(question: Question, rows: Sequence[Sequence[Any]]) -> list[Group]:
    """Each row has the values of the dimensions, and then the sums."""
    first, last = len(question.group_by), len(question.group_by) + len(TOTALS)
    groups = [
        Group(
            {name: value or None for name, value in zip(question.group_by, row[:first], strict=True)},
            Totals(*row[first:last]),
            Comparison(*row[last:]),
        )
        for row in rows
    ]
    return sorted(
        groups,
        key=lambda group: (
            -group.totals.calls if question.by_calls else group.totals.most_expensive_first,
            [value or "" for value in group.by.values()],
        ),
    )


def _refuse_if_forgotten(question: Question, tenants: list[Extent]) -> None:
    labels = question.labels - {*OF_TIME, "source"}
    named = {name for name, values in question.query.filters.items() if None not in values}
    # A closed statement has no lines by run for those days, and counts on this refusal to say so.
    by_every_run = "run_id" in question.group_by and named.isdisjoint({"run_id", "case_id"})
    is_kept = any(labels <= kept for kept in _KEPT_BY_0001) and not by_every_run
    if is_kept or labels.isdisjoint({"step", "run_id", "case_id"}):
        return
    # No call had a user, a key or a tag in those days, so a question about one leaves them out anyway.
    if named.difference({"step", "source"}, *_KEPT_BY_0001):
        return
    for tenant in tenants:
        since, until = tenant.whole_pruned_days
        if since < min(until, tenant.pruned_by_0001 * DAY):
            raise UserError(
                f"The days before {clock.to_date(tenant.pruned_by_0001)} were pruned by a version that kept too little"
                f" to split them by {' and '.join(sorted(labels))}. Choose a later period."
            )
