"""Calls that a plan covers."""

import pytest
from harness import Tenant, chat, estimated, measured, unpriced
from otlp import PROTOBUF, export, span


def plans_key(tenant):
    return Tenant(tenant.server, tenant.name, tenant.cli("keys", "create", "--subscription").strip())


def test_they_have_no_cost_and_trip_no_cap_but_are_compared_with_the_list(tenant):
    tenant.write("/budget", {"hard_usd": 0.0001, "hard_tokens": 100}, "PUT")
    with plans_key(tenant) as plan:
        plan.post("/v1/traces", content=export(span()), headers=PROTOBUF)
        plan.report(estimated(), measured())
        assert plan.chat("aisoc-copilot").status_code == 403
    assert [call["reason"] for call in tenant.calls()] == ["subscription"] * 3
    byok = tenant.read("/costs/dashboard")["byok_savings"]
    assert byok["subscription_call_count"] == 3
    assert byok["subscription_cost_usd"] == 0.00108
    assert byok["imputed_call_count"] == 0
    assert tenant.chat("aisoc-copilot").status_code == 200


def test_such_a_key_cannot_be_given_the_scope_call(tenant):
    assert "subscription" in tenant.cli("keys", "create", "--subscription", "--scope", "call", ok=False)


def test_such_a_key_cannot_take_the_cost_off_a_proxied_call(tenant):
    reply = tenant.chat("aisoc-summary")
    with plans_key(tenant) as plan:
        plan.post("/api/v1/calls", json={"calls": [estimated(call_id=reply.headers["x-aisoc-call-id"])]})
    assert tenant.call(reply)["total_cost_usd"] == 0.00036


@pytest.mark.parametrize(
    ("name", "login", "state"),
    [
        ("codex.sse_event", {"auth_mode": "Chatgpt"}, "not_measured"),
        ("codex.sse_event", {"auth_mode": "ApiKey"}, "estimated"),
        ("gemini_cli.api_response", {"auth_type": "oauth-personal"}, "not_measured"),
    ],
)
def test_an_agents_event_may_say_so_itself(tenant, name, login, state):
    values = {"event.name": name, "model": "gpt-4o-mini", "input_token_count": 1200, "output_token_count": 300} | login
    record = {"attributes": [{"key": key, "value": {"stringValue": str(value)}} for key, value in values.items()]}
    tenant.post("/v1/logs", json={"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]})
    assert [call["state"] for call in tenant.calls()] == [state]


def test_the_proxy_refuses_a_chatgpt_login(tenant):
    reply = tenant.post("/v1/chat/completions", json=chat("aisoc-copilot"), headers={"chatgpt-account-id": "a"})
    assert reply.status_code == 400
    assert tenant.calls() == []


def test_a_plans_calls_add_nothing_to_the_savings_of_calls_that_were_paid_for(tenant):
    # The write adds $0.125 to each call's list price.
    unread = {"model": "claude-opus-5", "provider": "anthropic", "input_tokens": 100_000, "cache_write_tokens": 100_000}
    tenant.report(*[estimated(**unread, step="triage") for _ in range(10)])
    plans_key(tenant).report(*[estimated(**unread, step="triage") for _ in range(30)])
    found = tenant.read("/costs/savings")
    assert found["saving"]["estimated_cost_usd"] == 1.25
    assert found["saving"]["unpriced_call_count"] == 30
    assert found["saved_by_caching"]["estimated_cost_usd"] == -1.25
    assert found["list_price"]["cache_write"]["estimated_cost_usd"] == 6.25


def test_a_plans_runs_do_not_make_one_of_a_few_paid_runs_a_runaway(tenant):
    tenant.report(measured(20, run_id="long"), measured(run_id="short"), measured(run_id="also-short"))
    plans_key(tenant).report(*[estimated(run_id=f"plan-{number}") for number in range(20)])
    assert tenant.read("/costs/savings")["findings"] == []


def test_a_what_if_counts_a_plans_calls_apart(tenant):
    tenant.report(estimated())
    plans_key(tenant).report(estimated(), estimated())
    found = tenant.read("/costs/what-if", as_tier="standard")
    assert found["would_cost"]["estimated_cost_usd"] == found["actual"]["estimated_cost_usd"] == 0.00036
    assert {part["reason"]: part["unpriced_call_count"] for part in found["left_out"]} == {"subscription": 2}


def test_a_charge_says_that_a_plan_covers_them_and_not_that_their_cost_is_unknown(server, tenant):
    december = {"started_at": "2026-12-10T12:00:00Z"}
    tenant.report(measured(**december), unpriced(**december))
    plans_key(tenant).report(estimated(**december), estimated(**december))
    server.cli("tenants", "set", tenant.name, "--markup", "10")
    assert "No cost is known for 1 call." in tenant.cli("statement", "close", "--month", "2026-12")
    left_out = [one["words"] for one in tenant.read("/statements/2026-12/charge")["left_out"]]
    assert left_out == ["1 call with no known cost", "2 calls covered by a subscription"]
