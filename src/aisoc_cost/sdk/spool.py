"""Calls that wait on disk for their server, one to a line.

Processes share it without locks: a file appears whole and never changes, and a call sent twice is stored once.
"""

import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from aisoc_cost.sdk.remote import Remote

MAX_BYTES = 64 * 1024 * 1024
FILE_BYTES = 256 * 1024
# What the smallest file takes up on a disk.
BLOCK_BYTES = 4096

log = logging.getLogger("aisoc_cost")


class Spool:
    def __init__(self, root: Path, remote: Remote) -> None:
        # The key decides the tenant, so a call must only ever be sent with the key that it was made under.
        self.folder = root / sha256(f"{remote.url} {remote.key}".encode()).hexdigest()[:32]
        self._newest: Path | None = None

    def write(self, calls: list[bytes]) -> None:
        """Raises OSError if they could not be kept."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A trickle through a long outage grows one file, instead of leaving thousands.
        earlier = self._newest
        content = b"\n".join([*(_read(earlier) if earlier else ()), *calls])
        descriptor, draft = tempfile.mkstemp(".draft", f"{time.time_ns():020}-", self.folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
            written = Path(draft).replace(Path(draft).with_suffix(".jsonl"))
        finally:
            remove(Path(draft))
        self._newest = written if len(content) < FILE_BYTES else None
        if earlier:
            remove(earlier)
        self._trim()

    def oldest_first(self) -> Iterator[tuple[Path, list[bytes]]]:
        for path in self._files("*.jsonl"):
            if calls := _read(path):
                yield path, calls

    def _files(self, pattern: str) -> list[Path]:
        try:
            return sorted(self.folder.glob(pattern))
        except OSError:
            return []

    def _trim(self) -> None:
        room = MAX_BYTES
        for path in reversed(self._files("*")):
            with suppress(OSError):
                room -= max(path.stat().st_size, BLOCK_BYTES)
                if room < 0:
                    lost = len(_read(path))
                    path.unlink()
                    log.warning("The spool in %s is full, so its oldest %d calls were dropped.", self.folder, lost)


def remove(path: Path) -> None:
    """Another process may have removed it first, or on Windows may have it open."""
    with suppress(OSError):
        path.unlink()


def _read(path: Path) -> list[bytes]:
    try:
        return list(filter(bytes.strip, path.read_bytes().splitlines()))
    except OSError:
        return []
