"""The folder of Parquet files. A file never changes, and its name says what it holds and what its checksum is."""

import os
import secrets
import threading
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import HOUR, SECOND
from aisoc_cost.errors import UserError
from aisoc_cost.folders import private_folder
from aisoc_cost.ledger.columns import duck
from aisoc_cost.ledger.columns.layout import FORMAT
from aisoc_cost.ledger.columns.slices import Slice

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

FOLDER_NAME = "columns"


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._duck: DuckDBPyConnection | None = None
        self._starting = threading.Lock()

    @staticmethod
    def of(db: Connection) -> "Files":
        files: Files = db.get_execution_options()["column_files"]
        return files

    def cursor(self) -> "DuckDBPyConnection":
        """A connection to this process's DuckDB, with temporary tables of its own."""
        with self._starting:
            if not self._duck:
                # A question needs the folder only if it does not fit in memory.
                with suppress(UserError):
                    self._make_folder()
                self._duck = duck.start(self.folder)
            return self._duck.cursor()

    def close(self) -> None:
        if self._duck:
            self._duck.close()
        self._duck = None

    def find(self, slices: Collection[Slice]) -> dict[Slice, str]:
        """The path of each of these slices that has a whole file, in the order given."""
        names = {tenant_id: self._names(tenant_id) for tenant_id in {one.tenant_id for one in slices}}
        named = ((one, names[one.tenant_id].get(_stem(one))) for one in slices)
        return {one: path for one, path in named if path and _is_whole(path)}

    def add(self, one: Slice, write: Callable[[Path], None]) -> None:
        partial = private_folder(self._make_folder() / str(one.tenant_id)) / f"{secrets.token_hex(8)}.partial"
        try:
            write(partial)
            partial.rename(partial.with_name(f"{_stem(one)}.{_checksum(partial)}.parquet"))
        finally:
            partial.unlink(missing_ok=True)

    def keep_only(self, paths: Collection[str]) -> None:
        """Delete every other Parquet file, and the temporary files that a killed process has left."""
        for path in (*self.folder.glob("[0-9]*/*"), *self.folder.glob("spill-*/*")):
            with suppress(FileNotFoundError):
                if path.suffix == ".parquet" and str(path) in paths:
                    continue
                if path.suffix == ".parquet" or path.stat().st_mtime * SECOND < clock.now() - HOUR:
                    path.unlink()

    def _make_folder(self) -> Path:
        private_folder(self.folder.parent)
        return private_folder(self.folder)

    def _names(self, tenant_id: int) -> dict[str, str]:
        try:
            return {file.name.partition(".")[0]: file.path for file in os.scandir(self.folder / str(tenant_id))}
        except OSError:
            return {}


def _stem(one: Slice) -> str:
    return f"{one.start // SECOND}-{one.width // SECOND}-{one.version:x}-{FORMAT}"


def _is_whole(path: str) -> bool:
    """DuckDB would read a damaged number as a number, so each file is checked whenever the system says it changed."""
    try:
        stat = Path(path).stat()
        return path.endswith(f".{_known_checksum(path, stat.st_size, stat.st_ctime_ns)}.parquet")
    except OSError:
        return False


@lru_cache(maxsize=50_000)
def _known_checksum(path: str, size: int, changed_at: int) -> str:
    return _checksum(Path(path))


def _checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            checksum = zlib.crc32(piece, checksum)
    return f"{checksum:08x}"
