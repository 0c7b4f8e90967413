"""What a server could not write to the ledger before it stopped. It waits in the data folder for the next start."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from aisoc_cost.errors import UserError
from aisoc_cost.folders import private_folder, unwritable
from aisoc_cost.ledger.rows import Entry

log = logging.getLogger(__name__)


class Unfiled(msgspec.Struct, frozen=True):
    entries: list[Entry]
    released: list[str]
    """The ids of the open calls that have ended, or were never sent."""
    held: list[str]
    """The ids of its other open calls."""


class UnfiledFolder:
    def __init__(self, data_dir: Path, ledger_id: str) -> None:
        """Replicas may share a data folder, and it may have served another ledger before."""
        self._folder, self._prefix = data_dir, f"unfiled-{ledger_id}"

    def save(self, unfiled: Unfiled) -> Path:
        """The file gets its name only when it is whole and on disk."""
        path = private_folder(self._folder) / f"{self._prefix}-{secrets.token_hex(4)}.json"
        try:
            with (partial := path.with_suffix(".partial")).open("wb") as file:
                file.write(msgspec.json.encode(unfiled))
                file.flush()
                os.fsync(file.fileno())
            return partial.rename(path)
        except OSError as error:
            raise unwritable(self._folder, error) from None

    def left(self) -> Iterator[tuple[Path, Unfiled]]:
        for path in sorted(self._folder.glob("unfiled-*.json")):
            if not path.name.startswith(self._prefix):
                log.warning("%s has calls for another ledger. A server on that ledger will store them.", path)
                continue
            try:
                with suppress(FileNotFoundError):  # Another replica has taken it.
                    yield path, msgspec.json.decode(path.read_bytes(), type=Unfiled)
            except (OSError, msgspec.DecodeError) as error:
                raise UserError(f"{path} has calls to store, and cannot be read: {error}. Fix or move it.") from None
