"""An own price can be a percentage off a provider's list, and a tenant can be removed."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("own_prices", sa.Column("percent_off", sa.Text()))
    op.add_column("tenants", sa.Column("removed_at", sa.BigInteger()))
