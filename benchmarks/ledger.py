"""Fill a ledger, then time every route, page and command on it. `ledger_data` describes the calls.

Reads are timed while batches keep arriving. With --quick, four days of calls are sent over HTTP and the rest are copies
of those, made in SQL. With --keep, the ledger stays in a folder, and the next run on it does not fill it again.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from urllib.parse import quote

from harness import COMMAND, ago, measured
from postgres import USER, Postgres
from sqlalchemy import text
from standin import Standin

from aisoc_cost.cost import clock
from aisoc_cost.ledger.columns import slices
from aisoc_cost.ledger.database import Database
from benchmarks.ledger_data import BATCH, COPIES, KEYS, batch, batches_in_a_year, copy_forward, first_schema
from benchmarks.rig import peak_mib, product, show

ON_A_FULL_LEDGER = ("ingest", "files", "sums", "routes", "commands", "repricing")
PARTS = (*ON_A_FULL_LEDGER, "unlabelled", "extremes", "migration")
SENDERS, TENANT = 3, "benchmark"
ZONES = ("UTC", "Europe/Berlin", "Pacific/Chatham")
DIMENSIONS = ("key", "user", "model", "step", "state", "tag:team", "day", "hour", "api", "case_id", "run_id")
PAIRS = (
    *("user=user-7&group_by=model", "model=model-7&group_by=user", "key={key}&group_by=user"),
    *("state=measured&group_by=user", "tag=team=team-7&group_by=user", "tag=env=env-0&group_by=model"),
    *("group_by=model,day", "group_by=tag:team,day", "group_by=user,day", "group_by=run_id,model"),
    *("tag=env=env-0&group_by=user,model", "tag=team=team-7&group_by=run_id"),
)
FOUR = "group_by=key,user,tag:team,model"


class KeptPostgres(Postgres):
    """A cluster whose folder stays."""

    def __init__(self, folder):
        super().__init__()
        self.folder.rmdir()
        self.folder, self.data = folder, folder / "data"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.chown(folder, USER or os.geteuid())

    def __enter__(self):
        if not self.data.exists():
            return super().__enter__()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("fast")


def send(client, body):
    client.post("/api/v1/calls", content=body).raise_for_status()


def ingest(clients, numbers, options, **kind):
    """Calls a second. Only sending is timed: the bodies are made first."""
    bodies = [(clients[number % len(clients)], batch(number, options, **kind)) for number in numbers]
    # The first call after a start loads the price list.
    clients[0].server.tenant("other").report(measured())
    with ThreadPoolExecutor(SENDERS) as pool:
        start = time.monotonic()
        list(pool.map(lambda pair: send(*pair), bodies))
        return len(bodies) * BATCH / (time.monotonic() - start)


def fill(server, clients, options):
    batches = batches_in_a_year(options)
    parts = [range(start, start + batches // COPIES) for start in range(0, batches, batches // COPIES)]
    show_ingest("Storing calls of a year ago in an empty ledger", ingest(clients, parts[0], options), options)
    if options.quick:
        server.stop()
        copy_forward(server.database, TENANT)
        server.start()
    else:
        for numbers in parts[1:]:
            ingest(clients, numbers, options)
    assert clients[0].read("/costs/breakdown", window_days=365)["total"]["call_count"] == batches * BATCH
    with server.database.read() as db:
        measure = text("SELECT pg_database_size(current_database())")
        size = db.scalar(measure) if options.postgres else server.database.path.stat().st_size
    show("Disk", f"{size / batches / BATCH:.0f} bytes a call")


def show_ingest(what, rate, options):
    target = 15_000 if options.postgres else 25_000
    show(what, f"{rate:,.0f} calls/s", f"{target:,}", rate >= target)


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


@contextmanager
def proxying(tenant):
    """Shows the longest that a proxied call took during the block."""
    waits = []
    tenant.chat("aisoc-triage").raise_for_status()
    with meanwhile(lambda _: (waits.append(milliseconds(lambda: tenant.chat("aisoc-triage"), 1)), time.sleep(0.02))):
        yield
    figure = f"{max(waits):.0f} ms (median {median(waits):.0f})"
    show("The slowest proxied call meanwhile", figure, "100 ms", max(waits) <= 100)


def milliseconds(action, times=9):
    took = []
    for _ in range(times):
        start = time.monotonic()
        action()
        took.append(1000 * (time.monotonic() - start))
    return median(took)


def time_get(tenant, path, most, name=None):
    """One that takes seconds is timed once. One that the server refuses has missed its target."""
    replies = []
    took = milliseconds(lambda: replies.append(tenant.get(path, timeout=300)), 1)
    if replies[0].is_error:
        return show(name or path, f"status {replies[0].status_code}", f"{most:,} ms", False)
    took = took if took > 1_500 else milliseconds(lambda: tenant.get(path).raise_for_status(), 5)
    return show(name or path, f"{took:,.0f} ms", f"{most:,} ms", took <= most)


def wait_for_files(server):
    """Until each day that is over has one."""
    while True:
        with server.database.read() as db:
            days = [one for one in slices.every(db) if one.width == clock.DAY and one.end <= clock.now()]
        if len(server.database.column_files.find(days)) == len(days):
            return
        time.sleep(1)


def time_files(server, tenant, options):
    """The server builds the newest first, so it has none of an earlier month for a while."""
    folder, start = server.data_dir / "columns", time.monotonic()
    shutil.rmtree(folder, ignore_errors=True)
    path = f"/costs/dashboard?month={ago(days=300)[:7]}"
    took = milliseconds(lambda: tenant.get(path, timeout=300).raise_for_status(), 1)
    show("The dashboard's page with no files, a past month", f"{took:,.0f} ms", "5,000 ms", took <= 5_000)
    with proxying(tenant):
        wait_for_files(server)
        took, most = time.monotonic() - start, 180 * options.calls / 10**7
        size = sum(path.stat().st_size for path in folder.glob("*/*.parquet")) / options.calls
        show("Building all files", f"{took:.0f} s, {size:.0f} bytes a call", f"{most:.0f} s", took <= most)


def time_sums(server, tenant):
    key = tenant.read("/calls", day=ago(days=2)[:10], limit=1)["items"][0]["key"]
    # In a company's traffic, this is the busiest user.
    member = server.tenant(tenant.name, ["own"], user="user-0")
    month = {"a past month": f"month={ago(days=180)[:7]}", "30 days": "window_days=30"}
    for name, period in (month | {"a year": "window_days=365"}).items():
        usual, four = (150, 500) if name in month else (1_000, 6_000)

        def time_sum(what, path, zone="Europe/Berlin", most=usual, client=tenant, name=name, period=period):
            time_get(client, f"{path}&{period}&time_zone={zone}", most, f"{what}, {name}, {zone.rpartition('/')[2]}")

        for zone in ZONES:
            time_sum("The dashboard's page", "/costs/dashboard?", zone)
        time_sum("The dashboard's API", "/api/v1/costs/dashboard?limit=100")
        for dimension in DIMENSIONS:
            time_sum(f"By {dimension}", f"/api/v1/costs/breakdown?group_by={dimension}", ZONES[-1])
        for question in PAIRS:
            time_sum(question, f"/api/v1/costs/breakdown?{question.format(key=key)}")
        time_sum("Four dimensions", f"/api/v1/costs/breakdown?{FOUR}", most=four)
        time_sum("Four, with the run", f"/api/v1/costs/breakdown?{FOUR.replace('key', 'run_id')}", most=four)
        time_sum("Calls by cost", "/api/v1/calls?sort=cost")
        time_sum("Runs by cost", "/investigations?sort=cost")
        time_sum("A member's dashboard", "/costs/dashboard?", client=member)
        time_sum("A member's calls by cost", "/calls?sort=cost", client=member)
        time_sum("A member's runs by cost", "/investigations?sort=cost", client=member)
        if name in month:
            time_sum("Savings", "/api/v1/costs/savings?", most=1_000)
    time_get(member, "/investigations", 150, "A member's newest runs")
    time_get(member, "/me", 150, "A member's own page")
    with proxying(tenant):
        tenant.get(f"/api/v1/costs/breakdown?{FOUR}&window_days=365", timeout=120).raise_for_status()
        show("Peak memory, after a year by four dimensions", f"{peak_mib(server.process.pid)} MiB")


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
            time_get(tenant, f"/api/v1/costs/{path}", 150, f"{count:,} values: {path}")


def time_migration(location, calls):
    first_schema(database := Database(location), calls)
    start = time.monotonic()
    database.migrate()
    took, most = time.monotonic() - start, 15 * 60 * calls / 10**7
    database.close()
    show(f"Migrating {calls:,} calls from schema 0001", f"{took:.0f} s", f"{most:.0f} s", took <= most)


def time_reads(tenant):
    call, day = tenant.read("/calls", day=ago(days=100)[:10], limit=1)["items"][0], ago(days=200)[:10]
    run, case, model = quote(call["run_id"]), quote(call["case_id"]), call["model"]
    filters = ("", f"?day={day}", f"?model={model}&state=estimated", "?reason=failed", f"?case_id={case}")
    both = [f"/calls{only}" for only in filters] + [f"/calls/{call['call_id']}", "/costs/reconciliation", "/prices"]
    both += [f"/investigations{tail}" for tail in ("", f"?case_id={case}", "?status=failed", f"/{run}")]
    api = ["/budget", "/metrics/funnel?period=30d", "/investigations/costs/aggregate?window_days=365"]
    api += [f"/investigations/{run}/{tail}" for tail in ("events", "summary.md", "summary.pdf")]
    pages = [f"/costs/explore?group_by={name}" for name in ("model", "user", "tag:team")] + ["/budgets", "/connect"]
    month = ago(days=180)[:7]
    both += [f"/costs/change?month={month}", "/costs/forecast", "/alerts"]
    api += [f"/statements/{month}?group_by={name}" for name in ("user", "run_id")]
    pages += [f"/costs/statements?month={month}"]
    for path in (*(f"/api/v1{path}" for path in both + api), *both, *pages, "/metrics"):
        most = 500 if any(name in path for name in ("change", "forecast", "alerts", "statements")) else 150
        most = 1_000 if "365" in path else most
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
    command = ("prices", "set", "openai/acme-1", "--input", f"2.{int(time.time()) % 1000}", "--output", "10")
    with proxying(tenant):
        start = time.monotonic()
        said = subprocess.check_output([*COMMAND, *command, "--tenant", tenant.name], env=tenant.server.env, text=True)
        changed, took = int(said.split()[0].replace(",", "")), time.monotonic() - start
        show(f"Repricing {changed:,} calls", f"{took:.1f} s", "60 s a million", took <= 60 * changed / 10**6)


def time_a_full_ledger(server, options):
    tenant, clients = server.tenant(TENANT), [server.tenant(TENANT) for _ in range(KEYS)]
    if not tenant.read("/calls", limit=1)["items"]:
        fill(server, clients, options)
    # On a kept ledger, these must differ from the numbers of earlier runs.
    numbers = itertools.count(int(time.time()) * 100)
    if "files" in options.only:
        time_files(server, tenant, options)
    wait_for_files(server)

    def arrive(count):
        # At full speed, the month that is being timed would grow by a million calls a minute.
        send(clients[count % KEYS], batch(next(numbers), options))
        time.sleep(1)

    with meanwhile(arrive):
        if "sums" in options.only:
            time_sums(server, tenant)
        if "routes" in options.only:
            time_reads(tenant)
    if "ingest" in options.only:
        rate = ingest(clients, list(itertools.islice(numbers, 50)), options)
        show_ingest("Storing today's calls in the full ledger", rate, options)
        calls = [call for _ in range(10) for call in json.loads(batch(next(numbers), options))["calls"]]
        body = json.dumps({"calls": calls})
        with proxying(tenant):
            show("Storing a batch of 10,000 calls", f"{milliseconds(lambda: send(tenant, body), 1):.0f} ms")
    if "commands" in options.only:
        time_commands(server, tenant)
    if "repricing" in options.only:
        time_repricing(tenant)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000)
    parser.add_argument("--shape", choices=("random", "company"), default="random")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the full ledger")
    parser.add_argument("--quick", action="store_true", help="copy most of the calls in SQL")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--random-ids", action="store_true", help="for calls and runs")
    parser.add_argument("--long-cases", action="store_true", help="spread each case's runs over the year")
    parser.add_argument("--models", type=int, default=50, help="a multiple of 10")
    parser.add_argument("--all-unpriced", action="store_true", help="so that repricing changes every call")
    options = parser.parse_args()
    with ExitStack() as stack:
        postgres = None
        if options.postgres:
            postgres = stack.enter_context(KeptPostgres(options.keep / "postgres") if options.keep else Postgres())
        gateway = stack.enter_context(Standin()).url

        def new_server():
            return product(AISOC_DATABASE_URL=postgres and postgres.create_database(), LLM_GATEWAY_URL=gateway)

        if set(ON_A_FULL_LEDGER).intersection(options.only):
            with product(
                folder=options.keep, AISOC_DATABASE_URL=postgres and postgres.url(), LLM_GATEWAY_URL=gateway
            ) as server:
                time_a_full_ledger(server, options)
        if "unlabelled" in options.only:
            with new_server() as server:
                rate = ingest([server.tenant()], range(options.calls // BATCH // 20), options, labelled=False)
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
