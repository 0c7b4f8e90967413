"""Answering a question from the totals: which table has its dimensions, and which buckets cover its time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from typing import Any

from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.cost.dimensions import CALENDAR, TAG
from aisoc_cost.cost.period import calendar_parts
from aisoc_cost.ledger import buckets
from aisoc_cost.ledger.buckets import Span
from aisoc_cost.ledger.columns import loading
from aisoc_cost.ledger.read.totals_sql import Shape, Summary, TableRead, statement
from aisoc_cost.ledger.schema.calls import calls, open_calls
from aisoc_cost.ledger.schema.totals import (
    MODEL_LABELS,
    NO_USER,
    PLAIN_LABELS,
    TOTALS,
    label_totals,
    model_totals,
    run_totals,
)
from aisoc_cost.ledger.selection import Answer, Extent, Question
from aisoc_cost.ledger.sql import as_list

# Users have no buckets wider than a day, so for a longer period the columns add them all up sooner.
_LONGEST_BY_USER = 45 * DAY


def summary_for(db: Connection, question: Question, tenants: list[Extent]) -> Summary | None:
    """None if the ledger cannot answer the question quickly by itself. A few calls serve as their own totals."""
    if summary := _totals_for(question):
        return summary
    by, tags = loading.lookup(question.query), [name for name in question.labels if name.startswith(TAG)]
    if by and "hour" not in question.labels and len(tags) < 2 and all(loading.are_few(db, one, by) for one in tenants):
        return Summary(calls, ())
    return None


def _totals_for(question: Question) -> Summary | None:
    """None if no table of totals has all of the question's dimensions."""
    query, labels = question.query, question.labels - {*CALENDAR, "source"}
    is_compared = len(question.sums) > len(TOTALS)
    if not labels and not is_compared:
        return Summary(label_totals, buckets.OF_ALL_CALLS)
    if labels <= {*MODEL_LABELS, "reason"}:
        return Summary(model_totals, buckets.COARSE)
    if is_compared:
        return None
    if question.labels == {"run_id"} and query.since is query.until is None:
        return None if None in query.filters.get("run_id", [None]) else Summary(run_totals, ())
    if labels == {"key", "user"} and query.budgeted and "user" not in question.group_by:
        return None if any(query.filters["user"]) else Summary(label_totals, buckets.OF_USERS, NO_USER)
    name, *others = labels
    # Every value on every day is a great many rows of totals, which the columns add up sooner.
    if "day" in question.group_by and name not in query.filters:
        return None
    if labels == {"user"}:
        is_long = (query.until or clock.now()) - (query.since or 0) > _LONGEST_BY_USER
        return None if is_long and name not in query.filters else Summary(label_totals, buckets.OF_USERS, name)
    if not others and (name in PLAIN_LABELS or name.startswith(TAG)):
        return Summary(label_totals, buckets.OF_LABELS, _unnamed(name))
    return None


def answer(db: Connection, question: Question, summary: Summary, tenants: list[Extent]) -> Answer:
    query = question.query
    # A filter that can match no label uses no index, which leaves the database the one that has the few calls.
    unindexed = query.filters.keys() - {by[0]} if summary.table is calls and (by := loading.lookup(query)) else ()
    filters = tuple((_unnamed(name), None in values or name in unindexed) for name, values in query.filters.items())
    group_by = tuple(map(_unnamed, question.group_by))
    shape = Shape(summary, group_by, filters, query.budgeted, question.sums, question.by_calls)
    spans: dict[TableRead, list[tuple[Any, ...]]] = defaultdict(list)
    for tenant in tenants:
        for day, since, until in _stretches(question, tenant):
            for part, span in _plan(shape, tenant, since, until):
                spans[part].append((tenant.tenant_id, *span, tenant.name, f"{day}", f"{day}"[:7]))
    if not spans:
        return Answer(0, (), [])
    parts = tuple(sorted(spans, key=lambda part: (part.table.name, part.unlabelled)))
    tag = next((name for name in question.labels if name.startswith(TAG)), TAG)
    given: dict[str, Any] = {"limit": 2**62 if question.limit is None else question.limit}
    given |= {"tag": tag.removeprefix(TAG), "dimension": tag if summary.dimension == TAG else summary.dimension}
    given |= {f"spans_{index}": as_list(spans[part]) for index, part in enumerate(parts)}
    given |= {f"values_{i}": [str(one or "") for one in values] for i, values in enumerate(query.filters.values())}
    sql, compiled = statement(db.dialect, shape, parts)
    return Answer.of(question, db.execute(sql, given, execution_options={"compiled_cache": compiled}).all())


def _unnamed(dimension: str) -> str:
    """A tag's name is a parameter, so that all tags share one statement."""
    return TAG if dimension.startswith(TAG) else dimension


def _stretches(question: Question, tenant: Extent) -> Iterator[tuple[date | None, Micros, Micros]]:
    """The tenant's time, cut into days or months if it is grouped by them."""
    parts: Iterable[tuple[date | None, Micros, Micros]] = [(None, tenant.since, tenant.until)]
    if "day" in question.group_by or "month" in question.group_by:
        by_day = "day" in question.group_by
        parts = calendar_parts(tenant.since, tenant.until, question.query.time_zone, "day" if by_day else "month")
    for day, start, end in parts:
        since, until = tenant.outside_pruned(start), tenant.outside_pruned(end)
        if since < until:
            yield day, since, until


def _plan(shape: Shape, tenant: Extent, since: Micros, until: Micros) -> Iterator[tuple[TableRead, Span]]:
    """Where to read a stretch of time from."""
    whole, summary = Span(0, since, until, 1), shape.summary
    if tenant.has_open_calls:
        yield TableRead(open_calls), whole
    if not summary.levels:
        for table in tenant.tables(since) if summary.table is calls else [summary.table]:
            yield TableRead(table), whole
        return
    for span in buckets.cover(since, until, summary.levels, tenant.swept_at):
        if not span.width:
            yield TableRead(calls), span
            continue
        # With a bucket's exact start, the database can seek to the values that are wanted in it.
        for start in range(span.since, span.until, span.width):
            bucket = span._replace(since=start, until=start + span.width)
            yield TableRead(summary.table), bucket
            if shape.subtracted:
                yield TableRead(label_totals, unlabelled=True), bucket
