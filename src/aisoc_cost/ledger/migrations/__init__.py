"""Bringing a ledger up to this program's schema. Revisions are numbered files in `versions/`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from sqlalchemy import Connection, func, inspect, select, text

from aisoc_cost.errors import UserError

Transaction = Callable[[], AbstractContextManager[Connection]]

_HERE = Path(__file__).parent
_MIGRATION_LOCK = 0x_A150C_C057
# Not Alembic's usual name, so that a database which another application migrates can hold the ledger too.
VERSION_TABLE = "aisoc_cost_version"
REVISIONS = sorted(path.name[:4] for path in _HERE.glob("versions/[0-9]*.py"))


def migrate(read: Transaction, write: Transaction) -> None:
    with read() as db:
        if _revision(db) == REVISIONS[-1]:
            return
    from alembic import command, config  # Slow to import, and seldom needed.

    with write() as db:
        if db.dialect.name == "postgresql":
            db.execute(text("SET LOCAL lock_timeout = 0"))
            db.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        alembic = config.Config(attributes={"connection": db})
        alembic.set_main_option("script_location", str(_HERE).replace("%", "%%"))
        command.upgrade(alembic, "head")


def _revision(db: Connection) -> str | None:
    if not inspect(db).has_table(VERSION_TABLE):
        return None
    revision: str | None = db.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if revision is not None and revision not in REVISIONS:
        raise UserError(
            f"The ledger has schema {revision}, which is newer than this program's {REVISIONS[-1]}. Upgrade aisoc-cost."
        )
    return revision
