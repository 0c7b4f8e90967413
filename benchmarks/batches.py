"""Providers' batches: the time to book a large one, what that does to other calls, and a large file's memory."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

from batch_provider import ANTHROPICS, LINE_USD, OPENAIS, BatchProvider, make, path_of
from postgres import Postgres

from benchmarks.rig import MEASURED_CORE, cpu_seconds, peak_mib, product, show

LINES, FILE_MIB = 50_000, 195
TITLES = {OPENAIS: "OpenAI", ANTHROPICS: "Anthropic"}


def latencies_during(caller, work):
    """What `work` returns, and the milliseconds of each proxied call that was made meanwhile."""
    taken = []
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(work)
        while not result.done():
            began = time.perf_counter()
            caller.chat(OPENAIS).raise_for_status()
            taken.append((time.perf_counter() - began) * 1000)
            time.sleep(0.02)
        return result.result(), taken


def book(server, provider, model, lines):
    tenant, caller, pid = server.tenant(), server.tenant(), server.process.pid
    tenant.write("/budget", {"hard_usd": 10_000}, "PUT")
    cpu = cpu_seconds(pid)
    batch_id = make(tenant, model, lines).raise_for_status().json()["id"]
    show(f"Checking {lines:,} lines for {TITLES[model]}", f"{cpu_seconds(pid) - cpu:.1f} s of CPU")
    usual = median(latencies_during(caller, lambda: time.sleep(1))[1])
    provider.end(batch_id)

    def until_booked():
        began = time.perf_counter()
        tenant.get(path_of(batch_id))
        while tenant.read("/budget")["open_hold_count"]:
            time.sleep(0.2)
        return time.perf_counter() - began

    cpu = cpu_seconds(pid)
    seconds, taken = latencies_during(caller, until_booked)
    show("  Booking them", f"{seconds:.1f} s; {cpu_seconds(pid) - cpu:.1f} s of CPU", "under 10 s", seconds < 10)
    delays = f"{max(taken) - usual:.0f} ms; median {median(taken) - usual:.0f} ms"
    show("  The longest delay to a proxied call", delays, "100 ms or less", max(taken) - usual <= 100)
    headline = tenant.headline()
    assert headline["estimated_call_count"] == lines
    assert abs(headline["estimated_cost_usd"] - lines * LINE_USD[model]) < 1e-6


def pass_large(server, provider, model):
    tenant, pid = server.tenant(), server.process.pid
    make(tenant, model).raise_for_status()
    before, stored = peak_mib(pid), disk_mib(server.data_dir)
    text = "Is it benign? " * (FILE_MIB * 2**20 // LINES // 14 - 12)
    batch = make(tenant, model, LINES, text=text).raise_for_status().json()
    if file_id := batch.get("input_file_id"):
        assert tenant.get(f"/v1/files/{file_id}/content").content == provider.files[file_id]
    grown = peak_mib(pid) - before
    figures = f"{grown} MiB; {disk_mib(server.data_dir) - stored:.0f} MiB on disk"
    show(f"More memory for {FILE_MIB} MiB of lines for {TITLES[model]}", figures, "100 MiB or less", grown <= 100)


def disk_mib(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=LINES)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres()) if options.postgres else None
        for model in TITLES:
            for step, more in ((book, [options.lines]), (pass_large, [])):
                ledger = {"AISOC_DATABASE_URL": postgres and postgres.create_database()}
                with BatchProvider() as provider, product(MEASURED_CORE, **provider.variables, **ledger) as server:
                    step(server, provider, model, *more)


if __name__ == "__main__":
    main()
