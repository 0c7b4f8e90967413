"""Running `aisoc-cost` in a fork of a process that has already imported it, since imports are most of its time."""

import multiprocessing
import os
import shutil
import sys
import tempfile
from functools import cache
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

from harness import COMMAND, Server

from aisoc_cost.cli import main
from aisoc_cost.ledger.database import FILE_NAME, Database
from aisoc_cost.settings import Settings


def _network():
    own = Path("/proc/thread-self/ns/net")
    return own.exists() and own.readlink()


_FIRST_NETWORK = _network()


@cache
def _context():
    forkserver.set_forkserver_preload(["preloaded"])
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def _run(arguments, env, stdout, stderr):
    os.environ.clear()
    os.environ.update(env)
    for number, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), number)
    tempfile.tempdir = None
    sys.argv = ["aisoc-cost", *arguments]
    main()


class Fork:
    """A process of its own, with as much of Popen's interface as the tests use. It appends its output to files."""

    def __init__(self, arguments, env, stdout, stderr):
        self._process = _context().Process(target=_run, args=(arguments, env, stdout, stderr), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, seconds):
        self._process.join(seconds)
        assert self.poll() is not None, f"still running after {seconds} s"
        return self.poll()


@cache
def _empty_ledger():
    """A folder with a migrated ledger. It is deleted when the tests end."""
    folder = tempfile.TemporaryDirectory()
    Database.open(Settings(data_dir=Path(folder.name), database_url=None)).close()
    return folder


class ForkedServer(Server):
    """It and its commands are forks, unless a test gives it another `command`. It is spared SQLite's migrations."""

    def launch(self):
        has_its_own = "AISOC_DATABASE_URL" in self.env or "--demo" in self.arguments
        if not has_its_own and not (self.data_dir / FILE_NAME).exists():
            self.data_dir.mkdir(0o700, exist_ok=True)
            shutil.copy(Path(_empty_ledger().name, FILE_NAME), self.data_dir)
        return super().launch()

    def spawn(self, *arguments):
        # A fork would be outside a network namespace that the test has entered.
        can_fork = self.command is COMMAND and _network() == _FIRST_NETWORK
        return Fork(*arguments) if can_fork else super().spawn(*arguments)
