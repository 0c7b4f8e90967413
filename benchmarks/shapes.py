"""The worst shapes of request that we know: the memory that each takes, and the longest that it holds up another call.

Run it alone, as `python -m benchmarks.shapes`. It needs Linux, whose /proc gives a process's peak memory.
"""

import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from harness import Server
from shapes import MIB, SHAPES, Sink, peak_growth


def longest_delay(tenant, send):
    """The slowest answer to another tenant's calls, in ms, while `send` runs."""
    done, delays = threading.Event(), []

    def probe():
        while not done.wait(0.002):
            began = time.perf_counter()
            tenant.chat("aisoc-summary").raise_for_status()
            delays.append(time.perf_counter() - began)

    prober = threading.Thread(target=probe)
    prober.start()
    try:
        send()
    finally:
        done.set()
        prober.join()
    return max(delays, default=0) * 1000


def measure(name, size, sender, other):
    shape, statuses = SHAPES[name], []
    body = shape.body(min(size, shape.largest))
    began = time.perf_counter()
    with peak_growth(sender.server) as grown:
        delay = longest_delay(other, lambda: statuses.append(shape.send(sender, body)))
    took = time.perf_counter() - began
    print(f"{name:<28}{len(body) / MIB:>5.0f}{statuses[0]:>8}{grown[0] / MIB:>13.0f}{took:>9.2f}{delay:>19.0f}")


def main(wanted):
    print(f"{'Shape':<28}{'MiB':>5}{'Status':>8}{'Memory, MiB':>13}{'Seconds':>9}{'Longest delay, ms':>19}")
    with (
        tempfile.TemporaryDirectory() as folder,
        Sink() as sink,
        closing(Server(Path(folder), LLM_GATEWAY_URL=sink.url).start()) as server,
    ):
        sender, other = server.tenant(), server.tenant()
        for name in wanted or SHAPES:
            # The largest body that is decoded in one step, and the largest of all.
            for size in (MIB, 128 * MIB):
                measure(name, size, sender, other)


if __name__ == "__main__":
    main(sys.argv[1:])
