"""Calls get columns for their API, their tier, why they failed, and whether their reply was cut off."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for name in ("api", "service_tier", "error"):
        op.add_column("calls", sa.Column(name, NAME))
    op.add_column("calls", sa.Column("truncated", sa.Boolean(), nullable=False, server_default=sa.text("false")))
    op.add_column("open_calls", sa.Column("api", NAME))
    if op.get_bind().dialect.name == "sqlite":
        tier, rest = "json_extract(detail, '$.service_tier')", "json_remove(detail, '$.service_tier')"
    else:
        tier, rest = "detail::jsonb ->> 'service_tier'", "(detail::jsonb - 'service_tier')::text"
    op.execute(
        f"UPDATE calls SET service_tier = {tier}, detail = nullif({rest}, '{{}}') WHERE detail LIKE '%service_tier%'"
    )
