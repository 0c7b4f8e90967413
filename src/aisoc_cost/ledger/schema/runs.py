"""Runs and their events."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text

from aisoc_cost.ledger.schema.columns import Name, key, metadata, required, where

# The statuses of a run that has an answer.
RESOLVED = ("completed", "closed")

runs = Table(
    "runs",
    metadata,
    key("tenant_id", Integer),
    key("run_id"),
    Column("case_id", Name),
    required("started_at", BigInteger),
    required("status", Name, "'running'"),
    Column("completed_at", BigInteger),
    Column("verdict", Name),
    Column("note", Text),
    Column("error", Text),
    Column("alert_summary", Text),
    required("iterations", Integer, "0"),
    required("event_count", Integer, "0"),
    required("deterministic_only", Boolean, "false"),
    # The one user who has written to it. Null if nobody has, and empty if others or several have.
    Column("author", Name),
    Index("runs_by_time", "tenant_id", "started_at", "run_id"),
    Index("runs_by_status", "tenant_id", "status", "started_at", "run_id"),
    Index("runs_by_case", "tenant_id", "case_id", "started_at", "run_id", **where("case_id IS NOT NULL")),
    Index("runs_by_verdict", "tenant_id", "verdict", "started_at", "run_id", **where("verdict IS NOT NULL")),
    sqlite_with_rowid=False,
)

run_events = Table(
    "run_events",
    metadata,
    key("tenant_id", Integer),
    key("run_id"),
    key("seq", Integer),
    required("at", BigInteger),
    required("kind"),
    required("agent"),
    required("summary", Text),
    Column("payload", Text),
    Column("input_hash", Name),
    Column("output_hash", Name),
    required("duration_ms", BigInteger),
    # The user of the key that sent it.
    Column("author", Name),
    Index("run_events_by_time", "tenant_id", "run_id", "at", "seq"),
)
