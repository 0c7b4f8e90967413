"""Who wrote a run's notes and events, and the scope `own` for the keys that it is now the default of."""

import sqlalchemy as sa
from alembic import op

from aisoc_cost.cost import clock

revision = "0011"
down_revision = "0010"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
HAS_OLD_DEFAULT = """scopes = 'call ingest read' AND "user" IS NOT NULL"""


def upgrade() -> None:
    op.add_column("runs", sa.Column("author", NAME))
    op.add_column("run_events", sa.Column("author", NAME))
    op.execute("UPDATE runs SET author = '' WHERE coalesce(verdict, note, error, alert_summary) IS NOT NULL")
    op.execute(
        f"INSERT INTO audit_log (at, tenant_id, actor, subject, change) SELECT {clock.now()}, tenant_id, 'the server',"
        " 'key', 'The upgrade changed the scope read of key ' || id || ' to own, since the key has a user.'"
        f" FROM keys WHERE {HAS_OLD_DEFAULT} AND revoked_at IS NULL"
    )
    op.execute(f"UPDATE keys SET scopes = 'call ingest own' WHERE {HAS_OLD_DEFAULT}")
