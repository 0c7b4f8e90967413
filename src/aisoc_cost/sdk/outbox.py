"""Getting calls to the server: in batches, from a background thread, by way of the spool when it is away."""

import atexit
import logging
import os
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import platformdirs

from aisoc_cost.sdk.remote import Rejected, Remote
from aisoc_cost.sdk.spool import Spool, remove

BATCH_CALLS = 2_000
QUEUE_CALLS = 100_000
TICK_SECONDS = 1
WAIT_SECONDS = 2
MAX_RETRY_SECONDS = 30

log = logging.getLogger("aisoc_cost")


class Outbox:
    def __init__(self, remote: Remote, spool_root: Path) -> None:
        self.remote, self._spool_root = remote, spool_root
        self.reset()

    def reset(self) -> None:
        """A forked child starts afresh: what was queued is its parent's to send."""
        self._spool = Spool(self._spool_root, self.remote)
        self._queue: deque[bytes] = deque(maxlen=QUEUE_CALLS)
        self._sending: list[bytes] = []
        self._moving = threading.RLock()
        """Held while calls pass from the queue to the wire or the spool."""
        self._wake = threading.Event()
        self._waiting: deque[threading.Event] = deque()
        self._unstarted = threading.Lock()
        self._failures, self._retry_at = 0, 0.0
        self._backlog = self._stalled = self._overflowed = self._unwritable = False

    def start(self) -> None:
        if not self._unstarted.acquire(blocking=False):
            return
        # No thread can start once the interpreter is exiting. `flush` then falls back on the spool.
        with suppress(RuntimeError):
            threading.Thread(target=self._run, name="aisoc-cost", daemon=True).start()
        # A worker of `multiprocessing` leaves without running `atexit`.
        if "multiprocessing.util" in sys.modules:
            from multiprocessing import parent_process, util

            if parent_process():
                util.Finalize(None, self.flush, exitpriority=0)

    def put(self, call: bytes) -> None:
        """It waits on no lock, since the garbage collector may call it at any point to settle an abandoned stream."""
        if len(self._queue) == QUEUE_CALLS and not self._overflowed:
            self._overflowed = True
            log.warning("%d calls are waiting in memory, so the oldest are being dropped.", QUEUE_CALLS)
        self._queue.append(call)
        self.start()

    @property
    def pending(self) -> bool:
        return bool(self._queue or self._sending)

    def hand_over(self) -> None:
        """Leave nothing only in memory, and do not wait for a server that is known to be away."""
        if self.pending and (self._failures or self._stalled or not self._round(WAIT_SECONDS)):
            self._stash()

    def flush(self, seconds: float = WAIT_SECONDS) -> bool:
        """True once the server has every call, spooled ones included. Otherwise the rest are in the spool."""
        deadline = time.monotonic() + seconds
        while self._round(deadline - time.monotonic()) and not self._failures:
            if not self._backlog:
                return True
        self._stash()
        return False

    def _round(self, seconds: float) -> bool:
        """Have the thread send now. False if it took too long."""
        self.start()
        self._waiting.append(done := threading.Event())
        self._wake.set()
        self._stalled = not done.wait(max(seconds, 0))
        return done.is_set()

    def _run(self) -> None:
        while True:
            self._wake.wait(0 if self._backlog and not self._failures else TICK_SECONDS)
            self._wake.clear()
            waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
            if waiting or time.monotonic() >= self._retry_at:
                self._attempt()
                self._stalled = False
            if self._failures:
                self._stash()
            for done in waiting:
                done.set()

    def _attempt(self) -> None:
        try:
            self._send_queued()
            self._send_spooled()
            self._failures = 0
        except Exception as error:
            if not self._failures:
                log.warning("%s. Calls wait in %s until it takes them.", error, self._spool.folder)
            self._retry_at = time.monotonic() + min(2 ** min(self._failures, 10), MAX_RETRY_SECONDS)
            self._failures += 1

    def _send_queued(self) -> None:
        for _ in range(0, len(self._queue), BATCH_CALLS):
            with self._moving:
                self._sending = batch = self._take()
            self._deliver(batch)
            self._sending = []

    def _send_spooled(self) -> None:
        """A batch's worth, so that a long backlog does not hold up new calls."""
        paths: list[Path] = []
        batch: list[bytes] = []
        for path, calls in self._spool.oldest_first():
            paths.append(path)
            batch += calls
            if len(batch) >= BATCH_CALLS:
                break
        self._deliver(batch)
        for path in paths:
            remove(path)
        # A file that cannot be removed would otherwise be sent again without a pause.
        self._backlog = len(batch) >= BATCH_CALLS and not paths[0].exists()

    def _deliver(self, calls: list[bytes]) -> None:
        """The server takes a batch whole or not at all, so a refused one is halved until the fault stands alone."""
        try:
            if calls:
                self.remote.report(calls)
        except Rejected as error:
            if len(calls) == 1:
                return log.warning("A call was dropped. %s", error)
            self._deliver(calls[: len(calls) // 2])
            self._deliver(calls[len(calls) // 2 :])

    def _take(self) -> list[bytes]:
        return [self._queue.popleft() for _ in range(min(len(self._queue), BATCH_CALLS))]

    def _stash(self) -> None:
        with self._moving:
            for _ in range(len(self._queue) // BATCH_CALLS + 2):
                batch, self._sending = self._sending or self._take(), []
                try:
                    if batch:
                        self._spool.write(batch)
                except OSError as error:
                    self._queue.extendleft(reversed(batch))
                    if not self._unwritable:
                        log.warning("Calls wait only in memory: %s. Set AISOC_SPOOL_DIR to a writable folder.", error)
                    self._unwritable = True
                    return


_outboxes: dict[tuple[Remote, str], Outbox] = {}


def configured(
    url: str | None = None, key: str | None = None, spool_dir: str | os.PathLike[str] | None = None
) -> Outbox | None:
    """The one outbox for a server and key, or None if no server is named."""
    remote = Remote.configured(url, key)
    if remote is None:
        return None
    folder = str(spool_dir or os.environ.get("AISOC_SPOOL_DIR", "").strip())
    if (remote, folder) not in _outboxes:
        root = Path(folder).expanduser().absolute() if folder else platformdirs.user_state_path("aisoc-cost") / "spool"
        _outboxes.setdefault((remote, folder), Outbox(remote, root)).start()
    return _outboxes[remote, folder]


@atexit.register
def _flush_all() -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    for outbox in list(_outboxes.values()):
        outbox.flush(deadline - time.monotonic())


def _reset_all() -> None:
    for outbox in _outboxes.values():
        outbox.reset()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_all)
