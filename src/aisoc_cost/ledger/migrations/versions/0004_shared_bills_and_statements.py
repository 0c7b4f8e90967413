"""Provider accounts that tenants share, and closed statements."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "shared_accounts",
        sa.Column("name", NAME, primary_key=True),
        sa.Column("tenants", sa.Text(), nullable=False),
    )
    op.create_table(
        "shared_bill_lines",
        sa.Column("account", NAME, primary_key=True),
        sa.Column("day", sa.Integer(), primary_key=True),
        sa.Column("provider", NAME, primary_key=True),
        sa.Column("line", sa.Integer(), primary_key=True),
        sa.Column("model", NAME),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("billed_nano", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "closed_months",
        sa.Column("tenant_id", sa.Integer(), primary_key=True),
        sa.Column("month", NAME, primary_key=True),
        sa.Column("time_zone", NAME, nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=False),
        sa.Column("closed_at", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "statement_lines",
        sa.Column("tenant_id", sa.Integer(), primary_key=True),
        sa.Column("dimension", NAME, primary_key=True),
        sa.Column("of_month", NAME, primary_key=True),
        sa.Column("month", NAME, primary_key=True),
        sa.Column("lines", sa.Text(), nullable=False),
    )
