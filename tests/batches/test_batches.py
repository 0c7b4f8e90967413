"""Providers' batches through the real clients: their lines, their holds, their owners, and what is booked."""

import codecs
import json
import re
from collections import Counter

import anthropic
import openai
import pytest
import yaml
from batch_provider import (
    ANTHROPICS,
    LINE_USD,
    OPENAIS,
    anthropic_line,
    booked,
    jsonl,
    make,
    openai_line,
    path_of,
    upload,
)
from gateways import deployment
from harness import ROOT, ago, eventually

from aisoc_cost.batches.making import CHECKED_FIRST

CASES = {case["name"]: case for case in map(json.loads, (ROOT / "tests/data/batch-results.jsonl").open())}
BOTH = pytest.mark.parametrize("model", [OPENAIS, ANTHROPICS], ids=["openai", "anthropic"])
SECRET = "the-prompt-of-a-night-batch"


@pytest.fixture(scope="module")
def server(new_server, provider):
    """Two roles are pinned, and the real gateway has the other names."""
    own = {"api_base": f"{provider.url}/v1", "api_key": "sk-openai"}
    models = [
        deployment(provider, "gpt-*", "openai/gpt-*", **own),
        deployment(provider, "claude-*", "anthropic/claude-*"),
    ]
    models += [deployment(provider, "openai/*", "openai/*", **own)]
    models += [deployment(provider, "other-account", "openai/gpt-5.4", **own | {"api_key": "sk-other"})]
    models += [deployment(provider, "balanced", f"openai/gpt-{one}", **own) for one in ("4o", "4.1")]
    shared = new_server(LLM_GATEWAY_URL=None, **provider.variables)
    shared.data_dir.mkdir()
    (shared.data_dir / "gateway.yaml").write_text(yaml.safe_dump({"model_list": models}))
    yield shared.start()
    shared.close()
    assert "Traceback" not in shared.output, shared.output


def openai_client(tenant):
    return openai.OpenAI(base_url=f"{tenant.server.url}/v1", api_key=tenant.key)


def anthropic_client(tenant):
    return anthropic.Anthropic(base_url=tenant.server.url, api_key=tenant.key)


def outcomes(calls):
    return Counter(call["reason"] or call["state"] for call in calls)


def test_openais_client_runs_a_batch_from_its_file_to_its_deletion(tenant, provider):
    client, lines = openai_client(tenant), [openai_line(number, "gpt-5.4", SECRET) for number in range(3)]
    life = {"anchor": "created_at", "seconds": 3_600}
    file = client.files.create(file=("night.jsonl", jsonl(lines)), purpose="batch", expires_after=life)
    assert file.filename == "night.jsonl"
    assert provider.fields[file.id]["expires_after[seconds]"] == "3600"
    asked = {"input_file_id": file.id, "endpoint": "/v1/chat/completions", "completion_window": "24h"}
    batch = client.batches.create(**asked, extra_headers={"x-aisoc-run-id": "night", "x-aisoc-tags": "team=red"})
    assert provider.lines[batch.id] == lines
    (held,) = tenant.calls()
    assert held["evidence"]["route"] == "batch: 3 lines, in progress at OpenAI"
    assert client.batches.cancel(batch.id).status == "cancelling"
    provider.end(batch.id)
    output_id = client.batches.retrieve(batch.id).output_file_id
    for _ in range(3):
        assert client.files.content(output_id).content == provider.files[output_id]
    assert [one.id for one in client.batches.list()] == [batch.id]
    assert [one.id for one in client.files.list(limit=1)] == [output_id, file.id]
    assert [one.id for one in client.files.list(purpose="batch")] == [file.id]
    assert client.files.delete(output_id).deleted
    assert [one.id for one in client.files.list()] == [file.id]
    line = {"state": "estimated", "estimated_cost_usd": LINE_USD[OPENAIS], "run_id": "night", "tags": {"team": "red"}}
    line |= {"started_at": held["started_at"], "model": "gpt-5.4"}
    assert [{key: call[key] for key in line} for call in tenant.calls()] == [line] * 3
    assert {call["evidence"]["service_tier"] for call in tenant.calls()} == {"batch"}
    stored = (path.read_bytes() for path in tenant.server.folder.rglob("*") if path.is_file())
    assert not any(SECRET.encode() in data for data in stored)


def test_anthropics_client_runs_a_batch_and_never_sends_our_key_to_the_provider(tenant, provider):
    batches = anthropic_client(tenant).messages.batches
    batch = batches.create(requests=[anthropic_line("a")])
    assert provider.lines[batch.id] == [anthropic_line("a", "claude-haiku-4-5")]
    with pytest.raises(anthropic.BadRequestError, match="still in progress"):
        batches.delete(batch.id)
    assert batches.cancel(batch.id).processing_status == "canceling"
    provider.end(batch.id)
    assert [line.result.message.content[0].text for line in batches.results(batch.id)] == ["benign"]
    assert [one.id for one in batches.list()] == [batch.id]
    batches.delete(batch.id)
    assert [call["estimated_cost_usd"] for call in tenant.calls()] == [LINE_USD[ANTHROPICS]]
    assert tenant.key not in str(provider.seen)


def test_each_line_of_a_mixed_batch_is_booked_under_its_own_model(tenant, provider):
    models = {"a": "claude-haiku-4-5", "b": "claude-sonnet-4-5"}
    batch = anthropic_client(tenant).messages.batches.create(requests=[anthropic_line(*one) for one in models.items()])
    provider.end(batch.id)
    costs = {call["model"]: call["estimated_cost_usd"] for call in booked(tenant)}
    assert costs == {"claude-haiku-4-5": 0.00135, "claude-sonnet-4-5": 0.00405}


@pytest.mark.parametrize(
    ("url", "model", "usd"),
    [("/v1/responses", "gpt-5.4", 0.00375), ("/v1/embeddings", "openai/text-embedding-3-small", 0.000012)],
)
def test_a_batch_may_be_in_another_of_openais_apis(tenant, provider, url, model, usd):
    tenant.write("/budget", {"hard_usd": 100}, "PUT")
    file = upload(tenant, [openai_line(1) | {"url": url, "body": {"model": model, "input": "Benign?"}}]).json()
    provider.end(tenant.post("/v1/batches", json={"input_file_id": file["id"]}).raise_for_status().json()["id"])
    assert [call["estimated_cost_usd"] for call in booked(tenant)] == [usd]


def test_a_batch_of_moderations_is_free_and_passes_under_a_cap(tenant, provider):
    tenant.write("/budget", {"hard_usd": 1}, "PUT")
    body = {"model": "openai/omni-moderation-latest", "input": "Benign?"}
    file = upload(tenant, [openai_line(1) | {"url": "/v1/moderations", "body": body}]).json()
    batch = tenant.post("/v1/batches", json={"input_file_id": file["id"]}).raise_for_status().json()
    reply = {"status_code": 200, "body": {"id": "modr-1", "model": "omni-moderation-latest", "results": []}}
    provider.end(batch["id"], output=jsonl([{"custom_id": "1", "response": reply}]))
    tenant.get(path_of(batch["id"]))
    assert eventually(lambda: tenant.calls(state="measured"))[0]["total_cost_usd"] == 0


@pytest.mark.parametrize("status", ["completed", "expired", "cancelled"])
def test_openais_recorded_results_have_their_true_cost(tenant, provider, status):
    file = upload(tenant, [openai_line(f"r{number}") for number in range(1, 6)]).json()
    batch = tenant.post("/v1/batches", json={"input_file_id": file["id"]}).json()
    output, errors = (CASES[f"batch-openai-{kind}"]["response"]["body"].encode() for kind in ("output", "errors"))
    provider.end(batch["id"], status, output=output, errors=errors)
    tenant.get(path_of(batch["id"]))
    errors = Counter(call["error"] for call in booked(tenant))
    assert errors == Counter([None, None, "batch_expired", "400 invalid_request_error", f"batch_{status}"])
    assert tenant.headline()["estimated_cost_usd"] == CASES["batch-openai-output"]["expect"]["cost_usd"]


def test_anthropics_recorded_results_have_their_true_cost(tenant, provider):
    case = CASES["batch-anthropic-partial"]
    batch = tenant.post("/v1/messages/batches", json={"requests": list(map(anthropic_line, "abcd"))}).json()
    provider.end(batch["id"], output=case["response"]["body"].encode())
    tenant.get(path_of(batch["id"]))
    errors = Counter(call["error"] for call in booked(tenant))
    assert errors == Counter([None, "invalid_request_error", "batch_canceled", "batch_expired"])
    assert tenant.headline()["estimated_cost_usd"] == case["expect"]["cost_usd"]


@BOTH
@pytest.mark.parametrize("gone", ["results", "batch"])
def test_results_that_vanish_leave_calls_of_unknown_outcome(tenant, provider, monkeypatch, model, gone):
    batch_id = make(tenant, model).json()["id"]
    monkeypatch.setattr(provider, "files", Vanishing(provider.files))
    provider.end(batch_id) if gone == "results" else provider.batches.pop(batch_id)
    assert outcomes(booked(tenant)) == {"outcome_unknown": 3}


class Vanishing(dict):
    def __contains__(self, _):
        return False


@BOTH
def test_a_batch_that_the_provider_refuses_holds_and_books_nothing(tenant, provider, monkeypatch, model):
    monkeypatch.setattr(provider, "refusal", 429)
    assert make(tenant, model).status_code == 429
    assert tenant.read("/budget")["open_hold_count"] == 0
    assert tenant.calls() == []


@BOTH
def test_a_batch_that_was_made_in_spite_of_an_error_is_found_and_booked(tenant, provider, monkeypatch, model):
    monkeypatch.setattr(provider, "refusal", 500)
    assert make(tenant, model, 7).status_code == 500
    provider.end(list(provider.batches)[-1])
    assert outcomes(booked(tenant)) == {"estimated": 7}


@pytest.mark.parametrize(("model", "most"), [(OPENAIS, 0.88), (ANTHROPICS, 0.29)])
def test_a_batch_holds_its_budget_and_one_that_cannot_fit_is_refused_with_its_most(tenant, provider, model, most):
    def create():
        if model == ANTHROPICS:
            return anthropic_client(tenant).messages.batches.create(requests=list(map(anthropic_line, range(100))))
        file_id = upload(tenant, list(map(openai_line, range(100)))).json()["id"]
        asked = {"endpoint": "/v1/chat/completions", "completion_window": "24h"}
        return openai_client(tenant).batches.create(input_file_id=file_id, **asked)

    # A line holds its bytes and 2,048 more tokens in, and 300 out, each at the highest of the model's batch rates.
    tenant.write("/budget", {"hard_usd": most * 1.5}, "PUT")
    first, earlier = create(), len(provider.batches)
    with pytest.raises((openai.APIStatusError, anthropic.APIStatusError), match=rf"402.*could cost up to ~\${most}"):
        create()
    assert len(provider.batches) == earlier
    assert f"~${most}" in tenant.get("/budgets").text
    for page in ("/budgets", "/calls"):
        assert "100 lines, in progress at" in tenant.get(page).text
    provider.end(first.id, "expired", answered=1)
    assert outcomes(booked(tenant)) == {"estimated": 1, "failed": 99}
    assert create().id in provider.batches


def test_a_persons_page_shows_what_their_batch_holds_of_their_allowance(server, tenant):
    tenant.write("/budgets?each=user", {"hard_usd": 100}, "PUT")
    ada, bo = (server.tenant(tenant.name, ["call", "own"], user=user) for user in ("ada", "bo"))
    anthropic_client(ada).messages.batches.create(requests=list(map(anthropic_line, range(100))))
    held = re.search(r">(~\$[\d.]+)</td>", tenant.get("/budgets").text)[1]
    assert f"in progress hold {held} and " in ada.get("/me").text
    assert "in progress hold" not in bo.get("/me").text


def test_a_day_with_an_open_batch_is_not_pruned(tenant, server):
    make(tenant, OPENAIS)
    (held,) = tenant.calls()
    with server.database.write() as db:
        stored = db.exec_driver_sql(f"SELECT evidence FROM open_calls WHERE call_id = '{held['call_id']}'").scalar()
        older = json.dumps(json.loads(stored) | {"started_at": json.loads(stored)["started_at"] - 3 * 86_400 * 10**6})
        db.exec_driver_sql(f"UPDATE open_calls SET evidence = '{older}' WHERE call_id = '{held['call_id']}'")
    assert "batch in progress" in tenant.cli("db", "prune", "--before", ago(days=1)[:10], ok=False)


@BOTH
def test_a_services_batch_is_kept_from_the_tenants_people(server, tenant, provider, model):
    service, ada = (server.tenant(tenant.name, ["call"], user=user) for user in (None, "ada"))
    path = path_of(batch_id := make(service, model).json()["id"])
    assert ada.get(path).status_code == 404
    assert ada.get(path.rpartition("/")[0]).json()["data"] == ada.get("/v1/files").json()["data"] == []
    assert service.get(path).status_code == 200
    provider.end(batch_id)


@BOTH
def test_a_batch_and_its_files_are_their_owners_alone(server, tenant, provider, model):
    ada, colleague = (server.tenant(tenant.name, ["call"], user=user) for user in ("ada", "bob"))
    batch_id = make(ada, model).json()["id"]
    provider.end(batch_id)
    batch, path = ada.get(path_of(batch_id)).json(), path_of(batch_id)
    files = [batch[name] for name in ("input_file_id", "output_file_id") if name in batch]
    reads = [path, *(f"/v1/files/{one}{action}" for one in files for action in ("", "/content"))]
    reads += [batch["results_url"]] if model == ANTHROPICS else []
    changes = [("POST", f"{path}/cancel"), ("DELETE", f"/v1/files/{files[0]}" if files else path)]
    for other in (colleague, server.tenant(tenant.name, ["call", "read"]), server.tenant()):
        for method, refused in [*(("GET", one) for one in reads), *changes]:
            assert other.request(method, refused).status_code == 404, refused
        assert other.get(path.rpartition("/")[0]).json()["data"] == other.get("/v1/files").json()["data"] == []
        for file_id in files:
            assert other.post("/v1/batches", json={"input_file_id": file_id}).status_code == 404
            naming = [{"role": "user", "content": [{"type": "file", "file": {"file_id": file_id}}]}]
            assert other.chat(OPENAIS, messages=naming).status_code == 404
            assert upload(other, [openai_line(1, messages=naming)]).status_code == 404
    for allowed in (ada, tenant):
        assert {allowed.get(one).status_code for one in reads} == {200}
    assert {call["user"] for call in booked(tenant)} == {"ada"}


def test_a_batch_takes_only_a_file_that_came_through_the_proxy(tenant, provider):
    file_id = provider.add_file(jsonl([openai_line(1)]), "batch")["id"]
    assert "uploaded through this proxy" in tenant.post("/v1/batches", json={"input_file_id": file_id}).text


def test_a_key_makes_a_batch_only_of_models_that_it_may_call(server, tenant):
    limited = server.tenant(tenant.name, models=["gpt-4*"])
    assert (
        "Line 2 of the batch: This key may not call" in upload(limited, [openai_line(1, "gpt-4o"), openai_line(2)]).text
    )
    assert make(limited, ANTHROPICS).status_code == 403
    file_id = upload(tenant, [openai_line(1)]).json()["id"]
    assert limited.post("/v1/batches", json={"input_file_id": file_id}).status_code == 403


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "no lines"),
        ([openai_line(1), openai_line(1)], "Line 2 of the batch: An earlier line has the same `custom_id`"),
        ([openai_line(1), openai_line(2, "other-account")], "other-account is at another account"),
        ([openai_line(1, "balanced")], "several deployments"),
        ([openai_line(1, ANTHROPICS)], "is a model at anthropic"),
        ([openai_line(1) | {"url": "/v1/videos"}], "'/v1/videos' cannot be metered"),
        ([{"custom_id": "1", "method": "POST", "url": "/v1/responses"}], "Line 1 of the batch has no `body`"),
        (jsonl([openai_line(1)]) + b'{"custom_id": ', "Line 2 of the batch is not a valid request"),
        (jsonl([openai_line(1)]).decode().encode("utf-16"), "Line 1 of the batch is not a valid request"),
    ],
    ids=["empty", "repeated", "accounts", "balanced", "provider", "route", "no-body", "cut", "utf-16"],
)
def test_a_bad_file_is_refused_with_its_cause_before_the_provider_gets_any_of_it(tenant, provider, content, message):
    earlier = len(provider.files)
    reply = upload(tenant, content)
    assert reply.status_code == 400
    assert message in reply.json()["error"]["message"]
    assert len(provider.files) == earlier


def test_only_a_batchs_file_can_be_uploaded(tenant):
    assert "purpose=batch" in upload(tenant, [openai_line(1)], "fine-tune").text
    assert "purpose=batch" in tenant.post("/v1/files", json={}).text


def test_a_file_may_be_saved_as_windows_does(tenant, provider):
    lines = [openai_line(number, "gpt-4o") for number in range(2)]
    saved = codecs.BOM_UTF8 + jsonl(lines).replace(b"\n", b"\r\n\r\n").rstrip()
    assert list(map(json.loads, provider.files[upload(tenant, saved).json()["id"]].splitlines())) == lines


@BOTH
def test_a_long_batch_streams_through_and_is_broken_off_if_it_turns_out_bad(server, tenant, provider, model):
    text, lines = 'a "long" {prompt}\n' * 30_000, CHECKED_FIRST // 500_000 + 4
    batch_id = make(tenant, model, lines, text=text).json()["id"]
    assert [(line.get("body") or line["params"])["messages"][0]["content"] for line in provider.lines[batch_id]] == [
        text
    ] * lines
    earlier = len(provider.batches), len(provider.files)
    if model == OPENAIS:
        assert (
            upload(tenant, [openai_line(number % lines, text=text) for number in range(lines + 1)]).status_code == 400
        )
    else:
        tenant.write("/budget", {"hard_usd": 0.01}, "PUT")
        assert make(tenant, model, lines, text=text).status_code == 402
    assert (len(provider.batches), len(provider.files)) == earlier


def test_only_a_pinned_role_takes_a_batch_past_the_gateways_guardrails(own_server, provider):
    server = own_server(LLM_GATEWAY_URL=None, **provider.variables)
    blocked = {"guardrail": "litellm_content_filter", "mode": "pre_call", "default_on": True}
    config = {
        "model_list": [deployment(provider, "night", "openai/gpt-5.4")],
        "guardrails": [{"guardrail_name": "secrets", "litellm_params": blocked}],
    }
    server.data_dir.mkdir()
    (server.data_dir / "gateway.yaml").write_text(yaml.safe_dump(config))
    tenant = server.start().tenant()
    refused = upload(tenant, [openai_line(1, "night")])
    assert refused.status_code == 400
    assert "would skip the gateway's guardrails" in refused.text
    assert upload(tenant, [openai_line(1)]).status_code == 200
