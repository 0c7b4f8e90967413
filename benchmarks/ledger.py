"""Fill a ledger, then time every route, page and command on it. `ledger_data` describes the calls.

Reads are timed while batches keep arriving. With --quick, a hundredth of the calls are sent over HTTP and the rest are
copies of those, made in SQL. Ingest is then timed on top of the full ledger.
"""

import argparse
import itertools
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from harness import COMMAND, ago, measured
from postgres import Postgres
from sqlalchemy import text
from standin import Standin

from aisoc_cost.cost import clock
from aisoc_cost.ledger.database import Database
from benchmarks.ledger_data import BATCH, KEYS, YEAR, batch, copy_back, first_schema
from benchmarks.rig import peak_mib, product, show

PARTS = ("sums", "routes", "commands", "repricing", "unlabelled", "extremes", "migration")
SENDERS, COPIES = 3, 100
ZONES = ("UTC", "Europe/Berlin", "America/Los_Angeles", "Pacific/Chatham")
DIMENSIONS = ("key", "user", "provider", "model", "resolved_model", "step", "state", "source", "tag:team", "day")
PAIRS = (
    *("user=user-7&group_by=model", "model=model-7&group_by=user", "key={key}&group_by=user"),
    *("provider=openai&group_by=model", "state=measured&group_by=user", "tag=team=team-7&group_by=user"),
    *("tag=env=env-0&group_by=model", "group_by=model,day", "group_by=tag:team,day", "group_by=user,day"),
)
OTHERS = ("tag=env=env-0&group_by=user,model", "group_by=key,user,tag:team,model")


def send(client, body):
    client.post("/api/v1/calls", content=body).raise_for_status()


def ingest(clients, numbers, options, began, **kind):
    """Calls a second. Only sending is timed: the bodies are made first."""
    bodies = [(clients[number % len(clients)], batch(number, options, began, **kind)) for number in numbers]
    # The first call after a start loads the price list.
    clients[0].server.tenant().report(measured())
    with ThreadPoolExecutor(SENDERS) as pool:
        start = time.monotonic()
        list(pool.map(lambda pair: send(*pair), bodies))
        return len(bodies) * BATCH / (time.monotonic() - start)


def fill(server, clients, options, began):
    """The first and the last rate of ingest, and how many batches the ledger then has."""
    batches = options.calls // BATCH
    if not options.quick:
        tenths = [range(batches * tenth // 10, batches * (tenth + 1) // 10) for tenth in range(10)]
        first, *_, last = [ingest(clients, numbers, options, began) for numbers in tenths]
        return first, last, batches
    first = ingest(clients, range(batches - batches // COPIES, batches), options, began)
    server.stop()
    copy_back(server.database, COPIES - 1, YEAR * clock.SECOND // COPIES)
    server.start()
    more = range(batches, batches + batches // COPIES)
    return first, ingest(clients, more, options, began), more.stop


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


def time_get(tenant, path, most, name=None):
    """One that takes seconds is timed once. One that the server refuses for taking too long has missed its target."""
    replies = []
    took = milliseconds(lambda: replies.append(tenant.get(path, timeout=300)), 1)
    if "takes over" in replies[0].text and replies[0].status_code == 422:
        return show(name or path, f"refused after {took / 1000:.0f} s", f"{most:,} ms", False)
    replies[0].raise_for_status()
    took = took if took > 1_500 else milliseconds(lambda: tenant.get(path).raise_for_status(), 5)
    return show(name or path, f"{took:,.0f} ms", f"{most:,} ms", took <= most)


def time_sums(tenant):
    key = tenant.read("/calls", limit=1)["items"][0]["key"]
    month = {"a past month": f"month={ago(days=180)[:7]}", "30 days": "window_days=30"}
    for name, period in (month | {"a year": "window_days=365"}).items():
        one, two = (50, 300) if name in month else (200, 2_000)

        def time_sum(path, most, what, zone="Europe/Berlin", name=name, period=period):
            time_get(tenant, f"{path}&{period}&time_zone={zone}", most, f"{what}, {name}, {zone.rpartition('/')[2]}")

        for zone in ZONES:
            time_sum("/api/v1/costs/dashboard?limit=100", one, "Dashboard", zone)
            time_sum("/api/v1/costs/breakdown?group_by=user", one, "By user", zone)
        time_get(tenant, f"/costs/dashboard?{period}", one, f"The dashboard's page, {name}")
        for dimension in (*DIMENSIONS, "case_id", "run_id"):
            time_sum(f"/api/v1/costs/breakdown?group_by={dimension}", one, f"By {dimension}", ZONES[-1])
        for question in PAIRS:
            time_sum(f"/api/v1/costs/breakdown?{question.format(key=key)}", two, question)
        for question in OTHERS if name in month else ():
            time_sum(f"/api/v1/costs/breakdown?{question}", 2_000, question)


def time_a_long_scan(server, tenant):
    """It may be refused for taking too long, but it must end, in bounded memory, and hold up no call."""
    waits, start = [], time.monotonic()
    with meanwhile(lambda _: (waits.append(milliseconds(lambda: tenant.chat("aisoc-triage"), 1)), time.sleep(0.02))):
        status = tenant.get(f"/api/v1/costs/breakdown?{OTHERS[-1]}&window_days=365", timeout=120).status_code
    figure = f"{time.monotonic() - start:.1f} s, {status}, peak {peak_mib(server.process.pid)} MiB"
    show("A year by four dimensions", figure, "bounded", status in (200, 422))
    show("The slowest proxied call meanwhile", f"{max(waits):.0f} ms", "100 ms", max(waits) <= 100)


def time_a_long_run(server, cases):
    def one_call(count):
        with server.tenant() as tenant:
            for start in range(0, count, 5_000):
                numbers = range(start, min(count, start + 5_000))
                tenant.report(*(measured(run_id="r", case_id=f"case-{number}") for number in numbers))
            return milliseconds(lambda: tenant.report(measured(run_id="r", case_id="case-1")), 31)

    few, many = one_call(100), one_call(cases)
    show(
        f"Filing one call in a run of 100 cases; of {cases:,}",
        f"{few:.1f}; {many:.1f} ms",
        "the same",
        many < 1.5 * few,
    )


def time_many_values(server, count):
    with server.tenant() as tenant:
        for start in range(0, count, 5_000):
            names = [f"name-{number}" for number in range(start, min(count, start + 5_000))]
            tenant.report(*(measured(model=name, user=name, tags={"team": name}) for name in names))
        for path in ("dashboard", *(f"breakdown?group_by={name}" for name in ("model", "user", "tag:team"))):
            size = len(tenant.get(f"/api/v1/costs/{path}").content) // 1_000
            show(f"{count:,} values: {path}", f"{size} kB", "under 200 kB", size < 200)
            time_get(tenant, f"/api/v1/costs/{path}", 50, f"{count:,} values: {path}")


def time_migration(location, calls):
    first_schema(database := Database(location), calls)
    start = time.monotonic()
    database.migrate()
    took, most = time.monotonic() - start, 15 * 60 * calls / 10**7
    database.close()
    show(f"Migrating {calls:,} calls from schema 0001", f"{took:.0f} s", f"{most:.0f} s", took <= most)


def time_reads(tenant):
    call, day = tenant.read("/calls", day=ago(days=100)[:10], limit=1)["items"][0], ago(days=200)[:10]
    run, case, model = call["run_id"], call["case_id"], call["model"]
    filters = ("", f"?day={day}", f"?model={model}&state=estimated", "?reason=failed", f"?case_id={case}")
    both = [f"/calls{only}" for only in filters] + [f"/calls/{call['call_id']}", "/costs/reconciliation", "/prices"]
    both += [f"/investigations{tail}" for tail in ("", f"?case_id={case}", "?status=failed", f"/{run}")]
    api = ["/budget", "/metrics/funnel?period=30d", "/investigations/costs/aggregate?window_days=365"]
    api += [f"/investigations/{run}/{tail}" for tail in ("events", "summary.md", "summary.pdf")]
    pages = [f"/costs/explore?group_by={name}" for name in ("model", "user", "tag:team")] + ["/budgets", "/connect"]
    month = ago(days=180)[:7]
    both += [f"/costs/change?month={month}", "/costs/forecast", "/alerts"]
    both += [f"/calls?month={month}&sort=cost"]
    api += [f"/statements/{month}?group_by={name}" for name in ("user", "run_id")]
    pages += [f"/costs/statements?month={month}", f"/investigations?month={month}&sort=cost"]
    for path in (*(f"/api/v1{path}" for path in both + api), *both, *pages, "/metrics"):
        most = 500 if any(name in path for name in ("change", "forecast", "alerts", "statements")) else 100
        time_get(tenant, path, most, path.replace(run, "RUN").replace(call["call_id"], "CALL"))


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
    command = ("prices", "set", "openai/acme-1", "--input", "2", "--output", "10")
    waits, start = [], time.monotonic()
    with meanwhile(lambda _: (waits.append(milliseconds(lambda: tenant.chat("aisoc-triage"), 1)), time.sleep(0.02))):
        said = subprocess.check_output([*COMMAND, *command, "--tenant", tenant.name], env=tenant.server.env, text=True)
    changed = int(said.split()[0].replace(",", ""))
    took = time.monotonic() - start
    show(f"Repricing {changed:,} calls", f"{took:.1f} s", "60 s a million", took <= 60 * changed / 10**6)
    show("The slowest proxied call meanwhile", f"{max(waits):.0f} ms", "100 ms", max(waits) <= 100)


def time_a_full_ledger(server, options, began):
    tenant, target = server.tenant(), 10_000 if options.postgres else 20_000
    clients = [server.tenant(tenant.name) for _ in range(KEYS)]
    first, last, batches = fill(server, clients, options, began)
    assert tenant.headline(365)["total_calls"] == batches * BATCH
    show("Ingest with every label, at first", f"{first:,.0f} calls/s", f"{target:,}", first >= target)
    show("Ingest with every label, at last", f"{last:,.0f} calls/s", f"{target:,}", last >= target)
    with server.database.read() as db:
        measure = text("SELECT pg_database_size(current_database())")
        size = db.scalar(measure) if options.postgres else server.database.path.stat().st_size
    show("Disk", f"{size / batches / BATCH:.0f} bytes a call")

    tenant.chat("aisoc-triage").raise_for_status()

    def arrive(count):
        # A batch a second. At full speed, the month that is being timed would grow by a million calls a minute.
        send(clients[count % KEYS], batch(batches + count, options, began))
        time.sleep(1)

    with meanwhile(arrive):
        if "sums" in options.only:
            time_sums(tenant)
            time_a_long_scan(server, tenant)
        if "routes" in options.only:
            time_reads(tenant)
    if "commands" in options.only:
        time_commands(server, tenant)
    if "repricing" in options.only:
        time_repricing(tenant)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000, help="a multiple of 100,000")
    parser.add_argument("--quick", action="store_true", help="copy most of the calls in SQL")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--random-ids", action="store_true", help="for calls and runs")
    parser.add_argument("--long-cases", action="store_true", help="spread each case's runs over the year")
    parser.add_argument("--models", type=int, default=50, help="a multiple of 10")
    parser.add_argument("--all-unpriced", action="store_true", help="so that repricing changes every call")
    options, began = parser.parse_args(), time.time()
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres()) if options.postgres else None
        gateway = stack.enter_context(Standin()).url

        def new_server():
            return product(AISOC_DATABASE_URL=postgres and postgres.create_database(), LLM_GATEWAY_URL=gateway)

        if {"sums", "routes", "commands", "repricing"}.intersection(options.only):
            with new_server() as server:
                time_a_full_ledger(server, options, began)
        if "unlabelled" in options.only:
            with new_server() as server:
                rate = ingest([server.tenant()], range(options.calls // BATCH // 20), options, began, labelled=False)
            target = 20_000 if postgres else 38_000
            show("Ingest with no user or tags", f"{rate:,.0f} calls/s", f"{target:,}", rate >= target)
        if "extremes" in options.only:
            with new_server() as server:
                time_a_long_run(server, min(200_000, options.calls // 10))
                time_many_values(server, min(30_000, options.calls // 10))
        if "migration" in options.only:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            time_migration(postgres.create_database() if postgres else folder / "ledger.db", options.calls)


if __name__ == "__main__":
    main()
