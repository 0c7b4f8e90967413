"""A tenant's gross change is stored under that name."""

from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    for unit in ("nano", "tokens"):
        op.execute(f"ALTER TABLE tenants RENAME COLUMN turnover_{unit} TO gross_change_{unit}")
