"""What the fork server in `forks.py` loads once, so that no command has to."""

import gc
from importlib import import_module

from aisoc_cost import cli
from aisoc_cost.prices import published

cli.application(cli.COMMANDS)
for name in ("aisoc_cost.server.run", "alembic.command", "duckdb", "psycopg", "sqlalchemy.dialects.sqlite", "forks"):
    import_module(name)
published.bundled()
gc.freeze()
