"""A table of who owns what a provider stores. Such rows were spans, with a date that would never be pruned."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

_IS_OWNERSHIP = f"started_at = {2**62}"


def upgrade() -> None:
    op.create_table(
        "owners",
        sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("tenant_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("user", sa.Text().with_variant(sa.Text(collation="C"), "postgresql")),
        sqlite_with_rowid=False,
    )
    op.execute(f"INSERT INTO owners (digest, tenant_id) SELECT span, tenant_id FROM spans WHERE {_IS_OWNERSHIP}")
    op.execute(f"DELETE FROM spans WHERE {_IS_OWNERSHIP}")
