"""Sums that are kept beside the calls, and moved in the same transaction.

A row sums the calls of one bucket of time, which begins at `start`. An empty name in a key stands for none.
"""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, SmallInteger, Table

from aisoc_cost.cost.totals import Comparison, Totals
from aisoc_cost.ledger.schema.columns import Name, key, metadata, required, sums_table

TOTALS = Totals.__struct_fields__
COMPARISONS = Comparison.__struct_fields__
RUN_COUNTS = ("runs", "measured_runs")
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


# By one label: `key`, `user`, `step` or `tag:NAME`. The empty dimension sums all calls.
# Runs and cases are too many for this table, so it has only the calls that lack one, as if that were a label.
NO_LABEL, TRUE = {"run_id": "no_run", "case_id": "no_case"}, "true"
PLAIN_LABELS = ("key", "user", "step", *NO_LABEL.values())
label_totals = sums_table("label_totals", [*_bucket(), key("dimension"), key("value"), *_kind()], *TOTALS)
model_totals = sums_table("model_totals", [*_bucket(), *map(key, MODEL_LABELS), *_kind()], *TOTALS, *COMPARISONS)

# Runs and cases are short and many, so they have one width of bucket, a quarter of an hour.
run_totals = sums_table(
    "run_totals", [key("run_id"), key("start", BigInteger), key("model"), key("resolved_model"), *_kind()], *TOTALS
)
case_totals = sums_table("case_totals", [key("case_id"), key("start", BigInteger), key("run_id"), *_kind()], *TOTALS)
# With these in it, a period's cases are counted from the index alone.
_COUNTS = ("measured_count", "estimated_count", "unpriced_count")
Index("case_totals_by_time", *case_totals.c["tenant_id", "start", "case_id", *_COUNTS])
Index("case_totals_by_run", case_totals.c.tenant_id, case_totals.c.run_id, case_totals.c.case_id)
# The lifetime cost of a case or a run, measured plus estimated, bounds its cost in any period.
BOUNDED = {"case_id": case_totals, "run_id": run_totals}
cost_bounds = sums_table("cost_bounds", [key("dimension"), key("value")], "rank_nano", "unpriced_count")
_b = cost_bounds.c
Index("cost_bounds_by_cost", _b.tenant_id, _b.dimension, _b.rank_nano.desc(), _b.unpriced_count.desc(), _b.value)

# The distinct runs of a period are those that start in it, and those that resume in it after a call before it.
# Both are kept for each model and, under the empty name, for any.
run_starts = sums_table("run_starts", [*_bucket(), key("model")], *RUN_COUNTS)
# `previous` is the run's bucket before `start`, and `gap` the first power of two that is as large as the gap.
run_resumptions = sums_table(
    "run_resumptions",
    [key("gap", BigInteger), key("start", BigInteger), key("previous", BigInteger), key("model")],
    *RUN_COUNTS,
)
# Whole runs, by when they started.
funnel_totals = sums_table(
    "funnel_totals",
    [*_bucket(), key("status"), key("verdict"), key("deterministic_only", SmallInteger)],
    *TOTALS,
    *RUN_COUNTS,
    *("resolved_runs", "resolve_ms"),
)

# What is left of pruned calls: a row for each UTC day and set of labels. A key cannot be as long as the labels.
PRUNED_LABELS = (*MODEL_LABELS, "key_id", "user", "tags", "run_id", "case_id", "step")
pruned_totals = Table(
    "pruned_totals",
    metadata,
    key("tenant_id", Integer),
    key("start", BigInteger),
    key("digest"),
    *(Column(name, Name) for name in PRUNED_LABELS),
    *(required(name, SmallInteger) for name in ("origin", "budgeted")),
    *(required(name, BigInteger) for name in (*TOTALS, *COMPARISONS)),
    sqlite_with_rowid=False,
)
# Schema 0001 kept only a count for each step, so this is all that is known of the steps of the days that it pruned.
old_step_counts = sums_table("old_step_counts", [key("start", BigInteger), key("step")], "call_count")
