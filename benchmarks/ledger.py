"""Fill a ledger over HTTP, then time every route, page and command on it.

The calls are spread over a year: ten to a run, ten runs to a case, 60% hosted and measured, 20% local, and 10% each
estimated and unpriced. Reads are timed while batches keep arriving.
"""

import argparse
import itertools
import random
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from statistics import median

import msgspec
from harness import COMMAND, ago
from postgres import Postgres
from sqlalchemy import text
from standin import Standin

from aisoc_cost.cost.models import ROLES
from benchmarks.rig import peak_mib, product, show

BATCH, SENDERS, YEAR = 1_000, 3, 364 * 86_400
HOSTED = {"resolved_model": "openai/gpt-4o-mini", "reported_cost_usd": 0.00036}
KINDS = [HOSTED] * 6 + [{"resolved_model": "ollama/qwen2:1.5b"}] * 2
KINDS += [{"resolved_model": "anthropic/claude-haiku-4-5"}, {"resolved_model": "openai/acme-1"}]


def batch(number, options, began):
    chance, calls = random.Random(number), []
    for run in range(number * BATCH // 10, (number + 1) * BATCH // 10):
        age = YEAR * max(0, 1 - run * 10 / options.calls)
        case = chance.randrange(options.calls // 100) if options.long_cases else run // 10
        labels = {"run_id": str(uuid.UUID(int=chance.getrandbits(128))) if options.random_ids else f"run-{run:09}"}
        labels |= {"case_id": f"case-{case:07}", "started_at": datetime.fromtimestamp(began - age, UTC)}
        for index, kind in enumerate(KINDS[-1:] * 10 if options.all_unpriced else KINDS):
            role = ROLES[(run + index // 3) % len(ROLES)]
            call = {
                "call_id": f"{chance.getrandbits(128) if options.random_ids else run * 10 + index:032x}",
                "model": f"model-{chance.randrange(options.models // 10) * 10 + index}"
                if options.models
                else f"aisoc-{role}",
                "step": role,
                "input_tokens": 1_200 + index,
                "output_tokens": 300,
                "latency_ms": 900,
            }
            calls.append(
                call | labels | kind | ({"reported_cost_usd": chance.random() / 100} if kind is HOSTED else {})
            )
    return msgspec.json.encode({"calls": calls})


def send(tenant, body):
    tenant.post("/api/v1/calls", content=body).raise_for_status()


def fill(tenant, options, began):
    """Calls a second in each tenth. Only sending is timed: the bodies are made first."""
    batches, rates = options.calls // BATCH, []
    with ThreadPoolExecutor(SENDERS) as pool:
        for tenth in range(10):
            bodies = [
                batch(number, options, began) for number in range(batches * tenth // 10, batches * (tenth + 1) // 10)
            ]
            start = time.monotonic()
            list(pool.map(lambda body: send(tenant, body), bodies))
            rates.append(len(bodies) * BATCH / (time.monotonic() - start))
    assert tenant.headline(365)["total_calls"] == options.calls
    return rates


@contextmanager
def meanwhile(action):
    stop = threading.Event()

    def repeat():
        for count in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            action(count)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
    running.result()


def milliseconds(action, times=9):
    took = []
    for _ in range(times):
        start = time.monotonic()
        action()
        took.append(1000 * (time.monotonic() - start))
    return median(took)


def time_reads(tenant):
    call, day = tenant.read("/calls", day=ago(days=100)[:10], limit=1)["items"][0], ago(days=200)[:10]
    run, case, model = call["run_id"], call["case_id"], call["model"]
    boards = {
        f"{at}/costs/dashboard?window_days={days}": most
        for days, most in ((30, 50), (365, 200))
        for at in ("/api/v1", "")
    }
    filters = ("", f"?day={day}", f"?model={model}&state=estimated", "?reason=failed", f"?case_id={case}")
    both = [f"/calls{only}" for only in filters] + [f"/calls/{call['call_id']}", "/costs/reconciliation", "/prices"]
    both += [f"/investigations{tail}" for tail in ("", f"?case_id={case}", "?status=failed", f"/{run}")]
    api = ["/budget", "/metrics/funnel?period=30d", "/investigations/costs/aggregate?window_days=365"]
    api += [f"/investigations/{run}/{tail}" for tail in ("events", "summary.md", "summary.pdf")]
    for path, most in (
        boards | dict.fromkeys([*(f"/api/v1{path}" for path in both + api), *both, "/budgets", "/metrics"], 100)
    ).items():
        took = milliseconds(lambda path=path: tenant.get(path).raise_for_status())
        show(path.replace(run, "RUN").replace(call["call_id"], "CALL"), f"{took:.0f} ms", f"{most} ms", took <= most)


def time_statements(tenant):
    """A whole month, with every month before it closed, and then closed itself."""
    *earlier, month = sorted({ago(days=days)[:7] for days in range(32, 364)})
    for name in earlier:
        tenant.write(f"/statements/{name}/close", None)
    paths = [f"/api/v1/statements/{month}?group_by={by}" for by in ("model", "user", "run_id")]
    paths += [f"/api/v1/statements/{month}/statement.pdf", f"/costs/statements?month={month}"]

    def time_each(paths):
        for path in paths:
            took = milliseconds(lambda path=path: tenant.get(path).raise_for_status())
            show(path, f"{took:.0f} ms", "500 ms", took <= 500)

    time_each([*paths, f"/costs/reconciliation?month={month}"])
    show(f"closing {month}", f"{milliseconds(lambda: tenant.write(f'/statements/{month}/close', None), 1):.0f} ms")
    time_each(paths)


def time_commands(server, tenant):
    show("aisoc-cost --help", f"{(took := milliseconds(lambda: server.cli('--help'))):.0f} ms", "300 ms", took <= 300)
    for command in (("report",), ("keys", "list"), ("budget", "show"), ("prices", "list"), ("reconcile",)):
        show(f"aisoc-cost {' '.join(command)}", f"{milliseconds(lambda words=command: tenant.cli(*words), 3):.0f} ms")
    for kind, days in itertools.product(("calls", "focus"), (4, 37)):
        start, command = time.monotonic(), [*COMMAND, "export", kind, "--tenant", tenant.name, "--days", str(days)]
        process = subprocess.Popen(command, env=server.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        rows = mib = 0
        while piece := process.stdout.read(1 << 20):
            rows, mib = rows + piece.count(b"\n"), max(mib, peak_mib(process.pid))
        assert process.wait() == 0
        show(f"aisoc-cost export {kind}, {rows:,} rows", f"{time.monotonic() - start:.1f} s in {mib} MiB")


def time_repricing(tenant):
    waits, start = [], time.monotonic()
    with meanwhile(lambda _: (waits.append(milliseconds(lambda: tenant.chat("aisoc-triage"), 1)), time.sleep(0.02))):
        changed = int(
            tenant.cli("prices", "set", "openai/acme-1", "--input", 2, "--output", 10).split()[0].replace(",", "")
        )
    took = time.monotonic() - start
    show(f"Repricing {changed:,} calls", f"{took:.1f} s", "60 s a million", took <= 60 * changed / 10**6)
    show("The slowest proxied call meanwhile", f"{max(waits):.0f} ms", "100 ms", max(waits) <= 100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000, help="a multiple of 10,000")
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--random-ids", action="store_true", help="for calls and runs")
    parser.add_argument("--long-cases", action="store_true", help="spread each case's runs over the year")
    parser.add_argument("--models", type=int, help="ask for this many models at random, in place of the nine roles")
    parser.add_argument("--all-unpriced", action="store_true", help="so that repricing changes every call")
    options, began = parser.parse_args(), time.time()
    with ExitStack() as stack:
        url = stack.enter_context(Postgres()).create_database() if options.postgres else None
        server = stack.enter_context(
            product(AISOC_DATABASE_URL=url, LLM_GATEWAY_URL=stack.enter_context(Standin()).url)
        )
        tenant, target = server.tenant(), 20_000 if url else 40_000
        first, *_, last = fill(tenant, options, began)
        show("Ingest, the first tenth", f"{first:,.0f} calls/s", f"{target:,}", first >= target)
        show("Ingest, the last tenth", f"{last:,.0f} calls/s", f"{target // 2:,}", last >= target / 2)
        with server.database.read() as db:
            size = (
                db.scalar(text("SELECT pg_database_size(current_database())"))
                if url
                else server.database.path.stat().st_size
            )
        show("Disk", f"{size / options.calls:.0f} bytes a call", "under 600", size / options.calls < 600)
        more = [batch(options.calls // BATCH + count, options, began) for count in range(600)]
        with meanwhile(lambda count: send(tenant, more[count % len(more)])):
            time_reads(tenant)
            time_statements(tenant)
        time_commands(server, tenant)
        time_repricing(tenant)


if __name__ == "__main__":
    main()
