"""What the benchmarks share: processes on chosen cores, and a line of output for each figure."""

import os
import re
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import Server, eventually

# What is measured has one core. The load and the upstream share another.
MEASURED_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]


def show(what, figure, target="", met=None):
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"{what:<58}{figure:<34}{target:<22}{verdict}".rstrip(), flush=True)


@contextmanager
def on_core(core):
    """Processes started in this block stay on the core."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, before if core is None else {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def product(core=None, config=None, folder=None, **variables):
    """Its data is deleted afterwards, unless it is given a folder."""
    with tempfile.TemporaryDirectory(prefix="aisoc-cost-bench-") as temporary:
        (folder := folder or Path(temporary)).mkdir(parents=True, exist_ok=True)
        server = Server(folder, *(() if config else ("--no-gateway",)), PYTHONDONTWRITEBYTECODE="", **variables)
        if config:
            server.data_dir.mkdir()
            (server.data_dir / "gateway.yaml").write_text(config)
        try:
            with on_core(core):
                server.start()
            yield server
        finally:
            server.close()


@contextmanager
def program(core, port, *command, **options):
    """`port` is where it will listen, or a file that it writes once it does."""
    with on_core(core):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(list(map(str, command)), start_new_session=True, **quiet, **options)

    def listens():
        assert process.poll() is None, f"{command[0]} stopped"
        if isinstance(port, Path):
            return port.exists() and port.read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        eventually(listens, seconds=180)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def cpu_seconds(pid):
    """What a process and all of its descendants have used."""
    children = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
            children += (thread / "children").read_text().split()
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))


def peak_mib(pid):
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) // 1024 if peak else 0
