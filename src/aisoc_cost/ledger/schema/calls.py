"""Calls, filed and in flight."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, SmallInteger, Table, Text

from aisoc_cost.ledger.schema.columns import Name, Serial, key, metadata, required, where

calls = Table(
    "calls",
    metadata,
    Column("id", Serial, primary_key=True),
    required("tenant_id", Integer),
    # The merged evidence. `ledger/rows.py` reads and writes these columns.
    required("call_id"),
    required("source", SmallInteger),
    required("origin", SmallInteger),
    required("outcome", SmallInteger),
    required("started_at", BigInteger),
    required("model"),
    *(Column(name, Name) for name in ("run_id", "case_id", "step", "key_id", "user", "tags", "response_id")),
    Column("latency_ms", BigInteger),
    Column("resolved_model", Name),
    Column("provider", Name),
    required("via_gateway", Boolean),
    Column("route", Name),
    required("call_count", Integer),
    *(Column(f"{kind}_tokens", BigInteger) for kind in ("input", "output", "cache_read", "cache_write")),
    # A null tier is the standard one.
    *(Column(name, Name) for name in ("api", "service_tier", "error")),
    required("truncated", Boolean, "false"),
    *(Column(name, BigInteger) for name in ("tools_digest", "system_digest", "prefix_bytes")),
    Column("detail", Text),
    # Each source's own account, where there are several.
    Column("accounts", Text),
    # What was derived from the evidence.
    required("state"),
    required("basis"),
    *(Column(name, BigInteger) for name in ("cost_nano", "price_id", "list_nano", "floor_nano", "floor_tokens")),
    Column("doubt", Name),
    Column("missing_rates", Text),
    required("hosted", Boolean),
    Index("calls_by_id", "call_id", "tenant_id", unique=True),
    Index("calls_by_time", "tenant_id", "started_at", "id"),
    Index("calls_by_basis", "tenant_id", "basis", "started_at", "id"),
    Index("calls_by_user", "tenant_id", "user", "started_at", "id", **where('"user" IS NOT NULL')),
    Index("calls_by_run", "tenant_id", "run_id", "started_at", "id", **where("run_id IS NOT NULL")),
    Index("calls_by_response", "response_id", "tenant_id", "origin", **where("response_id IS NOT NULL")),
    Index("calls_by_case", "tenant_id", "case_id", "started_at", "id", **where("case_id IS NOT NULL")),
)

OPEN_LABELS = ("model", "resolved_model", "provider", "key_id", "user", "tags", "case_id", "step", "api")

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
    # What the evidence says, so that sums and lists can show the call while it is in flight.
    Column("started_at", BigInteger),
    *(Column(name, Name) for name in OPEN_LABELS),
    sqlite_with_rowid=False,
)
