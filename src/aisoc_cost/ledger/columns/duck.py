"""Starting DuckDB, and writing values in its SQL."""

import glob
import secrets
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# For all of one process's questions together. What does not fit in this memory is put on disk for the while.
THREADS, MEMORY_MIB, SPILL_GIB = 2, 512, 8


def start(folder: Path) -> "DuckDBPyConnection":
    """A database in memory that downloads nothing, and can open no file outside the folder."""
    import duckdb  # Slow to import, and the totals answer most questions.

    duck = duckdb.connect(
        config={
            "threads": THREADS,
            "memory_limit": f"{MEMORY_MIB}MiB",
            "temp_directory": str(folder / f"spill-{secrets.token_hex(8)}"),
            "max_temp_directory_size": f"{SPILL_GIB}GiB",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "preserve_insertion_order": False,
        }
    )
    duck.execute(
        f"SET allowed_directories = [{literal(f'{folder}/')}, {file(f'{folder}/')}];"
        "SET enable_external_access = false;"
        # The system caches the files already.
        "SET enable_external_file_cache = false;"
        "SET GLOBAL parquet_metadata_cache = true;"
        "SET lock_configuration = true"
    )
    return duck


def file(path: Path | str) -> str:
    """A path to read. DuckDB would take a `*` or a `[` in it for a pattern."""
    return literal(glob.escape(str(path)))


def literal(value: object) -> str:
    """Text, a whole number, None, or a list of them. A view can have no parameters, so values are written out."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else f"{value:d}"
