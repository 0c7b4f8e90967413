"""The most expensive values of a label."""

from typing import NamedTuple

from sqlalchemy import Connection

from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.read.query import breakdown, first_values
from aisoc_cost.ledger.selection import Query


class Case(NamedTuple):
    case_id: str
    totals: Totals
    runs: int


def most_expensive(db: Connection, query: Query, dimension: str, limit: int) -> list[tuple[str, Totals]]:
    """The calls that lack the label are left out."""
    if dimension in ("run_id", "case_id", "user"):
        query = query.where(dimension, first_values(db, query, dimension, limit))
    groups = breakdown(db, query, [dimension], limit + 1).groups
    return [(value, group.totals) for group in groups if (value := group.by[dimension])][:limit]


def top_cases(db: Connection, query: Query, limit: int) -> list[Case]:
    if not (top := dict(most_expensive(db, query, "case_id", limit))):
        return []
    with Scan(db, query.where("case_id", top), in_flight=False) as calls:
        runs = dict(calls.select("SELECT case_id, count(DISTINCT run_id) FROM calls GROUP BY case_id"))
    return [Case(name, sums, runs.get(name, 0)) for name, sums in top.items()]
