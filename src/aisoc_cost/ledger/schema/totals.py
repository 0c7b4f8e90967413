"""Sums that are kept beside the calls."""

from sqlalchemy import BigInteger, Boolean, Index, Integer

from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.schema.columns import key, rollup

# Rollups: `rollups.py` says what each one sums. An empty name in a key stands for none.
TOTALS = Totals.__struct_fields__[:10]

_OF_A_MODEL = ("run_measured_nano", "counted_calls", "list_nano", "listed_count", "listed_paid_nano", "listed_tokens")
day_totals, week_totals = (
    rollup(name, [key("day", Integer), key("model"), key("resolved_model"), key("basis")], *TOTALS, *_OF_A_MODEL)
    for name in ("day_totals", "week_totals")
)
day_sums = rollup("day_sums", [key("day", Integer)], *TOTALS)
step_totals = rollup("step_totals", [key("day", Integer), key("step")], "call_count")
case_totals = rollup("case_totals", [key("case_id"), key("day", Integer)], *TOTALS)
Index("case_totals_by_day", case_totals.c.tenant_id, case_totals.c.day)
case_bounds = rollup("case_bounds", [key("case_id")], "measured_nano", "estimated_nano", "unpriced_count")
Index(
    "case_bounds_by_cost",
    case_bounds.c.tenant_id,
    case_bounds.c.measured_nano.desc(),
    case_bounds.c.estimated_nano.desc(),
    case_bounds.c.unpriced_count.desc(),
    case_bounds.c.case_id,
)
run_totals = rollup(
    "run_totals",
    [key("run_id"), key("model"), key("resolved_model"), key("case_id"), key("day", Integer)],
    *TOTALS,
    "spent_nano",
)
run_counts = rollup(
    "run_counts", [key("scope"), key("name"), key("last_day", Integer), key("last_measured_day", Integer)], "runs"
)
funnel_totals = rollup(
    "funnel_totals",
    [key("hour", Integer), key("status"), key("verdict"), key("deterministic_only", Boolean)],
    *TOTALS,
    *("runs", "measured_runs", "resolved_runs", "resolve_ms"),
)
spend = rollup(
    "spend",
    [key("width", BigInteger), key("start", BigInteger)],
    *TOTALS[:6],
    *("hosted_tokens", "cut_off_nano", "cut_off_count"),
)
