"""The audit log, and when each key was last used."""

import sqlalchemy as sa
from alembic import op

from aisoc_cost.cost import clock

revision = "0003"
down_revision = "0002"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("keys", sa.Column("used_at", sa.BigInteger()))
    log = op.create_table(
        "audit_log",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("tenant_id", sa.Integer(), nullable=False),
        sa.Column("key_id", NAME),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("subject", NAME, nullable=False),
        sa.Column("change", sa.Text(), nullable=False),
    )
    op.create_index("audit_log_by_tenant", "audit_log", ["tenant_id", "id"])
    # A ledger that has keys is in use, and its next start must not print another.
    if op.get_bind().scalar(sa.text("SELECT count(*) FROM keys")):
        entry = {"at": clock.now(), "tenant_id": 0, "actor": "the server", "subject": "ledger"}
        op.bulk_insert(log, [entry | {"change": "Upgraded the ledger. Earlier changes were not logged."}])
