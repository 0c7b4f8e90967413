"""Alembic's entry point. The caller supplies the connection and owns the transaction."""

from alembic import context

from aisoc_cost.ledger.migrations import VERSION_TABLE
from aisoc_cost.ledger.migrations.statistics import assume_a_large_ledger

db = context.config.attributes["connection"]
context.configure(connection=db, version_table=VERSION_TABLE)
context.run_migrations()
if db.dialect.name == "sqlite":
    assume_a_large_ledger(db)
