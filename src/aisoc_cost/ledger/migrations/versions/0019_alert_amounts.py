"""An alert keeps the amount that its webhook was last told of."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("budget_events", sa.Column("told_nano", sa.BigInteger()))
