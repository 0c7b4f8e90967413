"""The reporting route and the callback, and who may say what."""

import json
import time

import pytest
from harness import TOKENS, ago, estimated, local, measured, reported, unpriced


def record(call_id, **fields):
    known = {"model": "openai/gpt-4o-mini", "model_group": "aisoc-summary", "custom_llm_provider": "openai"}
    return {"litellm_call_id": call_id, "status": "success", "startTime": time.time(), **known, **fields}


@pytest.mark.parametrize(
    ("call", "amount", "why"),
    [
        (measured(), "$0.42", "reported"),
        (local(), "$0.00", "self_hosted"),
        (local(resolved_model="qwen2:1.5b", provider="ollama"), "$0.00", "self_hosted"),
        (estimated(), "~$0.00036", "list_price"),
        (estimated(provider=None), "~$0.00036", "list_price"),
        (estimated(input_tokens=1200.0, output_tokens="300"), "~$0.00036", "list_price"),
        (estimated(model="prod", provider="azure", reply_model="gpt-4o-mini"), "~$0.00036", "list_price"),
        (estimated(model="text-embedding-3-small", output_tokens=None), "~$0.000024", "list_price"),
        (measured(0), "~$0.00036", "list_price"),
        (measured(status="cancelled"), "—", "no_usage"),
        (estimated(output_tokens=None), "—", "no_usage"),
        (estimated(input_tokens=0, output_tokens=0), "—", "no_usage"),
        (estimated(status="failed"), "—", "failed"),
        (estimated(provider="azure"), "—", "no_published_price"),
        (estimated(provider="ollama"), "—", "bypassed_gateway"),
        (estimated(reported_cost_usd=0), "—", "model_unknown"),
        (unpriced(reported_cost_usd=0), "—", "no_published_price"),
        (reported(provider="openai", **TOKENS), "—", "model_unknown"),
    ],
)
def test_the_server_classifies_what_is_reported(tenant, call, amount, why):
    tenant.report(call)
    stored = tenant.call(call)
    assert stored["display"]["amount"] == amount
    assert (stored["rule"] or stored["reason"]) == why


def test_sending_a_batch_again_changes_nothing(tenant):
    calls = [measured(run_id="r", case_id="k"), estimated(), unpriced()]
    tenant.report(*calls, *calls)
    once = tenant.read("/costs/dashboard")
    tenant.report(*calls)
    assert once["headline"]["total_calls"] == 3
    assert tenant.read("/costs/dashboard") == once


@pytest.mark.parametrize(
    "fault",
    [
        *[{"input_tokens": -1}, {"output_tokens": 10**12}, {"input_tokens": 1.5}, {"cache_read_tokens": 1201}],
        *[
            {"cache_write_tokens": 1201},
            {"reported_cost_usd": -0.1},
            {"reported_cost_usd": "NaN"},
            {"reported_cost_usd": 1e30},
        ],
        *[{"started_at": ago(days=-2)}, {"started_at": "yesterday"}, {"started_at": "0001-01-01T00:00:00+05:00"}],
        *[
            {"call_id": ""},
            {"call_id": "x" * 201},
            {"run_id": "a\0b"},
            {"model": None},
            {"status": "fine"},
            {"input_token": 5},
            {"other_usage": {"input": 1}},
        ],
    ],
    ids=lambda fault: next(iter(fault)),
)
def test_a_batch_is_refused_whole_naming_the_item_and_field(tenant, fault):
    reply = tenant.post("/api/v1/calls", json={"calls": [measured(), measured() | fault]})
    assert reply.status_code == 422
    assert "calls[1]" in reply.json()["detail"]
    assert next(iter(fault)) in reply.json()["detail"]
    assert tenant.calls() == []


@pytest.mark.parametrize("literal", ["NaN", "Infinity", "-Infinity", "1e999"])
def test_non_finite_money_is_named_even_though_it_is_not_json(tenant, literal):
    body = json.dumps({"calls": [measured(step="NaN"), measured(0.125)]}).replace("0.125", literal)
    reply = tenant.post("/api/v1/calls", content=body)
    assert reply.status_code == 422
    assert "calls[1].reported_cost_usd" in reply.json()["detail"]


def test_the_limits_of_a_batch(tenant):
    most = [local() for _ in range(10_000)]
    assert tenant.post("/api/v1/calls", json={"calls": [*most, local()]}).status_code == 413
    assert tenant.post("/api/v1/calls", content=b" " * (33 << 20)).status_code == 413
    for path in ("calls", "ingest/litellm", "investigations"):
        assert "nested" in tenant.post(f"/api/v1/{path}", content=b"[" * 201).json()["detail"]
    tenant.report(*most)
    assert tenant.headline()["measured_call_count"] == 10_000


def test_a_callback_keeps_its_good_records_and_counts_the_rest(tenant):
    records = [
        None,
        7,
        record("a", response_cost=0.5),
        {"status": "success"},
        record("b", startTime=1e300),
        record("c\0"),
    ]
    assert tenant.write("/ingest/litellm", records) == {"stored": 1, "rejected": 5, "conflicts": []}
    assert tenant.call("a")["total_cost_usd"] == 0.5


@pytest.mark.parametrize("by_a_shared_gateway", [False, True])
def test_a_callback_merges_with_a_reported_call_and_moves_its_sums(server, tenant, by_a_shared_gateway):
    call = estimated(model="aisoc-summary", resolved_model="openai/gpt-4o-mini", run_id="r", case_id="k")
    tenant.report(call)
    sender = server.tenant(scopes=["gateway"]) if by_a_shared_gateway else tenant
    sender.write("/ingest/litellm", [record(call["call_id"], response_cost=0.5)])
    board = tenant.read("/costs/dashboard")
    for figures in (board["headline"], *board["top_cases"], *board["by_model"], tenant.read("/investigations/r")):
        assert figures["display"] == {"amount": "$0.50", "note": "measured over 1 call"}


def test_an_ingest_key_cannot_lower_or_move_what_a_gateway_measured(server, tenant):
    server.tenant(tenant.name, ["gateway"]).write("/ingest/litellm", [record("dear", response_cost=30)])
    before = tenant.call("dear")
    tenant.report(measured(0.01, call_id="dear", cache_hit=True, started_at=ago(days=400)))
    tenant.write("/ingest/litellm", [record("dear", cache_hit=True, response_cost=0)])
    after = tenant.call("dear")
    assert (after["total_cost_usd"], after["started_at"]) == (30, before["started_at"])


def test_a_call_that_is_sent_again_with_another_cost_stands_and_is_listed(tenant):
    tenant.report(call := measured(50))
    assert tenant.write("/calls", {"calls": [call]})["conflicts"] == []
    assert tenant.write("/calls", {"calls": [call | {"reported_cost_usd": 90}]})["conflicts"] == [call["call_id"]]
    assert tenant.call(call)["total_cost_usd"] == 50


@pytest.mark.parametrize(("response_id", "moves"), [("chatcmpl-1", True), ("chatcmpl-2", False), (None, False)])
def test_a_gateways_record_moves_only_to_a_tenant_that_proves_it_saw_the_reply(server, tenant, response_id, moves):
    gateway, call = server.tenant(scopes=["gateway", "read"]), unpriced(response_id=response_id)
    callback = [record(call["call_id"], id="chatcmpl-1", response_cost=0.5)]
    gateway.write("/ingest/litellm", callback)
    tenant.report(call)
    gateway.write("/ingest/litellm", callback)
    assert (gateway.headline()["total_cost_usd"], tenant.headline()["total_cost_usd"]) == (
        (0, 0.5) if moves else (0.5, 0)
    )
    assert tenant.headline()["total_calls"] == 1


def test_an_earlier_attempt_is_a_call_of_the_same_tenant_and_run(server, tenant):
    call_id = tenant.chat("aisoc-summary", {"x-aisoc-run-id": "r"}).headers["x-aisoc-call-id"]
    server.tenant(scopes=["gateway"]).write(
        "/ingest/litellm", [record(call_id, aisoc_cost={"attempts": ["openai/gpt-4o"] * 2})]
    )
    assert sorted(call["reason"] or call["state"] for call in tenant.calls(run_id="r")) == [
        "measured",
        *["outcome_unknown"] * 2,
    ]


def test_a_gateways_record_carries_its_user_team_and_tags(tenant):
    tags = ["User-Agent: curl", "env:prod", "tier=1", "nightly", "x" * 300]
    tenant.write(
        "/ingest/litellm", [record("a", end_user="ada", request_tags=tags, metadata={"user_api_key_team_alias": "red"})]
    )
    call = tenant.call("a")
    assert (call["user"], call["tags"]) == ("ada", {"team": "red", "env": "prod", "tier": "1", "nightly": "true"})


def test_an_agent_cannot_report_its_own_proxied_call_as_free(server, tenant):
    reply = tenant.chat("aisoc-summary")
    call_id = reply.headers["x-aisoc-call-id"]
    for client in (tenant, server.tenant()):
        assert client.post("/api/v1/calls", json={"calls": [local(call_id=call_id)]}).status_code == 403
        assert client.write("/ingest/litellm", [record(call_id, cache_hit=True)]) == {
            "stored": 0,
            "rejected": 1,
            "conflicts": [],
        }
    assert tenant.call(reply)["total_cost_usd"] == 0.00036


def test_one_tenant_cannot_read_or_change_anothers(server, tenant):
    other, gateway = server.tenant(), server.tenant(scopes=["gateway"])
    tenant.report(mine := measured(run_id="r"))
    paths = [f"/api/v1/calls/{mine['call_id']}", f"/calls/{mine['call_id']}", "/investigations/r"]
    paths += [f"/api/v1/investigations/r{tail}" for tail in ("", "/events", "/summary.md", "/summary.pdf")]
    assert {other.get(path).status_code for path in paths} == {404}
    assert {other.post(f"/api/v1/investigations/r/{verb}", json={}).status_code for verb in ("finish", "close")} == {
        404
    }
    assert (other.calls(), other.read("/investigations"), other.headline()["total_calls"]) == ([], [], 0)
    other.report(mine | {"reported_cost_usd": 9})
    gateway.write("/ingest/litellm", [record(mine["call_id"], cache_hit=True)])
    assert tenant.headline()["total_cost_usd"] == 0.42
    assert other.headline()["total_cost_usd"] == 9


def test_each_scope_opens_only_its_own_routes(server):
    routes = {
        "ingest": ("POST", "/calls", {"calls": []}),
        "read": ("GET", "/calls", None),
        "admin": ("PUT", "/budget", {}),
    }
    for scope in ("call", *routes):
        client = server.tenant(scopes=[scope])
        statuses = {
            name: client.request(verb, f"/api/v1{path}", json=body).status_code
            for name, (verb, path, body) in routes.items()
        }
        assert statuses == {name: 200 if name == scope else 403 for name in routes}


def test_one_count_alone_is_kept_though_it_cannot_be_priced(tenant):
    tenant.report(call := estimated(output_tokens=None))
    assert (tenant.call(call)["input_tokens"], tenant.read("/budget")["hosted_tokens"]) == (1200, 1200)


def test_a_body_is_json_whatever_curl_calls_it(tenant):
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert tenant.post("/api/v1/investigations", content='{"run_id": "r"}', headers=form).json()["id"] == "r"
