"""What is kept beside the calls, and moved in the same transaction.

A row of totals sums the calls of one bucket of time, which begins at `start`. An empty name in a key stands for none.
"""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, SmallInteger, Table

from aisoc_cost.cost.totals import Comparison, Totals
from aisoc_cost.ledger.schema.columns import Name, key, metadata, required, sums_table, where

TOTALS = Totals.__struct_fields__
COMPARISONS = Comparison.__struct_fields__
RUN_COUNTS = ("runs", "measured_runs", "resolved_runs", "resolve_ms")
MODEL_LABELS = ("model", "resolved_model", "provider", "state", "basis", "missing_rates")
# A longer list of missing rates is left out of the totals, since a key has a limit on its size.
MISSING_RATES_KEPT = 400


def sum_columns(table: Table) -> list[str]:
    return [column.name for column in table.c if not column.primary_key and isinstance(column.type, BigInteger)]


def _bucket() -> list[Column[Any]]:
    return [key("width", BigInteger), key("start", BigInteger)]


def _kind() -> list[Column[Any]]:
    """Every sum can be split by the way that its calls came in, and by whether a budget counts them."""
    return [key("origin", SmallInteger), key("budgeted", SmallInteger)]


# For budgets and the dashboard, by one of these labels or by `tag:NAME`. The empty dimension sums all calls.
PLAIN_LABELS = ("key", "user", "step")
# This dimension has the calls that budgets count and that have no user, by their key.
NO_USER = "no_user"
OF_USERS = ("user", NO_USER)
label_totals = sums_table("label_totals", [*_bucket(), key("dimension"), key("value"), *_kind()], *TOTALS)
model_totals = sums_table("model_totals", [*_bucket(), *map(key, MODEL_LABELS), *_kind()], *TOTALS, *COMPARISONS)

# A run's whole life: one row for all of its calls, and one for those that a budget counts.
run_totals = sums_table("run_totals", [key("budgeted_only", SmallInteger), key("run_id")], *TOTALS)
# Whole runs, by when they started.
funnel_totals = sums_table(
    "funnel_totals",
    [*_bucket(), key("status"), key("verdict"), key("deterministic_only", SmallInteger)],
    *TOTALS,
    *RUN_COUNTS,
)
# The same runs one by one, so that those of a period can be put in order of cost. See `Totals.rank`.
run_ranks = sums_table("run_ranks", [key("started_at", BigInteger), key("run_id")], "runs", "rank")

# See `columns/slices.py`. `writes` counts each time that one of the slice's calls was stored, changed or deleted.
slices = sums_table("slices", _bucket(), "version", "writes")

# What is left of pruned calls: a row for each UTC day and set of labels. A key cannot be as long as the labels.
PRUNED_LABELS = (*MODEL_LABELS, "key_id", "user", "tags", "run_id", "case_id", "step", "api", "service_tier", "error")
pruned_totals = Table(
    "pruned_totals",
    metadata,
    key("tenant_id", Integer),
    key("start", BigInteger),
    key("digest"),
    *(Column(name, Name) for name in PRUNED_LABELS),
    *(required(name, SmallInteger) for name in ("origin", "budgeted")),
    *(required(name, BigInteger) for name in (*TOTALS, *COMPARISONS)),
    Index("pruned_by_run", "tenant_id", "run_id", "start", **where("run_id IS NOT NULL")),
    Index("pruned_by_case", "tenant_id", "case_id", "start", **where("case_id IS NOT NULL")),
)
# Schema 0001 kept only a count for each step, so this is all that is known of the steps of the days that it pruned.
old_step_counts = sums_table("old_step_counts", [key("start", BigInteger), key("step")], "call_count")
