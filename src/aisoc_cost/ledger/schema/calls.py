"""Calls, filed and in flight."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, SmallInteger, Table, Text

from aisoc_cost.ledger.schema.columns import Name, Serial, key, metadata, required, where

calls = Table(
    "calls",
    metadata,
    Column("id", Serial, primary_key=True),
    required("tenant_id", Integer),
    # The merged evidence.
    required("call_id"),
    required("source", SmallInteger),
    required("outcome", SmallInteger),
    required("started_at", BigInteger),
    required("model"),
    Column("run_id", Name),
    Column("case_id", Name),
    Column("step", Name),
    Column("latency_ms", BigInteger),
    Column("resolved_model", Name),
    required("via_gateway", Boolean),
    required("named_by_reply", Boolean),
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
    required("call_count", Integer),
    Column("historical_nano", BigInteger),
    Column("ranks", Name),
    # What was derived from it.
    required("state"),
    required("basis"),
    Column("cost_nano", BigInteger),
    Column("price_id", BigInteger),
    Column("list_nano", BigInteger),
    Column("cut_off_nano", BigInteger),
    required("hosted", Boolean),
    Index("calls_by_id", "call_id", "tenant_id", unique=True),
    Index("calls_by_time", "tenant_id", "started_at", "id"),
    Index("calls_by_model", "tenant_id", "model", "started_at", "id"),
    Index("calls_by_basis", "tenant_id", "basis", "started_at", "id"),
    Index("calls_by_run", "tenant_id", "run_id", "started_at", "id", **where("run_id IS NOT NULL")),
    Index("calls_by_case", "tenant_id", "case_id", "started_at", "id", **where("case_id IS NOT NULL")),
)

# A proxied call is committed here before it is sent. The row is also its hold on the budget.
open_calls = Table(
    "open_calls",
    metadata,
    key("call_id"),
    required("tenant_id", Integer),
    Column("run_id", Name),
    required("hold_nano", BigInteger),
    required("hold_tokens", BigInteger),
    required("expires_at", BigInteger),
    required("evidence", Text),
    sqlite_with_rowid=False,
)
