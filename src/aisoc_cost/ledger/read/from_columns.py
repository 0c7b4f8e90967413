"""Answering a question from the columns."""

from typing import Any

from sqlalchemy import Connection

from aisoc_cost.ledger.columns.duck import literal
from aisoc_cost.ledger.columns.layout import CALL_COUNT
from aisoc_cost.ledger.columns.loading import lookup
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.selection import Answer, Question

_NUMEROUS = {"run_id", "case_id"}


def answer(db: Connection, question: Question) -> Answer:
    sums = [f"coalesce(sum({name}), 0) AS {name}" for name in question.sums]
    with Scan(db, question.query) as calls:
        if not question.group_by:
            return Answer(0, calls.select(f"SELECT {', '.join(sums)} FROM calls")[0], [])
        rows = calls.select(f"""
            WITH groups AS MATERIALIZED ({_grouped(calls, question, sums)})
            SELECT count(*), {", ".join(["NULL"] * len(question.group_by) + sums)} FROM groups
            UNION ALL (SELECT NULL, * FROM groups {_first(question, _ranks(question))})
        """)
    return Answer.of(question, rows)


def has_many_groups(question: Question) -> bool:
    """There may be nearly a group for each of a great many calls, and only a few groups are wanted."""
    is_fine = len(question.group_by) > 2 or not _NUMEROUS.isdisjoint(question.group_by)
    return is_fine and bool(question.limit) and not lookup(question.query)


def top_groups(db: Connection, question: Question) -> tuple[int, list[tuple[Any, ...]]]:
    """The number of groups, and the rows of the first. All of the sums are worked out only for those."""
    count, winners = ranking(db, question)
    if not winners:
        return 0, []
    query, keys = question.query, ", ".join(_keys(question))
    for place, name in enumerate(question.group_by):
        if name in _NUMEROUS:
            query = query.where(name, {values[place] for values in winners})
    listed = ", ".join(f"({', '.join(f'{literal(value)}::VARCHAR' for value in values)})" for values in winners)
    with Scan(db, query) as calls:
        same = (f"{calls.label(name)} IS NOT DISTINCT FROM winners.{key}" for name, key in _named_keys(question))
        chosen = f"calls SEMI JOIN (VALUES {listed}) AS winners({keys}) ON {' AND '.join(same)}"
        return count, calls.select(_grouped(calls, question, [f"sum({name})" for name in question.sums], chosen))


def ranking(db: Connection, question: Question) -> tuple[int, list[tuple[str | None, ...]]]:
    """The number of groups, and the values of the dimensions of the first."""
    ranks = _ranks(question)
    names = [f"rank_{place}" for place in range(len(ranks))]
    sums = [f"sum({rank})::BIGINT AS {name}" for rank, name in zip(ranks, names, strict=True)]
    with Scan(db, question.query) as calls:
        rows = calls.select(f"""
            WITH groups AS MATERIALIZED ({_grouped(calls, question, sums)})
            SELECT (SELECT count(*) FROM groups), {", ".join(_keys(question))} FROM groups {_first(question, names)}
        """)
    return rows[0][0] if rows else 0, [row[1:] for row in rows]


def _ranks(question: Question) -> list[str]:
    """The first groups have the most of these."""
    return [CALL_COUNT] if question.by_calls else ["measured_nano + estimated_nano", "unpriced_count"]


def _named_keys(question: Question) -> list[tuple[str, str]]:
    return [(name, f"by_{place}") for place, name in enumerate(question.group_by)]


def _keys(question: Question) -> list[str]:
    return [key for _, key in _named_keys(question)]


def _grouped(calls: Scan, question: Question, sums: list[str], rows: str = "calls") -> str:
    dimensions = {key: calls.dimension(name) for name, key in _named_keys(question)}
    values = [f"{one.text} AS {key}" for key, one in dimensions.items()]
    keys = [one.key for one in dimensions.values()]
    grouped = f"SELECT {', '.join(values + sums)} FROM {rows} GROUP BY {', '.join(keys)}"
    return f"{grouped} HAVING sum({CALL_COUNT}) > 0" if calls.has_cancelling_rows else grouped


def _first(question: Question, ranks: list[str]) -> str:
    order = [*(f"{rank} DESC" for rank in ranks), *(f"{key} NULLS FIRST" for key in _keys(question))]
    return "" if question.limit is None else f"ORDER BY {', '.join(order)} LIMIT {question.limit}"
