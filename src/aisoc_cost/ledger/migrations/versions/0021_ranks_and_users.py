"""Runs get their ranks. Users have totals by minute, hour and day alone, and their minutes are kept for longer."""

from importlib import import_module

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"

SUMS = import_module("aisoc_cost.ledger.migrations.versions.0013_columns").SUMS
MINUTE, DAY = 60_000_000, 86_400_000_000


def upgrade() -> None:
    _rank_runs()
    _sum_users()


def _rank_runs() -> None:
    op.create_table(
        "run_ranks",
        sa.Column("tenant_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("started_at", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("run_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), primary_key=True),
        sa.Column("runs", sa.BigInteger(), nullable=False),
        sa.Column("rank", sa.BigInteger(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.execute(
        """INSERT INTO run_ranks
        SELECT r.tenant_id, started_at, r.run_id, 1,
            coalesce(2 * (measured_nano + estimated_nano), 0) + CASE WHEN unpriced_count > 0 THEN 1 ELSE 0 END
        FROM runs AS r LEFT JOIN run_totals AS t
            ON t.tenant_id = r.tenant_id AND budgeted_only = 0 AND t.run_id = r.run_id
        ORDER BY 1, 2"""
    )


def _sum_users() -> None:
    op.execute(
        f"""DELETE FROM label_totals WHERE dimension IN ('user', 'no_user')
        AND width IN ({MINUTE}, {15 * MINUTE}, {10 * DAY})"""
    )
    oldest = f"swept_at - {33 * DAY}"
    op.execute(
        f"""INSERT INTO label_totals
        SELECT tenant_id, {MINUTE}, started_at - started_at % {MINUTE},
            CASE WHEN "user" IS NULL THEN 'no_user' ELSE 'user' END, coalesce("user", key_id, ''), origin,
            CASE WHEN hosted AND origin > 1 THEN 1 ELSE 0 END,
            {", ".join(f"coalesce(sum({value}), 0)" for value in SUMS.values())}
        FROM tenants JOIN calls ON tenant_id = tenants.id
        WHERE ("user" IS NOT NULL OR hosted AND origin > 1)
            AND started_at >= {oldest} - ({oldest}) % {MINUTE}
            AND started_at >= CAST(frozen_before AS bigint) * {DAY}
        GROUP BY 1, 3, 4, 5, 6, 7"""
    )
