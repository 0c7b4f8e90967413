"""A network namespace that has only loopback, for programs that call their makers' hosts by default."""

import ctypes
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from harness import missing

_CLONE_NEWNET = 0x40000000
_OWN = Path("/proc/thread-self/ns/net")


@contextmanager
def only_loopback():
    """Puts this thread there for the block, and with it every thread and process that the block starts."""
    if not (shutil.which("ip") and _OWN.exists()):
        missing("Linux's iproute2")
    libc = ctypes.CDLL(None)
    with _OWN.open() as outside:
        if libc.unshare(_CLONE_NEWNET):
            missing("Root's right to make a network namespace")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0
