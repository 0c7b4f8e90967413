"""Three replicas on one PostgreSQL, behind PgBouncer in transaction mode."""

import json
import signal
from contextlib import ExitStack, closing

import pytest
from harness import Tenant, eventually
from load import CALLS, Gateway, Load, end_leases, nano, start_together, status_of


@pytest.fixture(scope="module")
def gateway():
    with Gateway() as running:
        yield running


@pytest.fixture(scope="module")
def replicas(new_server, postgres, gateway):
    with ExitStack() as stack:
        url = stack.enter_context(postgres.behind_pgbouncer())
        variables = {"AISOC_DATABASE_URL": url, "LLM_GATEWAY_URL": gateway.url, "AISOC_LOG_FORMAT": "json"}
        yield start_together([stack.enter_context(closing(new_server(**variables))) for _ in range(3)])


def test_they_start_and_migrate_at_once_and_make_one_first_key(replicas):
    assert sum(replica.output.count("Key and sign-in link") for replica in replicas) == 1
    assert replicas[0].cli("keys", "list", "--tenant", "default").count(" live") == 1
    assert {file.name for replica in replicas for file in replica.data_dir.iterdir()} >= {"first-key.txt"}
    assert not any((replica.data_dir / "ledger.db").exists() for replica in replicas)


def test_logs_are_json_lines(replicas):
    (line,) = (json.loads(line) for line in replicas[0].output.splitlines() if "Ready on" in line)
    assert line.keys() == {"time", "level", "logger", "message"}
    assert (line["level"], line["message"]) == ("info", f"Ready on {replicas[0].url}")


def test_a_revoked_key_stops_on_each(replicas):
    key = replicas[0].tenant().key
    clients = [Tenant(replica, "", key) for replica in replicas]
    assert [client.get("/api/v1/budget").status_code for client in clients] == [200] * 3
    replicas[1].cli("keys", "revoke", key)
    eventually(lambda: [client.get("/api/v1/budget").status_code for client in clients] == [401] * 3, seconds=10)


def test_racing_on_one_cap_overshoots_by_less_than_one_call(replicas, gateway):
    load, cap_usd = Load(gateway, *replicas, callers=24, batches=False), CALLS / 1_000
    load.tenant.write("/budget", {"hard_usd": cap_usd}, "PUT")
    with load:
        load.meets(402)
    assert not load.audit()
    overshoot = sum(load.served.values()) - nano(cap_usd)
    print(f"overshoot {overshoot} nano-dollars, most expensive call {max(load.served.values())}")
    assert 0 <= overshoot < max(load.served.values())


def test_the_others_file_the_calls_of_one_that_is_killed(replicas, gateway):
    with Load(gateway, *replicas, callers=18) as load:
        load.flows()
        with load.call_in_flight(replicas[2]):
            replicas[2].kill()
        load.flows(*replicas[:2])
    end_leases(replicas[0])
    load.servers = replicas[:2]
    try:
        assert {call["reason"] for call in load.audit().values()} == {"outcome_unknown"}
    finally:
        replicas[2].start()


def test_one_that_is_stopped_drains_and_leaves_nothing_unknown(replicas, gateway):
    with Load(gateway, *replicas) as load:
        load.flows()
        with load.call_in_flight(replicas[2]) as reply:
            replicas[2].process.send_signal(signal.SIGTERM)
            eventually(lambda: status_of(replicas[2], "/readyz") == 503)
        assert reply.result().status_code == 200
        assert replicas[2].process.wait(60) == 0
        load.flows(*replicas[:2])
    assert status_of(replicas[2], "/readyz") is None
    load.servers = replicas[:2]
    assert not load.audit()
