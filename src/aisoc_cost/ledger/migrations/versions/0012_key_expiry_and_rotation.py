"""A key can expire, and after a rotation its old secret can last a while."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("keys", sa.Column("expires_at", sa.BigInteger()))
    op.add_column("keys", sa.Column("old_digest", sa.Text().with_variant(sa.Text(collation="C"), "postgresql")))
    op.add_column("keys", sa.Column("old_until", sa.BigInteger()))
    op.create_index("keys_by_old_digest", "keys", ["old_digest"])
