"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "bill_lines",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("day", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("provider", NAME, autoincrement=False, nullable=False),
        sa.Column("line", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("model", NAME),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("billed_nano", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "day", "provider", "line"),
    )
    op.create_table(
        "budget_events",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("tenant_id", sa.Integer(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("kind", NAME, nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("notify_at", sa.BigInteger()),
        sa.Column("attempts", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("budget_events_by_tenant", "budget_events", ["tenant_id", "id"])
    op.create_index(
        "budget_events_to_notify",
        "budget_events",
        ["notify_at"],
        sqlite_where=sa.text("notify_at IS NOT NULL"),
        postgresql_where=sa.text("notify_at IS NOT NULL"),
    )
    op.create_table(
        "calls",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("tenant_id", sa.Integer(), nullable=False),
        sa.Column("call_id", NAME, nullable=False),
        sa.Column("source", sa.SmallInteger(), nullable=False),
        sa.Column("outcome", sa.SmallInteger(), nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("model", NAME, nullable=False),
        sa.Column("run_id", NAME),
        sa.Column("case_id", NAME),
        sa.Column("step", NAME),
        sa.Column("latency_ms", sa.BigInteger()),
        sa.Column("resolved_model", NAME),
        sa.Column("via_gateway", sa.Boolean(), nullable=False),
        sa.Column("named_by_reply", sa.Boolean(), nullable=False),
        sa.Column("cache_hit", sa.Boolean()),
        sa.Column("input_tokens", sa.BigInteger()),
        sa.Column("output_tokens", sa.BigInteger()),
        sa.Column("cache_read_tokens", sa.BigInteger()),
        sa.Column("cache_write_tokens", sa.BigInteger()),
        sa.Column("other_usage", sa.Text()),
        sa.Column("service_tier", NAME),
        sa.Column("reported_nano", sa.BigInteger()),
        sa.Column("guessed_input_tokens", sa.BigInteger()),
        sa.Column("guessed_output_tokens", sa.BigInteger()),
        sa.Column("call_count", sa.Integer(), nullable=False),
        sa.Column("historical_nano", sa.BigInteger()),
        sa.Column("ranks", NAME),
        sa.Column("state", NAME, nullable=False),
        sa.Column("basis", NAME, nullable=False),
        sa.Column("cost_nano", sa.BigInteger()),
        sa.Column("price_id", sa.BigInteger()),
        sa.Column("list_nano", sa.BigInteger()),
        sa.Column("cut_off_nano", sa.BigInteger()),
        sa.Column("hosted", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("calls_by_basis", "calls", ["tenant_id", "basis", "started_at", "id"])
    op.create_index(
        "calls_by_case",
        "calls",
        ["tenant_id", "case_id", "started_at", "id"],
        sqlite_where=sa.text("case_id IS NOT NULL"),
        postgresql_where=sa.text("case_id IS NOT NULL"),
    )
    op.create_index("calls_by_id", "calls", ["call_id", "tenant_id"], unique=True)
    op.create_index("calls_by_model", "calls", ["tenant_id", "model", "started_at", "id"])
    op.create_index(
        "calls_by_run",
        "calls",
        ["tenant_id", "run_id", "started_at", "id"],
        sqlite_where=sa.text("run_id IS NOT NULL"),
        postgresql_where=sa.text("run_id IS NOT NULL"),
    )
    op.create_index("calls_by_time", "calls", ["tenant_id", "started_at", "id"])
    op.create_table(
        "case_bounds",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("case_id", NAME, autoincrement=False, nullable=False),
        sa.Column("measured_nano", sa.BigInteger(), nullable=False),
        sa.Column("estimated_nano", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "case_id"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "case_bounds_by_cost",
        "case_bounds",
        [
            "tenant_id",
            sa.text("measured_nano DESC"),
            sa.text("estimated_nano DESC"),
            sa.text("unpriced_count DESC"),
            "case_id",
        ],
    )
    op.create_table(
        "case_totals",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("case_id", NAME, autoincrement=False, nullable=False),
        sa.Column("day", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("measured_nano", sa.BigInteger(), nullable=False),
        sa.Column("measured_count", sa.BigInteger(), nullable=False),
        sa.Column("estimated_nano", sa.BigInteger(), nullable=False),
        sa.Column("estimated_count", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_count", sa.BigInteger(), nullable=False),
        sa.Column("own_priced_count", sa.BigInteger(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("latency_ms", sa.BigInteger(), nullable=False),
        sa.Column("timed_count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "case_id", "day"),
        sqlite_with_rowid=False,
    )
    op.create_index("case_totals_by_day", "case_totals", ["tenant_id", "day"])
    op.create_table(
        "day_totals",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("day", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("model", NAME, autoincrement=False, nullable=False),
        sa.Column("resolved_model", NAME, autoincrement=False, nullable=False),
        sa.Column("basis", NAME, autoincrement=False, nullable=False),
        sa.Column("measured_nano", sa.BigInteger(), nullable=False),
        sa.Column("measured_count", sa.BigInteger(), nullable=False),
        sa.Column("estimated_nano", sa.BigInteger(), nullable=False),
        sa.Column("estimated_count", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_count", sa.BigInteger(), nullable=False),
        sa.Column("own_priced_count", sa.BigInteger(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("latency_ms", sa.BigInteger(), nullable=False),
        sa.Column("timed_count", sa.BigInteger(), nullable=False),
        sa.Column("run_measured_nano", sa.BigInteger(), nullable=False),
        sa.Column("counted_calls", sa.BigInteger(), nullable=False),
        sa.Column("list_nano", sa.BigInteger(), nullable=False),
        sa.Column("listed_count", sa.BigInteger(), nullable=False),
        sa.Column("listed_paid_nano", sa.BigInteger(), nullable=False),
        sa.Column("listed_tokens", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "day", "model", "resolved_model", "basis"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "funnel_totals",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("hour", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("status", NAME, autoincrement=False, nullable=False),
        sa.Column("verdict", NAME, autoincrement=False, nullable=False),
        sa.Column("deterministic_only", sa.Boolean(), autoincrement=False, nullable=False),
        sa.Column("measured_nano", sa.BigInteger(), nullable=False),
        sa.Column("measured_count", sa.BigInteger(), nullable=False),
        sa.Column("estimated_nano", sa.BigInteger(), nullable=False),
        sa.Column("estimated_count", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_count", sa.BigInteger(), nullable=False),
        sa.Column("own_priced_count", sa.BigInteger(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("latency_ms", sa.BigInteger(), nullable=False),
        sa.Column("timed_count", sa.BigInteger(), nullable=False),
        sa.Column("runs", sa.BigInteger(), nullable=False),
        sa.Column("measured_runs", sa.BigInteger(), nullable=False),
        sa.Column("resolved_runs", sa.BigInteger(), nullable=False),
        sa.Column("resolve_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "hour", "status", "verdict", "deterministic_only"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "keys",
        sa.Column("id", NAME, autoincrement=False, nullable=False),
        sa.Column("digest", NAME, nullable=False),
        sa.Column("tenant_id", sa.Integer(), nullable=False),
        sa.Column("scopes", NAME, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("revoked_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
    )
    op.create_table(
        "open_calls",
        sa.Column("call_id", NAME, autoincrement=False, nullable=False),
        sa.Column("tenant_id", sa.Integer(), nullable=False),
        sa.Column("run_id", NAME),
        sa.Column("hold_nano", sa.BigInteger(), nullable=False),
        sa.Column("hold_tokens", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.Column("evidence", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("call_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "own_prices",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("model", NAME, autoincrement=False, nullable=False),
        sa.Column("service_tier", NAME, autoincrement=False, nullable=False),
        sa.Column("since_day", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("rates", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "model", "service_tier", "since_day"),
    )
    op.create_table(
        "price_lists",
        sa.Column("fetched_at", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("library", NAME, nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("fetched_at"),
    )
    op.create_table(
        "prices_used",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("price", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "refusals",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("minute", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("cause", NAME, autoincrement=False, nullable=False),
        sa.Column("call_count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "minute", "cause"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "run_counts",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("scope", NAME, autoincrement=False, nullable=False),
        sa.Column("name", NAME, autoincrement=False, nullable=False),
        sa.Column("last_day", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("last_measured_day", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("runs", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "scope", "name", "last_day", "last_measured_day"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "run_events",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("run_id", NAME, autoincrement=False, nullable=False),
        sa.Column("seq", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("kind", NAME, nullable=False),
        sa.Column("agent", NAME, nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("payload", sa.Text()),
        sa.Column("input_hash", NAME),
        sa.Column("output_hash", NAME),
        sa.Column("duration_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "run_id", "seq"),
    )
    op.create_index("run_events_by_time", "run_events", ["tenant_id", "run_id", "at", "seq"])
    op.create_table(
        "run_totals",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("run_id", NAME, autoincrement=False, nullable=False),
        sa.Column("model", NAME, autoincrement=False, nullable=False),
        sa.Column("resolved_model", NAME, autoincrement=False, nullable=False),
        sa.Column("case_id", NAME, autoincrement=False, nullable=False),
        sa.Column("day", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("measured_nano", sa.BigInteger(), nullable=False),
        sa.Column("measured_count", sa.BigInteger(), nullable=False),
        sa.Column("estimated_nano", sa.BigInteger(), nullable=False),
        sa.Column("estimated_count", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_count", sa.BigInteger(), nullable=False),
        sa.Column("own_priced_count", sa.BigInteger(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("latency_ms", sa.BigInteger(), nullable=False),
        sa.Column("timed_count", sa.BigInteger(), nullable=False),
        sa.Column("spent_nano", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "run_id", "model", "resolved_model", "case_id", "day"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "runs",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("run_id", NAME, autoincrement=False, nullable=False),
        sa.Column("case_id", NAME),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("status", NAME, server_default=sa.text("'running'"), nullable=False),
        sa.Column("completed_at", sa.BigInteger()),
        sa.Column("verdict", NAME),
        sa.Column("note", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.Column("alert_summary", sa.Text()),
        sa.Column("iterations", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("event_count", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("deterministic_only", sa.Boolean(), server_default=sa.text("(false)"), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "run_id"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "runs_by_case",
        "runs",
        ["tenant_id", "case_id", "started_at", "run_id"],
        sqlite_where=sa.text("case_id IS NOT NULL"),
        postgresql_where=sa.text("case_id IS NOT NULL"),
    )
    op.create_index("runs_by_status", "runs", ["tenant_id", "status", "started_at", "run_id"])
    op.create_index("runs_by_time", "runs", ["tenant_id", "started_at", "run_id"])
    op.create_index(
        "runs_by_verdict",
        "runs",
        ["tenant_id", "verdict", "started_at", "run_id"],
        sqlite_where=sa.text("verdict IS NOT NULL"),
        postgresql_where=sa.text("verdict IS NOT NULL"),
    )
    op.create_table(
        "sessions",
        sa.Column("digest", NAME, autoincrement=False, nullable=False),
        sa.Column("key_id", NAME, nullable=False),
        sa.Column("is_link", sa.Boolean(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "spend",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("width", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("measured_nano", sa.BigInteger(), nullable=False),
        sa.Column("measured_count", sa.BigInteger(), nullable=False),
        sa.Column("estimated_nano", sa.BigInteger(), nullable=False),
        sa.Column("estimated_count", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_count", sa.BigInteger(), nullable=False),
        sa.Column("own_priced_count", sa.BigInteger(), nullable=False),
        sa.Column("hosted_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cut_off_nano", sa.BigInteger(), nullable=False),
        sa.Column("cut_off_count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "width", "start"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "step_totals",
        sa.Column("tenant_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("day", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("step", NAME, autoincrement=False, nullable=False),
        sa.Column("call_count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "day", "step"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tenants",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("uuid", NAME, nullable=False),
        sa.Column("price_revision", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("frozen_before", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("budget", sa.Text()),
        sa.Column("budget_state", NAME, server_default=sa.text("'ok'"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
    )
