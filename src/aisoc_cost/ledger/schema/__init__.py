"""The tables. Times are microseconds and days are UTC days since 1970; money is nano-dollars."""

from aisoc_cost.ledger.schema import (
    access,
    batches,
    bills,
    budgets,
    calls,
    owners,
    people,
    prices,
    runs,
    statements,
    totals,
    traces,
)
from aisoc_cost.ledger.schema.columns import metadata

__all__ = [
    "access",
    "batches",
    "bills",
    "budgets",
    "calls",
    "metadata",
    "owners",
    "people",
    "prices",
    "runs",
    "statements",
    "totals",
    "traces",
]
