"""Users have totals by minute, hour and day alone, and their minutes are kept for longer."""

from importlib import import_module

from alembic import op

revision = "0021"
down_revision = "0020"

SUMS = import_module("aisoc_cost.ledger.migrations.versions.0013_columns").SUMS
MINUTE, DAY = 60_000_000, 86_400_000_000


def upgrade() -> None:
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
