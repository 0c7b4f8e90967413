"""Getting calls to the server: each goes into the spool, which a background thread sends in batches."""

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

from aisoc_cost.errors import Unavailable
from aisoc_cost.sdk.remote import Rejected, Remote
from aisoc_cost.sdk.reports import without_last_tag
from aisoc_cost.sdk.spool import Spool

BATCH_CALLS = 2_000
MEMORY_CALLS = 100_000
TICK_SECONDS = 1
WAIT_SECONDS = 2
MAX_RETRY_SECONDS = 30
OTHER_KEYS_SECONDS = 60

log = logging.getLogger("aisoc_cost")


class Outbox:
    def __init__(self, remote: Remote, spool_root: Path) -> None:
        self.remote, self._spool_root = remote, spool_root
        self.reset()

    def reset(self) -> None:
        """A forked child starts afresh, with a file and a thread of its own."""
        self._spool = Spool.of(self._spool_root, self.remote)
        self._unspooled: deque[bytes] = deque(maxlen=MEMORY_CALLS)
        self._wake = threading.Event()
        self._waiting: deque[tuple[threading.Event, bool]] = deque()
        self._unstarted = threading.Lock()
        self._failures, self._retry_at, self._other_keys_at = 0, 0.0, 0.0
        self._unsent = self._sending = self._stalled = self._refused = False
        self._overflowed = self._unwritable = self.has_forked = False

    def start(self) -> None:
        if not self._unstarted.acquire(blocking=False):
            return
        # No thread can start once the interpreter is exiting. The calls then stay in the spool.
        with suppress(RuntimeError):
            threading.Thread(target=self._send_forever, name="aisoc-cost", daemon=True).start()
        # A worker of `multiprocessing` leaves without running `atexit`.
        if "multiprocessing.util" in sys.modules:
            from multiprocessing import parent_process, util

            if parent_process():
                util.Finalize(None, self.flush, exitpriority=0)

    def put(self, call: bytes) -> None:
        """It waits on no lock, since the garbage collector may call it at any point to settle an abandoned stream."""
        try:
            self._spool.append(call)
        except OSError as error:
            self._keep_in_memory(call, error)
        self._unsent = True
        self.start()

    def _keep_in_memory(self, call: bytes, error: OSError) -> None:
        if not self._unwritable:
            self._unwritable = True
            log.warning("Calls wait only in memory: %s. Set AISOC_SPOOL_DIR to a writable folder.", error)
        if len(self._unspooled) == MEMORY_CALLS and not self._overflowed:
            self._overflowed = True
            log.warning("%d calls are waiting in memory, so the oldest are being dropped.", MEMORY_CALLS)
        self._unspooled.append(call)

    @property
    def pending(self) -> bool:
        """This process, or a worker that it forked, may have calls that the server lacks."""
        return self._unsent or self._sending or self.has_forked

    def hand_over(self) -> None:
        """Send what is pending, but do not wait for a server that is known to be away."""
        if self.pending and not self._failures and not self._stalled:
            self._send_now(WAIT_SECONDS, eager=self.has_forked)

    def flush(self, seconds: float = WAIT_SECONDS) -> bool:
        """True if the server has every call in the spool, and has refused none since the last flush."""
        sent = self._send_now(seconds, eager=True) and not self._failures
        refused, self._refused = self._refused, False
        return sent and not refused

    def _send_now(self, seconds: float, *, eager: bool) -> bool:
        """False if the thread took too long."""
        self.start()
        self._waiting.append((done := threading.Event(), eager))
        self._wake.set()
        self._stalled = not done.wait(max(seconds, 0))
        return done.is_set()

    def _send_forever(self) -> None:
        while True:
            self._wake.wait(TICK_SECONDS)
            self._wake.clear()
            waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
            if waiting or time.monotonic() >= self._retry_at:
                self._sending, self._unsent = True, False
                self._attempt(eager=any(eager for _, eager in waiting))
                self._sending = self._stalled = False
            for done, _ in waiting:
                done.set()

    def _attempt(self, *, eager: bool) -> None:
        try:
            self._send_unspooled()
            for calls in self._spool.oldest_first(eager=eager):
                self._deliver(calls)
            self._failures = 0
            self._send_for_revoked_keys()
        except Exception as error:
            if not self._failures:
                log.warning("%s. Calls wait in %s until it takes them.", error, self._spool.folder)
            self._retry_at = time.monotonic() + min(2 ** min(self._failures, 10), MAX_RETRY_SECONDS)
            self._failures += 1

    def _send_unspooled(self) -> None:
        for _ in range(0, len(self._unspooled), BATCH_CALLS):
            batch = [self._unspooled.popleft() for _ in range(min(len(self._unspooled), BATCH_CALLS))]
            try:
                self._deliver(batch)
            except Exception:
                self._unspooled.extendleft(reversed(batch))
                raise

    def _send_for_revoked_keys(self) -> None:
        """When a key is replaced, no process is left that could send its calls."""
        if time.monotonic() < self._other_keys_at:
            return
        self._other_keys_at = time.monotonic() + OTHER_KEYS_SECONDS
        for spool in self._spool.of_other_keys():
            with suppress(Unavailable):
                # The server refuses even an empty batch, unless that key is revoked and was our own tenant's.
                self.remote.report([], spool.key_id)
                for calls in spool.oldest_first(eager=True):
                    self._deliver(calls, spool.key_id)

    def _deliver(self, calls: list[bytes], revoked_key: str | None = None) -> None:
        """The server takes a batch whole or not at all, so a refused one is halved until the fault stands alone."""
        try:
            if calls:
                self.remote.report(calls, revoked_key)
        except Rejected as error:
            if len(calls) > 1:
                self._deliver(calls[: len(calls) // 2], revoked_key)
                self._deliver(calls[len(calls) // 2 :], revoked_key)
            elif trimmed := without_last_tag(calls[0]):
                # Only the server knows how many tags the key adds.
                log.warning("A call is sent again without its last tag. %s", error)
                self._deliver([trimmed], revoked_key)
            else:
                self._refused = True
                log.warning("A call was dropped. %s", error)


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


def _note_fork() -> None:
    for outbox in _outboxes.values():
        outbox.has_forked = True


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_all, after_in_parent=_note_fork)
