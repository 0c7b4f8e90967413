"""The scope `own`: which keys get it, and what it shows of runs."""

import random

import pytest
from harness import Tenant, ago, eventually, measured, unpriced

from aisoc_cost.ledger import own_runs


@pytest.fixture
def ada(server, tenant):
    with Tenant(server, tenant.name, tenant.cli("keys", "create", "--user", "ada").strip()) as client:
        yield client


def run_ids(client, **asked):
    reply = client.get("/api/v1/investigations", params=asked)
    cursor = reply.headers.get("x-next-cursor")
    return [run["id"] for run in reply.json()] + (run_ids(client, **asked | {"cursor": cursor}) if cursor else [])


def test_a_key_with_a_user_sees_only_their_calls_until_it_is_given_read(tenant, ada):
    tenant.report(measured(1, user="ada"), measured(20, user="bo"), measured(300))
    assert ada.headline()["total_cost_usd"] == 1
    assert ada.calls(user="bo") == []
    assert ada.calls(without="user") == []
    key_id = tenant.read("/keys")[-1]["id"]
    tenant.server.cli("keys", "set", key_id, "--scope", "call", "--scope", "ingest", "--scope", "read")
    eventually(lambda: ada.headline()["total_cost_usd"] == 321)
    assert "needs a user" in tenant.cli("keys", "create", "--scope", "own", ok=False)


def test_a_shared_run_shows_each_only_their_part_and_their_own_notes(server, tenant, ada):
    bo = server.tenant(tenant.name, ["ingest", "own"], user="bo")
    ada.write("/investigations", {"run_id": "r", "alert_summary": "Ada's alert"})
    bo.report(measured(20, run_id="r", case_id="Bo's case", started_at=ago(hours=2)))
    ada.report(measured(1, run_id="r", started_at=ago(hours=1)))
    for client, words in ((bo, "Bo's thought"), (ada, "Ada's thought")):
        client.write("/investigations/r/events", {"events": [{"kind": "thought", "summary": words}]})
    his = bo.get("/api/v1/investigations/r/summary.md").text
    assert "$20.00" in his
    assert "Ada" not in his
    hers = ada.get("/api/v1/investigations/r/summary.md").text
    assert "$1.00" in hers
    assert "s alert" in hers
    assert ada.read("/investigations/r/events")["total"] == 1
    assert (
        "Bo's thought" not in ada.write("/investigations/r/close", {"analyst_note": "Ada's note"})["summary_markdown"]
    )
    assert "Ada" not in bo.get("/api/v1/investigations/r/summary.md").text
    assert "s note" in tenant.get("/api/v1/investigations/r/summary.md").text


@pytest.mark.parametrize("started", [True, False], ids=["started", "only called"])
def test_a_member_cannot_change_a_colleagues_run_even_after_calling_into_it(server, tenant, ada, started):
    bo = server.tenant(tenant.name, ["ingest", "own"], user="bo")
    if started:
        bo.write("/investigations", {"run_id": "r"})
    bo.report(measured(run_id="r"))
    ada.report(measured(run_id="r", started_at=ago(hours=1)))
    ada.write("/investigations", {"run_id": "r"})
    for path, body in (("/r/close", {}), ("/r/finish", {}), ("", {"run_id": "r", "alert_summary": "mine"})):
        assert ada.post(f"/api/v1/investigations{path}", json=body).status_code == 403, path
    assert tenant.read("/investigations/r")["status"] == "running"
    assert tenant.write("/investigations/r/close", {})["status"] == "closed"


def test_a_member_can_finish_a_run_whose_calls_are_all_theirs(ada):
    ada.report(measured(run_id="r"))
    assert ada.write("/investigations/r/finish", {"verdict": "benign"})["verdict"] == "benign"


def test_calling_into_a_run_does_not_show_the_notes_that_it_had(tenant, ada):
    tenant.write("/investigations", {"run_id": "r", "case_id": "secret", "alert_summary": "secret"})
    tenant.write("/investigations/r/finish", {"verdict": "secret"})
    assert ada.write("/investigations", {"run_id": "r"}) == {"id": "r"}
    ada.report(measured(run_id="r"))
    assert "secret" not in ada.get("/api/v1/investigations/r/summary.md").text
    assert run_ids(ada, verdict="secret") == run_ids(ada, case_id="secret") == []


def test_own_runs_page_by_their_own_first_call_and_their_own_cost(tenant, ada):
    chance, first, cost, calls = random.Random(3), {}, {}, []
    for minutes in range(1, 1_500):
        run, user, usd = f"r{chance.randrange(400)}", chance.choice(["ada", "ada", "bo"]), chance.choice([1, 2, 3])
        calls.append(measured(usd, run_id=run, user=user, started_at=ago(minutes=minutes)))
        if user == "ada":
            first[run], cost[run] = minutes, cost.get(run, 0) + usd
    tenant.report(*calls, unpriced(user="ada"))
    # There are more of them than are looked at first.
    assert len(cost) > own_runs._CANDIDATES[0]
    assert run_ids(ada, limit=150) == sorted(first, key=first.get)
    assert run_ids(ada, limit=150, sort="cost") == sorted(cost, key=lambda run: (cost[run], run), reverse=True)


def test_own_runs_of_a_past_period_are_those_that_started_in_it_with_all_their_cost(tenant, ada):
    made = [("before", 9, 50), ("before", 5, 50), ("long", 5, 1), ("long", 0, 9), ("short", 5, 2), ("after", 0, 99)]
    tenant.report(*(measured(usd, run_id=run, user="ada", started_at=ago(days=days)) for run, days, usd in made))
    days = {"from": ago(days=6)[:10], "to": ago(days=4)[:10]}
    assert run_ids(ada, sort="cost", **days) == ["long", "short"]
    assert run_ids(ada, sort="cost", month="2020-01") == []
