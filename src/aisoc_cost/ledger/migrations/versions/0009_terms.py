"""A tenant can have terms, and a closed month keeps them, with the names on its statement."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "tenant_terms",
        sa.Column("tenant_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("terms", sa.Text(), nullable=False),
    )
    for name in ("terms", "tenant_name", "operator_name", "key_names"):
        op.add_column("closed_months", sa.Column(name, sa.Text()))
    db = op.get_bind()
    named_keys = sa.text("SELECT id, name FROM keys WHERE tenant_id = :id AND name IS NOT NULL")
    keep_names = sa.text("UPDATE closed_months SET tenant_name = :name, key_names = :keys WHERE tenant_id = :id")
    for tenant_id, name in db.execute(sa.text("SELECT id, name FROM tenants")).all():
        keys = {key.id: key.name for key in db.execute(named_keys, {"id": tenant_id})}
        db.execute(keep_names, {"id": tenant_id, "name": name, "keys": json.dumps(keys)})
