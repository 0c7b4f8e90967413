"""The statement behind a breakdown, and which table of totals can answer it.

A statement depends only on the shape of a question, so it is built once. Spans of time and values are parameters.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Dialect, Integer, Select, Table, bindparam, func, select, union_all

from aisoc_cost.cost.dimensions import CALENDAR, TAG
from aisoc_cost.ledger import buckets, measures
from aisoc_cost.ledger.buckets import Level
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.schema.columns import Name
from aisoc_cost.ledger.schema.totals import (
    COMPARISONS,
    MODEL_LABELS,
    PLAIN_LABELS,
    TOTALS,
    case_totals,
    label_totals,
    model_totals,
    run_totals,
)
from aisoc_cost.ledger.sql import Expression, call_count, const, for_each, given_rows, total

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
    """A label without which a call is not in it."""


ALL_CALLS = Summary(label_totals, buckets.OF_ALL_CALLS)


class Shape(NamedTuple):
    group_by: tuple[str, ...]
    filters: tuple[tuple[str, bool], ...]
    """Each dimension, and whether calls without that label match."""
    budgeted: bool
    compare: bool
    by_calls: bool

    @property
    def labels(self) -> set[str]:
        """The dimensions that not every table has."""
        return {*self.group_by, *dict(self.filters)} - {*OF_A_SPAN, "source"}

    @property
    def sums(self) -> tuple[str, ...]:
        return (*TOTALS, *COMPARISONS) if self.compare else TOTALS

    @property
    def summary(self) -> Summary | None:
        """None if only the calls themselves have all of the labels."""
        labels, named = self.labels, {name for name, or_none in self.filters if not or_none}
        if labels <= {*MODEL_LABELS, "reason"}:
            return Summary(model_totals, buckets.COARSE) if labels or self.compare else ALL_CALLS
        if self.compare:
            return None
        if "run_id" in named and labels <= {"run_id", "model", "resolved_model"}:
            return Summary(run_totals, buckets.QUARTERS, "run_id")
        if labels == {"case_id"} or ("case_id" in named and labels == {"case_id", "run_id"}):
            return Summary(case_totals, buckets.QUARTERS, "case_id")
        name, *others = labels
        if not others and (name in PLAIN_LABELS or name.startswith(TAG)):
            return Summary(label_totals, buckets.OF_LABELS, name)
        return None

    def wants_unlabelled(self, summary: Summary) -> bool:
        return bool(summary.dimension) and dict(self.filters).get(summary.dimension, True)


class TableRead(NamedTuple):
    """One table's share of an answer. Its spans are the parameter `spans_N`, N being its place among the parts."""

    table: Table
    dimension: str | None = None
    """For a table of totals, its summary's dimension. None if the table holds calls."""
    unlabelled: bool = False
    """It is all calls, of which those with the label will be subtracted."""


@lru_cache(maxsize=512)
def statement(dialect: Dialect, shape: Shape, parts: tuple[TableRead, ...]) -> Any:
    """Each row has a count of groups, the values of the dimensions, and the sums. A count of -1 marks one group."""
    summary = shape.summary
    # Calls without a label are in no row of that label's totals: they are all calls, less those that have it.
    missing = summary.dimension if summary and shape.wants_unlabelled(summary) else None
    names = list(dict.fromkeys([*shape.group_by, *([missing] if missing else [])]))
    shares = []
    for index, part in enumerate(parts):
        share = _share(dialect, shape, part, index, names, missing)
        if part.dimension and missing:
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
        return select(const(0), summed.subquery())
    groups = summed.group_by(*keys).having(total(call_count(rows)) > const(0)).cte("groups")
    g, keys = groups.c, list(groups.c)[: len(keys)]
    rank = [call_count(groups)] if shape.by_calls else [g.measured_nano + g.estimated_nano, g.unpriced_count]
    order = [*(value.desc() for value in rank), *keys]
    top = select(groups).order_by(*order).limit(bindparam("limit", type_=BigInteger)).subquery()
    whole = select(func.count(), *(const("") for _ in keys), *(total(g[name]) for name in shape.sums))
    return union_all(select(const(-1), top), whole)


def _share(
    dialect: Dialect, shape: Shape, part: TableRead, index: int, names: list[str], missing: str | None
) -> Select[Any]:
    table, spans = part.table, given_rows(dialect, f"spans_{index}", _SPAN_COLUMNS)

    def value(name: str) -> Expression:
        if name in OF_A_SPAN:
            return spans.c[name]
        if part.unlabelled and name == missing:
            return const("")
        return measures.or_empty(measures.label(dialect, table, name))

    found = select(
        *(value(name).label(f"by_{place}") for place, name in enumerate(names)),
        spans.c.sign.label("sign"),
        *(measures.measure(table, name).label(name) for name in shape.sums),
    ).where(table.c.tenant_id == spans.c.tenant_id)
    if "width" in table.c:
        found = found.where(table.c.width == spans.c.width, table.c.start == spans.c.since)
    else:
        time = table.c["start" if "start" in table.c else "started_at"]
        found = found.where(time >= spans.c.since, time < spans.c.until)
    if table is label_totals:
        found = found.where(table.c.dimension == part.dimension)
    if table is open_calls:
        found = found.where(measures.NOT_FILED)
    if shape.budgeted:
        found = found.where(measures.is_budgeted(table))
    for name, or_none in shape.filters:
        if name != missing:
            found = found.where(measures.matches(dialect, table, name, _values(shape, name), or_none=or_none))
    rows = for_each(dialect, spans, found).subquery()
    keys = list(rows.c)[: len(names)]
    sums = ((rows.c.sign * total(rows.c[name])).label(name) for name in shape.sums)
    return select(*keys, *sums).group_by(*keys, rows.c.sign)


def _values(shape: Shape, dimension: str) -> Any:
    return bindparam(f"values_{[name for name, _ in shape.filters].index(dimension)}", expanding=True, type_=Name)


def filter_parameters(values: Collection[Collection[str | None]]) -> dict[str, list[str]]:
    """From the values of each filter, in the order of the shape."""
    return {f"values_{index}": [str(value or "") for value in given] for index, given in enumerate(values)}
