"""Bringing a ledger up to this program's schema. Revisions are numbered files in `versions/`."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from sqlalchemy import Connection, exc, func, inspect, select, text

from aisoc_cost.errors import UserError, first_line

Transaction = Callable[[], AbstractContextManager[Connection]]

_HERE = Path(__file__).parent
_MIGRATION_LOCK = 0x_A150C_C057
# Not Alembic's usual name, so that a database which another application migrates can hold the ledger too.
VERSION_TABLE = "aisoc_cost_version"
REVISIONS = sorted(path.name[:4] for path in _HERE.glob("versions/[0-9]*.py"))
# A ledger from before this revision gets its totals summed anew. That is done last, by the current code.
_TOTALS_SINCE = "0006"

log = logging.getLogger(__name__)


def migrate(read: Transaction, write: Transaction) -> None:
    with read() as db:
        if revision(db) == REVISIONS[-1]:
            return
    from alembic import command, config  # Slow to import, and seldom needed.

    from aisoc_cost.ledger.upkeep import drift  # It imports this module.

    with write() as db:
        if db.dialect.name == "postgresql":
            db.execute(text("SET LOCAL lock_timeout = 0; SET LOCAL work_mem = '64MB'"))
            db.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        # Another replica, perhaps a newer one, may have had the lock first.
        if (found := revision(db)) == REVISIONS[-1]:
            return
        alembic = config.Config(attributes={"connection": db})
        alembic.set_main_option("script_location", str(_HERE).replace("%", "%%"))
        try:
            for later in REVISIONS[REVISIONS.index(found) + 1 :] if found else ["head"]:
                if found:
                    log.warning("Upgrading the ledger to schema %s of %s.", later, REVISIONS[-1])
                command.upgrade(alembic, later)
            if found and found < _TOTALS_SINCE:
                drift.fill(db)
        except exc.ProgrammingError as error:
            cause = first_line(error.orig)
            raise UserError(
                f"The ledger's tables cannot be made: {cause}. Give it a database of its own, which its user owns."
            ) from None


def revision(db: Connection) -> str | None:
    """None if there is no ledger yet. Raises UserError for one that a newer program has migrated."""
    if not inspect(db).has_table(VERSION_TABLE):
        return None
    found: str | None = db.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if found is not None and found not in REVISIONS:
        raise UserError(
            f"The ledger has schema {found}, which is newer than this program's {REVISIONS[-1]}. Upgrade aisoc-cost."
        )
    return found
