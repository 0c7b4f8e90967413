"""A table of how traced calls are related."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "spans",
        sa.Column("span", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("tenant_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("parent", sa.BigInteger),
        sa.Column("started_at", sa.BigInteger, nullable=False),
        sa.Column("call_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql")),
        sqlite_with_rowid=False,
    )
    is_set = sa.text("parent IS NOT NULL")
    op.create_index("spans_by_parent", "spans", ["parent"], sqlite_where=is_set, postgresql_where=is_set)
