"""Bringing a ledger up to this program's schema. Revisions are numbered files in `versions/`."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

from sqlalchemy import Connection, exc, func, inspect, select, text

from aisoc_cost.errors import Conflict, UserError, first_line
from aisoc_cost.folders import try_lock
from aisoc_cost.ledger.upkeep import definitions

Transaction = Callable[[], AbstractContextManager[Connection]]

_HERE = Path(__file__).parent
_MIGRATION_LOCK = 0x_A150C_C057
# Not Alembic's usual name, so that a database which another application migrates can hold the ledger too.
VERSION_TABLE = "aisoc_cost_version"
REVISIONS = sorted(path.name[:4] for path in _HERE.glob("versions/[0-9]*.py"))
# A ledger from before this revision gets its totals summed anew. That is done last, by the current code.
_TOTALS_SINCE = "0006"
# Every version's server reads `open_calls` every two seconds, even when it is idle.
_LISTEN_SECONDS = 3
_ANYONE_WAITING = text(
    "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'open_calls'::regclass"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)

log = logging.getLogger(__name__)


def migrate(read: Transaction, write: Transaction, server_lock: Path | None = None) -> None:
    """`server_lock` is the file that a server on SQLite holds, unless this process is that server."""
    with read() as db:
        if revision(db) == REVISIONS[-1]:
            return
    from alembic import command, config  # Slow to import, and seldom needed.

    with write() as db, ExitStack() as stack:
        if db.dialect.name == "postgresql":
            db.execute(text("SET LOCAL lock_timeout = 0; SET LOCAL work_mem = '64MB'"))
            db.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        # Another replica, perhaps a newer one, may have had the lock first.
        if (found := revision(db)) == REVISIONS[-1]:
            return
        if found and not stack.enter_context(_without_servers(db, server_lock)):
            raise Conflict(
                f"An older server is using this ledger, which has schema {found}. This version needs {REVISIONS[-1]},"
                " and an upgrade now would lose that server's calls. Stop every server first."
            )
        alembic = config.Config(attributes={"connection": db})
        alembic.set_main_option("script_location", str(_HERE).replace("%", "%%"))
        try:
            for later in REVISIONS[REVISIONS.index(found) + 1 :] if found else ["head"]:
                if found:
                    log.warning("Upgrading the ledger to schema %s of %s.", later, REVISIONS[-1])
                command.upgrade(alembic, later)
            if found and found < _TOTALS_SINCE:
                definitions.fill(db)
        except exc.ProgrammingError as error:
            cause = first_line(error.orig)
            raise UserError(
                f"The ledger's tables cannot be made: {cause}. Give it a database of its own, which its user owns."
            ) from None


def _without_servers(db: Connection, server_lock: Path | None) -> AbstractContextManager[object]:
    """Gives something false if a server is at work. Otherwise none can get to work until the migration ends."""
    if db.dialect.name == "sqlite":
        return nullcontext(True) if server_lock is None else try_lock(server_lock) or nullcontext()
    # Released servers leave no sign of themselves, and a pooler hides their connections. But they queue for this lock.
    db.execute(text("LOCK TABLE open_calls IN ACCESS EXCLUSIVE MODE"))
    deadline = time.monotonic() + _LISTEN_SECONDS
    while not (waiting := db.scalar(_ANYONE_WAITING)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return nullcontext(not waiting)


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
