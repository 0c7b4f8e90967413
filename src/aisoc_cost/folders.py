"""The folders that the product writes in. They are the owner's alone."""

import fcntl
from pathlib import Path
from typing import IO

from aisoc_cost.errors import UserError


def private_folder(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(folder, error) from None
    return folder


def try_lock(path: Path) -> IO[str] | None:
    """A lock that lasts until the returned file is closed, or None if another process holds it."""
    try:
        file = path.open("a")
    except OSError as error:
        raise unwritable(path.parent, error) from None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def unwritable(folder: Path, error: OSError) -> UserError:
    return UserError(
        f"Cannot write in {folder}: {error.strerror}. Make it writable, or choose another with --data-dir."
    )
