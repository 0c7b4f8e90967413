"""The tables. Times are microseconds and days are UTC days since 1970; money is nano-dollars."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, MetaData, SmallInteger, Table, Text, text

from aisoc_cost.cost.totals import Totals

metadata = MetaData()

# Byte order on both databases, so that they sort and page alike.
Name = Text().with_variant(Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")


def _key(name: str, kind: Any = Name) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = Name, default: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default=default and text(default))


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": text(condition), "postgresql_where": text(condition)}


def _rollup(name: str, keys: list[Column[Any]], *sums: str) -> Table:
    columns = [_key("tenant_id", Integer), *keys, *(_required(column, BigInteger) for column in sums)]
    return Table(name, metadata, *columns, sqlite_with_rowid=False)


tenants = Table(
    "tenants",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Name, nullable=False, unique=True),
    _required("uuid"),
    _required("price_revision", Integer, "0"),
    # Days before this one have been pruned: they keep their rollups and take no more changes.
    _required("frozen_before", Integer, "0"),
    Column("budget", Text),
    _required("budget_state", Name, "'ok'"),
)

keys = Table(
    "keys",
    metadata,
    _key("id"),
    Column("digest", Name, nullable=False, unique=True),
    _required("tenant_id", Integer),
    _required("scopes"),
    _required("created_at", BigInteger),
    Column("revoked_at", BigInteger),
)

sessions = Table(
    "sessions",
    metadata,
    _key("digest"),
    _required("key_id"),
    _required("is_link", Boolean),
    _required("expires_at", BigInteger),
)

calls = Table(
    "calls",
    metadata,
    Column("id", Serial, primary_key=True),
    _required("tenant_id", Integer),
    # The merged evidence.
    _required("call_id"),
    _required("source", SmallInteger),
    _required("outcome", SmallInteger),
    _required("started_at", BigInteger),
    _required("model"),
    Column("run_id", Name),
    Column("case_id", Name),
    Column("step", Name),
    Column("latency_ms", BigInteger),
    Column("resolved_model", Name),
    _required("via_gateway", Boolean),
    _required("named_by_reply", Boolean),
    Column("cache_hit", Boolean),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("cache_read_tokens", BigInteger),
    Column("cache_write_tokens", BigInteger),
    Column("other_usage", Text),
    Column("service_tier", Name),
    Column("reported_nano", BigInteger),
    Column("guessed_input_tokens", BigInteger),
    Column("guessed_output_tokens", BigInteger),
    _required("call_count", Integer),
    Column("historical_nano", BigInteger),
    Column("ranks", Name),
    # What was derived from it.
    _required("state"),
    _required("basis"),
    Column("cost_nano", BigInteger),
    Column("price_id", BigInteger),
    Column("list_nano", BigInteger),
    Column("cut_off_nano", BigInteger),
    _required("hosted", Boolean),
    Index("calls_by_id", "call_id", "tenant_id", unique=True),
    Index("calls_by_time", "tenant_id", "started_at", "id"),
    Index("calls_by_model", "tenant_id", "model", "started_at", "id"),
    Index("calls_by_basis", "tenant_id", "basis", "started_at", "id"),
    Index("calls_by_run", "tenant_id", "run_id", "started_at", "id", **_where("run_id IS NOT NULL")),
    Index("calls_by_case", "tenant_id", "case_id", "started_at", "id", **_where("case_id IS NOT NULL")),
)

# A proxied call is committed here before it is sent. The row is also its hold on the budget.
open_calls = Table(
    "open_calls",
    metadata,
    _key("call_id"),
    _required("tenant_id", Integer),
    Column("run_id", Name),
    _required("hold_nano", BigInteger),
    _required("hold_tokens", BigInteger),
    _required("expires_at", BigInteger),
    _required("evidence", Text),
    sqlite_with_rowid=False,
)

prices_used = Table("prices_used", metadata, _key("id", BigInteger), _required("price", Text))

own_prices = Table(
    "own_prices",
    metadata,
    _key("tenant_id", Integer),
    _key("model"),
    _key("service_tier"),
    _key("since_day", Integer),
    _required("rates", Text),
)

price_lists = Table(
    "price_lists", metadata, _key("fetched_at", BigInteger), _required("library"), _required("content", Text)
)

runs = Table(
    "runs",
    metadata,
    _key("tenant_id", Integer),
    _key("run_id"),
    Column("case_id", Name),
    _required("started_at", BigInteger),
    _required("status", Name, "'running'"),
    Column("completed_at", BigInteger),
    Column("verdict", Name),
    Column("note", Text),
    Column("error", Text),
    Column("alert_summary", Text),
    _required("iterations", Integer, "0"),
    _required("event_count", Integer, "0"),
    _required("deterministic_only", Boolean, "false"),
    Index("runs_by_time", "tenant_id", "started_at", "run_id"),
    Index("runs_by_status", "tenant_id", "status", "started_at", "run_id"),
    Index("runs_by_case", "tenant_id", "case_id", "started_at", "run_id", **_where("case_id IS NOT NULL")),
    Index("runs_by_verdict", "tenant_id", "verdict", "started_at", "run_id", **_where("verdict IS NOT NULL")),
    sqlite_with_rowid=False,
)

run_events = Table(
    "run_events",
    metadata,
    _key("tenant_id", Integer),
    _key("run_id"),
    _key("seq", Integer),
    _required("at", BigInteger),
    _required("kind"),
    _required("agent"),
    _required("summary", Text),
    Column("payload", Text),
    Column("input_hash", Name),
    Column("output_hash", Name),
    _required("duration_ms", BigInteger),
    Index("run_events_by_time", "tenant_id", "run_id", "at", "seq"),
)

refusals = _rollup("refusals", [_key("minute", BigInteger), _key("cause")], "call_count")

budget_events = Table(
    "budget_events",
    metadata,
    Column("id", Serial, primary_key=True),
    _required("tenant_id", Integer),
    _required("at", BigInteger),
    _required("kind"),
    _required("message", Text),
    # When the webhook is next tried. Null once it is delivered, given up, or not wanted.
    Column("notify_at", BigInteger),
    _required("attempts", Integer, "0"),
    Index("budget_events_by_tenant", "tenant_id", "id"),
    Index("budget_events_to_notify", "notify_at", **_where("notify_at IS NOT NULL")),
)

bill_lines = Table(
    "bill_lines",
    metadata,
    _key("tenant_id", Integer),
    _key("day", Integer),
    _key("provider"),
    _key("line", Integer),
    Column("model", Name),
    _required("description", Text),
    _required("billed_nano", BigInteger),
)

# Rollups: `rollups.py` says what each one sums. An empty name in a key stands for none.
TOTALS = Totals.__struct_fields__

_OF_A_MODEL = ("run_measured_nano", "counted_calls", "list_nano", "listed_count", "listed_paid_nano", "listed_tokens")
day_totals, week_totals = (
    _rollup(name, [_key("day", Integer), _key("model"), _key("resolved_model"), _key("basis")], *TOTALS, *_OF_A_MODEL)
    for name in ("day_totals", "week_totals")
)
day_sums = _rollup("day_sums", [_key("day", Integer)], *TOTALS)
step_totals = _rollup("step_totals", [_key("day", Integer), _key("step")], "call_count")
case_totals = _rollup("case_totals", [_key("case_id"), _key("day", Integer)], *TOTALS)
Index("case_totals_by_day", case_totals.c.tenant_id, case_totals.c.day)
case_bounds = _rollup("case_bounds", [_key("case_id")], "measured_nano", "estimated_nano", "unpriced_count")
Index(
    "case_bounds_by_cost",
    case_bounds.c.tenant_id,
    case_bounds.c.measured_nano.desc(),
    case_bounds.c.estimated_nano.desc(),
    case_bounds.c.unpriced_count.desc(),
    case_bounds.c.case_id,
)
run_totals = _rollup(
    "run_totals",
    [_key("run_id"), _key("model"), _key("resolved_model"), _key("case_id"), _key("day", Integer)],
    *TOTALS,
    "spent_nano",
)
run_counts = _rollup(
    "run_counts", [_key("scope"), _key("name"), _key("last_day", Integer), _key("last_measured_day", Integer)], "runs"
)
funnel_totals = _rollup(
    "funnel_totals",
    [_key("hour", Integer), _key("status"), _key("verdict"), _key("deterministic_only", Boolean)],
    *TOTALS,
    *("runs", "measured_runs", "resolved_runs", "resolve_ms"),
)
spend = _rollup(
    "spend",
    [_key("width", BigInteger), _key("start", BigInteger)],
    *TOTALS[:6],
    *("hosted_tokens", "cut_off_nano", "cut_off_count"),
)
