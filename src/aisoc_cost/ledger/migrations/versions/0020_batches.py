"""Providers' batches and their files."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"

_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "batch_objects",
        sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("tenant_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("own_id", _NAME, nullable=False),
        sa.Column("path", _NAME, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("call_id", _NAME),
        sa.Column("contents", sa.Text),
    )
    op.create_index("batch_objects_by_time", "batch_objects", ["tenant_id", "path", "created_at", "own_id"])
    op.create_table(
        "open_batches",
        sa.Column("call_id", _NAME, primary_key=True),
        sa.Column("tenant_id", sa.Integer, nullable=False),
        sa.Column("user", _NAME),
        sa.Column("path", _NAME, nullable=False),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("file_id", _NAME),
        sa.Column("batch_id", _NAME, unique=True),
        sa.Column("due_at", sa.BigInteger, nullable=False),
        sa.Column("contents", sa.Text, nullable=False),
    )
