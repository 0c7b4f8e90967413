"""Things break under load, and the ledger is then compared with what the gateway served."""

import json
import random
import resource
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from harness import chat, eventually, measured
from load import ALIAS, CALLS, Gateway, Load, end_leases, record, start_together, status_of
from postgres import Postgres
from standin import Reply, chunk, sse

from aisoc_cost.ledger import tenants


@pytest.fixture(scope="module")
def gateway():
    with Gateway() as running:
        yield running


@pytest.fixture(scope="module")
def server(new_server, gateway):
    with closing(new_server(LLM_GATEWAY_URL=gateway.url, AISOC_MAX_OPEN_CALLS=16)) as shared:
        yield shared.start()


def unfinished_request(tenant, path, body, missing=0):
    """A client that sends all but the end of its request, and reads nothing."""
    connection, raw = socket.create_connection(("127.0.0.1", tenant.server.port)), json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nhost: x\r\nx-api-key: {tenant.key}\r\ncontent-length: {len(raw) + missing}\r\n\r\n"
    connection.sendall(head.encode() + raw)
    return connection


def test_kill_9_loses_no_call_that_reached_the_gateway_and_no_acknowledged_batch(server, gateway):
    with Load(gateway, server) as load:
        for _ in range(1 + CALLS // 200):
            load.flows()
            with load.call_in_flight(server):
                server.kill()
            server.start()
        load.flows()
    end_leases(server)
    assert {call["reason"] for call in load.audit().values()} == {"outcome_unknown"}


def test_calls_fail_while_the_gateway_is_dead_and_flow_when_it_is_back(own_server):
    with Gateway() as dying:
        server = own_server(LLM_GATEWAY_URL=dying.url).start()
        with ExitStack() as stack, Load(dying, server) as load:
            load.flows()
            with load.call_in_flight(server):
                dying.kill()
            load.meets(502)
            stack.enter_context(dying.revived())
            load.flows()
    assert {call["reason"] for call in load.audit().values()} == {"outcome_unknown"}


def test_a_server_that_an_outside_gateway_reports_to_waits_for_its_last_callback(own_server, gateway):
    server = own_server(LLM_GATEWAY_URL=gateway.url).start()
    with server.tenant() as tenant:
        tenant.write("/ingest/litellm", [])
        began = time.monotonic()
        tenant.chat(ALIAS, user="0")
    assert server.stop() == 0
    assert time.monotonic() - began > 2


def test_a_full_disk_refuses_calls_and_loses_none(own_server, gateway):
    server = own_server(LLM_GATEWAY_URL=gateway.url, AISOC_DATABASE_URL=None).start()
    unlimited = resource.RLIM_INFINITY
    with Load(gateway, server) as load:
        load.flows()
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (16_384, unlimited))
        load.meets(503)
        refusal = load.tenant.chat(ALIAS, user="0")
        assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "2")
        assert "The ledger cannot be written" in refusal.json()["error"]["message"]
        assert load.tenant.headline()["measured_call_count"] > 0
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        load.flows()
    assert not load.audit()

    # With no call to fail, it must still not say that it is ready until it can write.
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, unlimited))
    assert load.tenant.chat(ALIAS, user="0").status_code == 503
    for _ in range(5):
        time.sleep(0.45)
        assert status_of(server, "/healthz") == 200
        assert status_of(server, "/readyz") == 503
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    eventually(lambda: status_of(server, "/readyz") == 200)


def test_a_ledger_that_hangs_refuses_calls_instead_of_hanging_them(server, gateway):
    with Load(gateway, server) as load, server.tenant() as probe:
        load.flows()
        with server.database.write() as db:
            tenants.lock(db, [tenants.named(db, load.tenant.name).id])
            load.meets(503)
            assert status_of(server, "/readyz") == 503
            assert probe.get("/api/v1/calls", timeout=10).status_code == 200
        load.flows()
    assert not load.audit()


def test_postgres_restarts_and_then_fails_over_to_its_standby(own_server, gateway):
    with Postgres() as primary:
        url = primary.create_database()
        with Postgres(standby_of=primary) as standby:
            # The standby comes first, so a replica has to find out which of the two takes writes.
            url = url.replace("@", f"@127.0.0.1:{standby.port},")
            replicas = start_together([own_server(LLM_GATEWAY_URL=gateway.url, AISOC_DATABASE_URL=url) for _ in "ab"])
            with Load(gateway, *replicas) as load:
                for recover in (primary.start, standby.promote):
                    load.flows()
                    primary.stop("immediate")
                    load.meets(503)
                    assert status_of(replicas[0], "/healthz") == 200
                    assert status_of(replicas[0], "/readyz") == 503
                    recover()
                load.flows()
            assert not load.audit()


def test_streams_cut_at_either_end_get_no_figure_until_the_gateway_gives_one(server, gateway, monkeypatch):
    monkeypatch.setattr(gateway, "cut_every", 3)
    with Load(gateway, server) as load:
        # Under a cap, a stream that its caller leaves would be read to its end.
        load.tenant.delete("/api/v1/budget")
        load.hang_up_every = 5
        load.flows()
        eventually(lambda: {"unknown", "cancelled"} <= {call["status"] for call in load.tenant.calls()}, 60)
    eventually(lambda: not load.tenant.calls(reason="in_flight"))
    floors = load.tenant.read("/budget")["floors"]
    assert {call["status"] for call in load.audit().values()} == {"unknown", "cancelled"}
    assert floors["at_least_call_count"] > 0
    assert load.tenant.read("/budget")["floors"]["at_least_call_count"] == 0


def test_callbacks_replayed_and_reordered_change_no_figure(server, gateway):
    def replay():
        served = list(load.served.items())[-CALLS:]
        load.post_callbacks([record(*call, status) for call in served for status in ("success", "failure", "success")])

    with Load(gateway, server) as load:
        for _ in range(3):
            load.flows()
            replay()
    replay()
    assert not load.audit()


def test_a_client_that_stops_reading_holds_up_nobody(server, gateway):
    endless = gateway.answers(Reply([sse(chunk("x" * 100_000))] * 400))
    with (
        server.tenant() as slow,
        unfinished_request(slow, "/v1/chat/completions", chat(endless, stream=True, user="0")),
    ):
        eventually(slow.calls)
        with Load(gateway, server) as load:
            load.flows()
        assert not load.audit()
        assert slow.calls()[0]["status"] == "pending"
    with server.tenant(slow.name) as slow:
        eventually(lambda: slow.calls()[0]["status"] == "cancelled")
        assert slow.read("/budget")["open_hold_count"] == 0


def test_clients_that_stop_sending_do_not_block_their_tenants_batches(server):
    with server.tenant() as tenant, ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(unfinished_request(tenant, "/api/v1/calls", {"calls": [measured()]}, missing=1))
        tenant.headline()
        assert tenant.post("/api/v1/calls", json={"calls": [measured()]}, timeout=15).status_code == 200
        assert len(tenant.calls()) == 1


def test_one_tenants_flood_is_refused_or_queued_while_another_is_served(server, gateway):
    release, stop = threading.Event(), threading.Event()
    stuck = gateway.answers(Reply({}, delay=release))

    def flood():
        while not stop.is_set():
            noisy.report(*(measured() for _ in range(200)))

    with server.tenant() as noisy, ThreadPoolExecutor(32) as pool:
        calls = [pool.submit(noisy.chat, stuck, user="0") for _ in range(24)]
        eventually(lambda: sum(call.done() for call in calls) == 8 and len(noisy.calls()) == 16)
        batches = [pool.submit(flood) for _ in range(8)]
        try:
            with Load(gateway, server) as load:
                load.flows()
        finally:
            stop.set()
            release.set()
        assert sorted(call.result().status_code for call in calls) == [200] * 16 + [429] * 8
        assert [batch.exception() for batch in batches] == [None] * 8
    assert set(load.statuses) == {200}
    assert not load.audit()


def test_a_call_with_the_longest_names_is_stored(server, gateway):
    """PostgreSQL has a limit on the size of an index's row."""

    def long():
        return "".join(chr(random.randrange(0x20000, 0x2A6D0)) for _ in range(200))

    call = measured(model=long(), resolved_model=long(), run_id=long(), case_id=long(), user=long(), step=long())
    with server.tenant() as tenant:
        reply = tenant.post("/api/v1/calls", json={"calls": [call]})
        assert reply.status_code == 200
        assert len(tenant.calls()) == 1
        assert status_of(server, "/readyz") == 200
