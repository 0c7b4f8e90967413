"""Whenever the server is killed, each line that the provider ran is booked once, and the hold lasts until then."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from batch_provider import ANTHROPICS, LINE_USD, OPENAIS, booked, make, path_of
from harness import Tenant, eventually

from aisoc_cost.batches.booking import LINES_PER_COMMIT, LISTED_WITHIN

LINES = 3 * LINES_PER_COMMIT


def holds(tenant):
    return tenant.read("/budget")["open_hold_count"]


def assert_booked_once(tenant, model, lines):
    assert Counter(call["state"] for call in booked(tenant)) == {"estimated": lines}
    assert tenant.headline()["estimated_cost_usd"] == pytest.approx(lines * LINE_USD[model])


@pytest.mark.parametrize("model", [OPENAIS, ANTHROPICS], ids=["openai", "anthropic"])
def test_the_server_is_killed_at_each_stage(own_server, provider, model):
    """One tenant's batch is at each stage, and each has a size of its own."""
    server = own_server(**provider.variables).start()
    unmade, unanswered, running, ended, half_booked = (server.tenant() for _ in range(5))
    with ThreadPoolExecutor() as pool:
        pauses = [provider.pause_at("receiving")]
        pool.submit(make, unmade, model, 1)
        assert pauses[-1].reached.wait(20)
        pauses.append(provider.pause_at("made"))
        pool.submit(make, unanswered, model, 2)
        assert pauses[-1].reached.wait(20)
        unanswered_id = list(provider.batches)[-1]
        running_id, ended_id, half_booked_id = (
            make(tenant, model, lines).json()["id"]
            for tenant, lines in ((running, 3), (ended, 4), (half_booked, LINES))
        )
        pauses.append(provider.pause_at("results"))
        provider.end(half_booked_id)
        half_booked.get(path_of(half_booked_id))
        eventually(lambda: half_booked.headline()["estimated_call_count"])
        provider.end(ended_id)
        assert half_booked.headline()["estimated_call_count"] < LINES
        server.kill()
        for pause in pauses:
            pause.go_on.set()
    with server.database.write() as db:
        # Spare the wait for a batch that was never made to show up in the provider's list.
        oldest = db.exec_driver_sql("SELECT call_id, started_at FROM open_calls ORDER BY started_at").first()
        earlier = f"replace(evidence, '{oldest.started_at}', '{oldest.started_at - LISTED_WITHIN}')"
        db.exec_driver_sql(f"UPDATE open_calls SET evidence = {earlier} WHERE call_id = '{oldest.call_id}'")
    server.start()
    assert_booked_once(half_booked, model, LINES)
    assert_booked_once(ended, model, 4)
    assert booked(unmade) == []
    assert [holds(unanswered), holds(running)] == [1, 1]
    provider.end(unanswered_id)
    provider.end(running_id)
    assert_booked_once(unanswered, model, 2)
    assert_booked_once(running, model, 3)
    assert "Every total matches" in half_booked.cli("db", "verify")
    assert "Traceback" not in server.output, server.output


def test_any_replica_finishes_a_batch_and_two_at_once_book_it_once(own_server, provider, postgres):
    variables = provider.variables | {"AISOC_DATABASE_URL": postgres.create_database()}
    servers = [own_server(**variables).start() for _ in range(3)]
    first = servers[0].tenant()
    batch_id = make(first, ANTHROPICS, LINES).json()["id"]
    servers[0].kill()
    provider.end(batch_id)
    others = [Tenant(server, first.name, first.key) for server in servers[1:]]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda tenant: tenant.delete(path_of(batch_id)), others))
    assert batch_id not in provider.batches
    assert_booked_once(others[0], ANTHROPICS, LINES)
