"""No way of stopping a server, or of upgrading under it, loses the cost of an answered call."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from harness import eventually
from postgres import Postgres
from standin import USAGE, Reply

from aisoc_cost.ledger.migrations import REVISIONS, VERSION_TABLE

CALLS = 20
PRICED = {"x-litellm-model-name": "openai/house-1", "x-litellm-response-cost": "0.003"}


@pytest.fixture(scope="module")
def own_postgres():
    with Postgres() as running:
        yield running


@contextmanager
def down(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


@contextmanager
def frozen(postgres):
    pids = [int((postgres.data / "postmaster.pid").read_text().split()[0])]
    pids += [pid for (pid,) in postgres.execute("SELECT pid FROM pg_stat_activity WHERE datname LIKE 'test%'")]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@contextmanager
def told_to_stop_during(outage, tenant, upstream):
    """Calls are answered while the ledger is out, and then the server gets SIGTERM."""
    answer, server, earlier = threading.Event(), tenant.server, len(upstream.seen)
    model = upstream.answers(Reply({"usage": USAGE}, PRICED, delay=answer))
    with ThreadPoolExecutor(CALLS) as pool:
        replies = [pool.submit(tenant.chat, model) for _ in range(CALLS)]
        eventually(lambda: sum(seen.body.get("model") == model for seen in upstream.seen[earlier:]) == CALLS)
        with outage:
            answer.set()
            assert [reply.result().status_code for reply in replies] == [200] * CALLS
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: f"keeps {CALLS} calls for the next start" in server.output)
            yield


def assert_all_are_measured(tenant):
    budget = tenant.read("/budget")
    assert budget["spend"]["measured_call_count"] == CALLS
    assert budget["open_hold_count"] == 0
    assert not list(tenant.server.data_dir.glob("unfiled-*"))


@pytest.mark.parametrize(("outage", "then", "status"), [(down, signal.SIGKILL, -9), (frozen, signal.SIGINT, 0)])
def test_calls_that_the_ledger_cannot_take_wait_on_disk(own_server, own_postgres, upstream, outage, then, status):
    server = own_server(
        cold=True, AISOC_DATABASE_URL=own_postgres.create_database(), AISOC_BUDGET_HARD_USD=10_000
    ).start()
    tenant = server.tenant()
    with told_to_stop_during(outage(own_postgres), tenant, upstream):
        assert server.stop(then) == status
    server.start()
    assert_all_are_measured(tenant)


def test_a_stopping_server_waits_for_the_ledger_to_come_back(own_server, own_postgres, upstream):
    server = own_server(cold=True, AISOC_DATABASE_URL=own_postgres.create_database()).start()
    tenant = server.tenant()
    with told_to_stop_during(down(own_postgres), tenant, upstream):
        assert server.process.poll() is None
    assert server.process.wait(20) == 0
    assert not list(server.data_dir.glob("unfiled-*"))
    server.start()
    assert_all_are_measured(tenant)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_nothing_migrates_a_ledger_that_an_older_server_is_using(own_server, own_postgres, kind):
    server = own_server(AISOC_DATABASE_URL=own_postgres.create_database() if kind == "postgresql" else None).start()
    tenant = server.tenant()
    # To every other process, the server is now one of the first version.
    with server.database.write() as db:
        db.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '{REVISIONS[0]}'")
    assert "An older server is using this ledger" in server.cli("keys", "list", ok=False)
    assert tenant.call(tenant.chat("aisoc-report"))["state"] == "measured"
