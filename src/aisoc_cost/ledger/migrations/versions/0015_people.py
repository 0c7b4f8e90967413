"""People, grants, the keys that people make themselves, and those for subscriptions."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for name in ("is_personal", "subscription"):
        op.add_column("keys", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.text("false")))
    op.create_table(
        "people",
        sa.Column("name", NAME, primary_key=True),
        sa.Column("issuer", NAME, nullable=False),
        sa.Column("subject", NAME, nullable=False),
        sa.Column("full_name", sa.Text()),
        sa.Column("email", NAME),
        sa.Column("domain", NAME),
        sa.Column("groups", sa.Text(), nullable=False),
        sa.Column("signed_in_at", sa.BigInteger(), nullable=False),
    )
    op.create_index("people_by_identity", "people", ["subject", "issuer"], unique=True)
    op.create_table(
        "grants",
        sa.Column("tenant_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("kind", NAME, primary_key=True),
        sa.Column("value", NAME, primary_key=True),
        sa.Column("role", NAME, nullable=False),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("models", sa.Text(), nullable=False),
        sa.Column("may_ingest", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "memberships",
        sa.Column("person", NAME, primary_key=True),
        sa.Column("tenant_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("entered_at", sa.BigInteger(), nullable=False),
        sa.Column("disabled_at", sa.BigInteger()),
    )
    op.create_table(
        "person_sessions",
        sa.Column("digest", NAME, primary_key=True),
        sa.Column("nonce", NAME, nullable=False, unique=True),
        sa.Column("person", NAME, nullable=False),
        sa.Column("tenant_id", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.Column("has_ended", sa.Boolean(), nullable=False),
    )
