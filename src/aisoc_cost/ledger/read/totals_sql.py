"""The statement that answers a question from the totals.

A statement depends only on the shape of a question, so it is built once. Spans of time and values are parameters.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Dialect, Integer, Select, Table, bindparam, func, null, select, union_all

from aisoc_cost.cost.dimensions import CALENDAR
from aisoc_cost.ledger import measures
from aisoc_cost.ledger.buckets import Level
from aisoc_cost.ledger.columns.layout import time_of
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.schema.columns import Name
from aisoc_cost.ledger.schema.totals import NO_USER, label_totals, run_totals
from aisoc_cost.ledger.sql import Condition, Expression, call_count, const, for_each, given_rows, total

# These come with each span, since they are the same for all of its calls.
OF_A_SPAN = ("tenant", *CALENDAR)
_SPAN_COLUMNS = {
    "tenant_id": Integer(),
    **dict.fromkeys(("width", "since", "until", "sign"), BigInteger()),
    **dict.fromkeys(OF_A_SPAN, Name),
}


class Summary(NamedTuple):
    """A table of totals, as a way to answer a question."""

    table: Table
    levels: Sequence[Level]
    dimension: str = ""
    """Which of the rows of `label_totals` to read."""


class Shape(NamedTuple):
    summary: Summary
    group_by: tuple[str, ...]
    filters: tuple[tuple[str, bool], ...]
    """Each dimension, and whether calls without that label match."""
    budgeted: bool
    sums: tuple[str, ...]
    by_calls: bool

    @property
    def subtracted(self) -> str | None:
        """The label, if the calls that lack it are wanted. They are all calls, less those that have it."""
        label = self.summary.dimension
        return label if label not in ("", NO_USER) and dict(self.filters).get(label, True) else None


class TableRead(NamedTuple):
    """One table's share of an answer. Its spans are the parameter `spans_N`, N being its place among the parts."""

    table: Table
    unlabelled: bool = False
    """It is all calls, of which those with the label will be subtracted."""


@lru_cache(maxsize=128)
def statement(dialect: Dialect, shape: Shape, parts: tuple[TableRead, ...]) -> tuple[Any, dict[Any, Any]]:
    """Its rows are those of `Answer.of`. It is large, so its compiled form is cached with it, and goes with it."""
    missing = shape.subtracted
    names = list(dict.fromkeys([*shape.group_by, *([missing] if missing else [])]))
    shares = []
    for index, part in enumerate(parts):
        share = _share(dialect, shape, part, index, names)
        if missing and part == TableRead(label_totals):
            labelled = share.cte(f"labelled_{index}")
            blanked = [const("") if name == missing else value for name, value in zip(names, labelled.c, strict=False)]
            shares += [select(labelled), select(*blanked, *(-labelled.c[name] for name in shape.sums))]
        else:
            shares.append(share)
    rows = union_all(*shares).subquery()
    keys = list(rows.c)[: len(shape.group_by)]
    summed = select(*keys, *(total(rows.c[name]).label(name) for name in shape.sums))
    if missing and missing in dict(shape.filters):
        summed = summed.where(rows.c[names.index(missing)].in_(_values(shape, missing)))
    if not keys:
        return select(const(0), summed.subquery()), {}
    groups = summed.group_by(*keys).having(total(call_count(rows)) > const(0)).cte("groups")
    g, keys = groups.c, list(groups.c)[: len(keys)]
    rank = [call_count(groups)] if shape.by_calls else [g.measured_nano + g.estimated_nano, g.unpriced_count]
    order = [*(value.desc() for value in rank), *keys]
    top = select(groups).order_by(*order).limit(bindparam("limit", type_=BigInteger)).subquery()
    whole = select(func.count(), *(const("") for _ in keys), *(total(g[name]) for name in shape.sums))
    return union_all(select(null(), top), whole), {}


def _share(dialect: Dialect, shape: Shape, part: TableRead, index: int, names: list[str]) -> Select[Any]:
    table, spans = part.table, given_rows(dialect, f"spans_{index}", _SPAN_COLUMNS)

    def value(name: str) -> Expression:
        if name in OF_A_SPAN:
            return spans.c[name]
        if part.unlabelled and name == shape.subtracted:
            return const("")
        return measures.or_empty(measures.label(dialect, table, name))

    found = select(
        *(value(name).label(f"by_{place}") for place, name in enumerate(names)),
        spans.c.sign.label("sign"),
        *(measures.measure(table, name).label(name) for name in shape.sums),
    ).where(table.c.tenant_id == spans.c.tenant_id, *_in_span(shape, part, spans.c))
    is_of_no_user = table is label_totals and shape.summary.dimension == NO_USER
    for name, or_none in shape.filters:
        if name != shape.subtracted and not (is_of_no_user and name == "user"):
            found = found.where(measures.matches(dialect, table, name, _values(shape, name), or_none=or_none))
    rows = for_each(dialect, spans, found).subquery()
    keys = list(rows.c)[: len(names)]
    sums = ((rows.c.sign * total(rows.c[name])).label(name) for name in shape.sums)
    return select(*keys, *sums).group_by(*keys, rows.c.sign)


def _in_span(shape: Shape, part: TableRead, span: Any) -> list[Condition]:
    table, t = part.table, part.table.c
    if table is run_totals:
        return [t.budgeted_only == const(int(shape.budgeted))]
    found = [measures.is_budgeted(table)] if shape.budgeted else []
    if table is open_calls:
        found.append(measures.NOT_FILED)
    if table is label_totals:
        found.append(t.dimension == (const("") if part.unlabelled else bindparam("dimension", type_=Name)))
    if "width" in t:
        return [*found, t.width == span.width, t.start == span.since]
    return [*found, time_of(table) >= span.since, time_of(table) < span.until]


def _values(shape: Shape, dimension: str) -> Any:
    return bindparam(f"values_{[name for name, _ in shape.filters].index(dimension)}", expanding=True, type_=Name)
