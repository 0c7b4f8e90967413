"""Calls get the digests of their tools and system prompt, and each tenant a secret to key them with."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for name in ("tools_digest", "system_digest", "prefix_bytes"):
        op.add_column("calls", sa.Column(name, sa.BigInteger()))
    op.add_column("tenants", sa.Column("digest_key", NAME, nullable=False, server_default=sa.text("''")))
    db = op.get_bind()
    for tenant_id in db.scalars(sa.text("SELECT id FROM tenants")).all():
        keying = sa.text("UPDATE tenants SET digest_key = :key WHERE id = :id")
        db.execute(keying, {"key": secrets.token_hex(32), "id": tenant_id})
