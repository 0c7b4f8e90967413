"""Budgets of every kind get a table, events get a link and a key, and a tenant can have a webhook."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _key(name: str, kind: sa.types.TypeEngine = NAME) -> sa.Column:  # type: ignore[type-arg]
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def upgrade() -> None:
    op.create_table(
        "budgets",
        *(_key("tenant_id", sa.Integer()), _key("covers")),
        sa.Column("caps", sa.Text(), nullable=False),
        sa.Column("locked", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "budget_states",
        *(_key("tenant_id", sa.Integer()), _key("covers"), _key("value")),
        sa.Column("state", NAME, nullable=False),
    )
    op.execute("INSERT INTO budgets SELECT id, 'tenant', budget, false FROM tenants WHERE budget IS NOT NULL")
    op.execute(
        "INSERT INTO budget_states SELECT id, 'tenant', '', budget_state FROM tenants WHERE budget_state != 'ok'"
    )
    for name in ("budget", "budget_state"):
        op.drop_column("tenants", name)
    for name in ("budget_revision", "turnover_nano", "turnover_tokens"):
        op.add_column("tenants", sa.Column(name, sa.BigInteger(), nullable=False, server_default=sa.text("0")))

    op.execute("CREATE TABLE old_refusals AS SELECT * FROM refusals")
    op.drop_table("refusals")
    op.create_table(
        "refusals",
        *(_key("tenant_id", sa.Integer()), _key("minute", sa.BigInteger()), _key("covers"), _key("cause")),
        sa.Column("call_count", sa.BigInteger(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.execute("INSERT INTO refusals SELECT tenant_id, minute, 'tenant', cause, call_count FROM old_refusals")
    op.drop_table("old_refusals")

    op.add_column("budget_events", sa.Column("link", sa.Text()))
    op.add_column("budget_events", sa.Column("key", NAME))
    op.create_index("budget_events_by_key", "budget_events", ["tenant_id", "key"], unique=True)
    op.create_table("webhooks", _key("tenant_id", sa.Integer()), sa.Column("url", sa.Text(), nullable=False))
