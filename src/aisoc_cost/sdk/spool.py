"""Calls that wait on disk for their server, one to a line, from the moment that they are recorded.

Threads and processes share it without locks. A process appends to an `.open` file of its own. Whoever sends a file
first renames it to `.jsonl`, and only then reads it. A writer that finds its file gone after a write cannot tell
whether the sender saw that line, so it writes the line again in a new file. A call sent twice is stored once.
"""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from aisoc_cost.sdk.remote import Remote

# A spool grows past the first size only while its disk has the second to spare.
SMALL_BYTES, SPARE_BYTES = 64 * 1024**2, 1024**3
FILE_BYTES = 256 * 1024
# What the smallest file takes up on a disk.
BLOCK_BYTES = 4096
# Another process gets this long to send its own file, so that busy processes do not all send each other's calls.
GRACE_NANOSECONDS = 5 * 10**9
TRIES = 10

log = logging.getLogger("aisoc_cost")


class _OpenFile:
    """It is closed when the last thread lets go of it, so no thread can write to a descriptor that has been reused."""

    _descriptor = -1

    def __init__(self, path: Path) -> None:
        self.path, self.size = str(path), 0
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)

    def append(self, call: bytes) -> bool:
        """True if whoever sends this file will see the call."""
        # The line break comes first, so that a write that was cut short cannot spoil the next one.
        written = os.write(self._descriptor, b"\n" + call)
        self.size += written
        if written <= len(call):
            raise OSError("the disk is full")
        return os.access(self.path, os.F_OK)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self._descriptor >= 0:
            close(self._descriptor)


class Spool:
    def __init__(self, label: Path) -> None:
        """`label` is an empty file beside the folder, whose name has the server, the key's id and the folder's name."""
        self._server, self.key_id, name = label.name.split(".")
        self._label, self.folder = label, label.with_name(name)
        self._owner = os.urandom(8).hex()
        self._file: _OpenFile | None = None

    @classmethod
    def of(cls, root: Path, remote: Remote) -> "Spool":
        # The key decides the tenant, so each key's calls are kept apart.
        server, name = (sha256(text.encode()).hexdigest()[:32] for text in (remote.url, f"{remote.url} {remote.key}"))
        return cls(root / f"{server}.{remote.key_id}.{name}")

    def of_other_keys(self) -> list["Spool"]:
        """Those for the same server that have calls waiting."""
        others = map(Spool, self._label.parent.glob(f"{self._server}.{'[0-9a-f]' * 10}.{'[0-9a-f]' * 32}"))
        return [other for other in others if other.folder != self.folder and other._files()]

    def append(self, call: bytes) -> None:
        """Raises OSError if the call could not be kept."""
        file = self._file
        for _ in range(TRIES):
            if file and file.size < FILE_BYTES and file.append(call):
                return
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._label.touch(0o600)
            self._make_room()
            name = f"{time.time_ns():020}-{self._owner}-{os.urandom(4).hex()}.open"
            file = self._file = _OpenFile(self.folder / name)
        raise OSError(f"files keep vanishing from {self.folder}")

    def oldest_first(self, *, eager: bool) -> Iterator[list[bytes]]:
        """Each file's calls. A file is removed when the caller comes back for the next, so an error keeps it.

        Unless `eager`, the files that other processes have only just begun are left to them.
        """
        now = time.time_ns()
        recent = f"{now - GRACE_NANOSECONDS:020}", f"{now + GRACE_NANOSECONDS:020}"
        for path in self._files():
            if not eager and self._owner not in path.name and recent[0] < path.name < recent[1]:
                continue
            closed = path.with_suffix(".jsonl")
            if path.suffix == ".open":
                if self._file and self._file.path == str(path):
                    self._file = None  # Windows cannot rename a file that is open.
                # Another process may have renamed it first.
                with suppress(OSError):
                    path.rename(closed)
            if (calls := _read(closed)) is not None:
                yield calls
                with suppress(OSError):
                    closed.unlink()

    def _files(self) -> list[Path]:
        try:
            return sorted(self.folder.iterdir())
        except OSError:
            return []

    def _make_room(self) -> None:
        """On a nearly full disk, the oldest file makes way for a new one."""
        if shutil.disk_usage(self.folder).free > SPARE_BYTES:
            return
        files, size = self._files(), 0
        for path in files:
            with suppress(OSError):
                size += max(path.stat().st_size, BLOCK_BYTES)
        if size + FILE_BYTES + BLOCK_BYTES > SMALL_BYTES and (lost := _read(files[0])) is not None:
            files[0].unlink(missing_ok=True)
            log.warning("The disk is nearly full, so the oldest %d calls in %s were dropped.", len(lost), self.folder)


def _read(path: Path) -> list[bytes] | None:
    """None if it cannot be read. A line that was cut short is left out: its writer died, or kept the call."""
    try:
        return [line for line in path.read_bytes().splitlines() if line.endswith(b"}")]
    except OSError:
        return None
