"""Opening the ledger, and its two kinds of transaction."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from sqlalchemy import Connection, Engine, exc, func, select

from aisoc_cost.errors import Conflict, NotFound, Unavailable, UserError, first_line
from aisoc_cost.folders import private_folder, try_lock, unwritable
from aisoc_cost.ledger import engines
from aisoc_cost.ledger.columns.files import FOLDER_NAME, Files
from aisoc_cost.ledger.migrations import migrate, revision
from aisoc_cost.ledger.sqlite_file import SqliteFile
from aisoc_cost.settings import Settings

FILE_NAME, SERVER_LOCK = "ledger.db", "server.lock"
# How long a call waits for a ledger that neither answers nor fails: frozen, locked, or without its synchronous standby.
PATIENCE_SECONDS = 5
SILENT = f"The ledger has not answered for {PATIENCE_SECONDS} seconds."
# The longest that a question which no totals can answer may read calls for.
SCAN_SECONDS = 60

# A replica that freezes inside a transaction must not keep a tenant locked.
_POSTGRES_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '30s';"
    " SET LOCAL idle_in_transaction_session_timeout = '20s'; SET LOCAL jit = off"
)
_POSTGRES_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off"
_POSTGRES_IDLE = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0"
_PAUSE_SECONDS = 0.002
_UPKEEP_LOCK = 0x_A150C_C058
_PROGRAM_LIMIT_EXCEEDED, _QUERY_CANCELED = "54000", "57014"

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class Database:
    def __init__(self, location: Path | str, data_dir: Path = Path()) -> None:
        """`location` is a SQLite file or a PostgreSQL URL. Nothing is read or migrated yet."""
        self.path = location if isinstance(location, Path) else None
        self.column_files = Files((self.path.parent if self.path else data_dir) / FOLDER_NAME)
        if isinstance(location, Path):
            # A read may sort more than fits in memory. A write's temporary data is small, and in a file would slow it.
            self.engine = engines.sqlite(location, "temp_store=FILE")
            self._writing = engines.sqlite(location, "temp_store=MEMORY")
        else:
            self.engine = self._writing = engines.postgres(location)
        self._sqlite = self.path and SqliteFile(self.path, self.engine)
        for engine in (self.engine, self._writing):
            engine.update_execution_options(column_files=self.column_files)

    @classmethod
    def open(cls, settings: Settings, *, has_server_lock: bool = False) -> "Database":
        database = cls(settings.database_url or _file(settings.data_dir), settings.data_dir)
        database.migrate(has_server_lock=has_server_lock)
        return database

    @classmethod
    def existing(cls, settings: Settings) -> "Database":
        """The ledger as it is, not migrated. A mistyped place must not pass for an empty ledger."""
        url, path = settings.database_url, settings.data_dir / FILE_NAME
        if url or os.access(path, os.F_OK):
            database = cls(url or path, settings.data_dir)
            with database.read() as db:
                if revision(db):
                    return database
        place = "that database. Check AISOC_DATABASE_URL" if url else f"{settings.data_dir}. Check --data-dir"
        raise NotFound(f"There is no ledger in {place}.")

    def migrate(self, *, has_server_lock: bool = False) -> None:
        server_lock = self.path.with_name(SERVER_LOCK) if self.path and not has_server_lock else None
        # A migration sorts every call, as a read may.
        migrate(self.read, partial(self._write, self.engine), server_lock)

    def read(self) -> AbstractContextManager[Connection]:
        """One consistent view of the ledger."""
        return self._transaction(self.engine, "BEGIN" if self.path else _POSTGRES_READ, "read")

    def write(self) -> AbstractContextManager[Connection]:
        """On leaving the block, the changes are on disk."""
        return self._write(self._writing)

    async def reading(self, query: Callable[[Connection, *Ts], T], *arguments: *Ts) -> T:
        """Run a query in a thread, in a transaction of its own."""
        return await asyncio.to_thread(_within, self.read, lambda db: query(db, *arguments))

    async def writing(self, change: Callable[[Connection, *Ts], T], *arguments: *Ts) -> T:
        return await asyncio.to_thread(_within, self.write, lambda db: change(db, *arguments))

    @contextmanager
    def upkeep(self) -> Iterator[None]:
        """Keep out any other rebuild or prune. Servers are not held up."""
        with ExitStack() as stack:
            if self.path:
                lock = try_lock(self.path.with_name("upkeep.lock"))
                taken = lock and stack.enter_context(lock)
            else:
                db = stack.enter_context(self._transaction(self.engine, _POSTGRES_IDLE, "read"))
                taken = db.scalar(select(func.pg_try_advisory_xact_lock(_UPKEEP_LOCK)))
            if not taken:
                raise Conflict("Another `db rebuild` or `db prune` is at work on this ledger. Wait for it to end.")
            yield

    def give_way(self) -> None:
        """For a long job to call between its writes, so that no call waits behind two of them, or for their log."""
        if self._sqlite:
            self._sqlite.wait_if_behind()
        time.sleep(_PAUSE_SECONDS)

    def ping(self) -> None:
        with self.read() as db:
            db.exec_driver_sql("SELECT 1 FROM tenants LIMIT 1").all()

    def close(self) -> None:
        if self._sqlite:
            self._sqlite.wait_for_checkpoint()
        self.engine.dispose()
        self._writing.dispose()
        self.column_files.close()

    @contextmanager
    def _write(self, engine: Engine) -> Iterator[Connection]:
        if self._sqlite:
            with self._sqlite.turn(), self._transaction(engine, "BEGIN IMMEDIATE", "written") as db:
                yield db
            self._sqlite.checkpoint_if_due()
        else:
            with self._transaction(engine, _POSTGRES_WRITE, "written") as db:
                yield db

    @contextmanager
    def _transaction(self, engine: Engine, begin: str, verb: str) -> Iterator[Connection]:
        try:
            with engine.connect() as db:
                db.exec_driver_sql(begin)
                try:
                    yield db
                    db.exec_driver_sql("COMMIT")
                except BaseException:
                    with suppress(exc.SQLAlchemyError):
                        db.exec_driver_sql("ROLLBACK")
                    raise
        except (exc.IntegrityError, exc.ProgrammingError, exc.DataError):
            raise
        except (exc.DBAPIError, exc.TimeoutError) as error:
            original = getattr(error, "orig", error)
            cause = first_line(original)
            # This is about one row. Taken for an outage, it would be tried for ever, and hold up all behind it.
            if getattr(original, "sqlstate", None) == _PROGRAM_LIMIT_EXCEEDED:
                raise UserError(f"PostgreSQL cannot store this ({cause}). Use shorter ids and names.") from error
            raise Unavailable(f"The ledger cannot be {verb}: {cause}") from error


@contextmanager
def time_limit(db: Connection) -> Iterator[None]:
    """Stop the block's statement after SCAN_SECONDS."""
    driver: Any = db.connection.driver_connection
    timer = threading.Timer(SCAN_SECONDS, driver.interrupt if db.dialect.name == "sqlite" else driver.cancel_safe)
    timer.daemon = True
    timer.start()
    try:
        yield
    except exc.OperationalError as error:
        if "interrupted" not in str(error.orig) and getattr(error.orig, "sqlstate", None) != _QUERY_CANCELED:
            raise
        raise too_slow() from None
    finally:
        timer.cancel()


def too_slow() -> UserError:
    return UserError(
        f"Reading these calls takes over {SCAN_SECONDS} seconds. Choose a shorter period, or fewer dimensions."
    )


def _file(folder: Path) -> Path:
    path = private_folder(folder) / FILE_NAME
    try:
        # Closing any handle on the file would drop the locks that SQLite holds on it, so it is opened only if new.
        if not path.exists():
            path.touch(0o600)
        if not os.access(path, os.W_OK) or not os.access(folder, os.W_OK):
            raise PermissionError(0, "Permission denied")
    except OSError as error:
        raise unwritable(folder, error) from None
    return path


def _within(transaction: Callable[[], AbstractContextManager[Connection]], work: Callable[[Connection], T]) -> T:
    with transaction() as db:
        return work(db)
