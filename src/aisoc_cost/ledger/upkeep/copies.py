"""Copies of a SQLite ledger as it was at one instant: in a file, or in PostgreSQL. A server may be using it."""

import os
import tempfile
from pathlib import Path

from sqlalchemy import Connection, Table, exc, func, select

from aisoc_cost.errors import Conflict, UserError, first_line
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.schema import metadata
from aisoc_cost.ledger.sql import BulkInsert

ROWS_PER_STATEMENT = 2_000


def to_file(database: Database, target: Path) -> None:
    """The file gets its name only when it is whole and on disk."""
    if os.path.lexists(target):
        raise Conflict(f"{target} exists already. Name a new file.")
    try:
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=target.parent) as folder:
            partial = Path(folder, "partial").absolute()
            with database.engine.connect() as db:
                db.exec_driver_sql("VACUUM INTO ?", (str(partial),))
            _sync(partial)
            partial.rename(target)
        _sync(target.parent)
    except (OSError, exc.DBAPIError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.orig
        raise UserError(
            f"Cannot back up to {target}: {cause}. Choose a folder that is writable and has room."
        ) from None


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def to_postgres(source: Database, target: Database) -> dict[str, int]:
    """The rows copied, by table. It is one transaction, so the target gets all of them or none."""
    target.migrate()
    tables = metadata.sorted_tables
    with target.write() as db, source.read() as snapshot:
        # A server that starts on the target meanwhile must wait, or it would make a tenant with one of our ids.
        db.exec_driver_sql(f"LOCK TABLE {', '.join(table.name for table in tables)} IN EXCLUSIVE MODE")
        for table in tables:
            if db.execute(select(table).limit(1)).first():
                raise Conflict(
                    f"The target is not empty: it has {table.name}. Copy to a new database, before a server uses it."
                )
        return {table.name: _copy(table, snapshot, db) for table in tables}


def _copy(table: Table, snapshot: Connection, db: Connection) -> int:
    write, copied = BulkInsert(table), 0
    for rows in snapshot.execute(select(table)).partitions(ROWS_PER_STATEMENT):
        try:
            write(db, [tuple(row) for row in rows])
        except exc.DataError as error:
            cause = first_line(error.orig)
            raise UserError(f"PostgreSQL cannot hold a row of {table.name}: {cause}. Nothing was copied.") from None
        copied += len(rows)
    if copied:
        if (serial := table.autoincrement_column) is not None:
            db.execute(select(func.setval(func.pg_get_serial_sequence(table.name, serial.name), func.max(serial))))
        db.exec_driver_sql(f"ANALYZE {table.name}")
    return copied
