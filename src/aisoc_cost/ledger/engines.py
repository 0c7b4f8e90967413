"""Connecting to SQLite and to PostgreSQL. `database.py` begins and ends each transaction itself."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event

from aisoc_cost.errors import UserError

# Each batch changes much the same thousand pages, which with a short log would be copied out after every one.
LOG_BYTES = 32 * 1024 * 1024
_SQLITE_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    # On macOS a plain fsync leaves the data in the drive's cache.
    "fullfsync=ON",
    "cache_size=-16000",
    # See `sqlite_file.py`. The log's file is cut back to this size when it starts again, so a larger one is due.
    "wal_autocheckpoint=0",
    f"journal_size_limit={LOG_BYTES}",
)
_POSTGRES_DEFAULTS = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "5"}
_ENGINE: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "hide_parameters": True,
    "pool_use_lifo": True,
    "skip_autocommit_rollback": True,
}


def sqlite(path: Path, temp_store: str) -> Engine:
    arguments = {"timeout": 5, "cached_statements": 512}
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args=arguments, max_overflow=40, **_ENGINE)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        for pragma in (*_SQLITE_PRAGMAS, temp_store):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def postgres_options(url: str, name: str) -> dict[str, Any]:
    """A PostgreSQL URL, which may name a driver, as arguments for psycopg. `name` is what an error calls it."""
    from psycopg import ProgrammingError, conninfo

    given = None
    # libpq's own parser, so that whatever psql takes works here. Its message would repeat the password.
    with suppress(ProgrammingError):
        given = conninfo.conninfo_to_dict(re.sub(r"^(\w+)\+\w+://", r"\1://", url))
    # After a bare @ in a password, the rest of it would be taken for the host, and shown in an error.
    if not given or "@" in f"{given.get('host')}{given.get('port')}":
        raise UserError(
            f"{name} is malformed: write it as postgresql://user:password@host:5432/name,"
            " with the password percent-encoded."
        )
    return given


def postgres(location: str) -> Engine:
    given = postgres_options(location, "The database URL")
    primary = {"target_session_attrs": "read-write"} if "," in str(given.get("host")) else {}
    # No prepared statements, since PgBouncer hands each transaction a different connection.
    arguments = {**_POSTGRES_DEFAULTS, **primary, **given, "prepare_threshold": None}
    return create_engine(
        "postgresql+psycopg://", connect_args=arguments, pool_pre_ping=True, max_overflow=40, **_ENGINE
    )
