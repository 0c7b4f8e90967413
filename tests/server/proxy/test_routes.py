"""What the proxy's door serves, for whom, and under which labels."""

import base64
import json
import threading
import time
import uuid

import pytest
from harness import chat
from standin import USAGE, Reply, named_events, responses

from aisoc_cost.cost import clock
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.upkeep import pruning

GEMINI = {"contents": [{"parts": [{"text": "Is this alert benign?"}]}]}


def respond(tenant, model="aisoc-summary", **more):
    return tenant.post("/v1/responses", json={"model": model, "input": "Is this alert benign?", **more})


def wrapped(response_id, more=""):
    """As LiteLLM gives an id out."""
    text = f"litellm:custom_llm_provider:openai;model_id:{'0' * 64};response_id:{response_id}{more}"
    return f"resp_{base64.b64encode(text.encode()).decode()}"


@pytest.mark.parametrize(
    ("path", "body", "answer"),
    [
        ("/v1/messages/count_tokens", chat("aisoc-detection"), "input_tokens"),
        ("/v1/responses/input_tokens", {"model": "aisoc-copilot", "input": "a"}, "input_tokens"),
        ("/v1beta/models/aisoc-summary:countTokens", GEMINI, "totalTokens"),
    ],
)
def test_counting_tokens_is_neither_recorded_nor_capped(tenant, path, body, answer):
    tenant.write("/budget", {"hard_usd": 0}, "PUT")
    assert tenant.post(path, json=body).json()[answer] == 1200
    assert tenant.calls() == []
    assert tenant.chat("aisoc-summary").status_code == 402


@pytest.mark.parametrize(
    ("path", "body", "sent_to"),
    [
        ("/v1/responses/compact", {"model": "aisoc-summary", "input": "a"}, "/v1/responses/compact"),
        ("/v1/models/aisoc-summary:generateContent", GEMINI, "/v1beta/models/aisoc-summary:generateContent"),
        ("/v1beta/models/aisoc-summary:streamGenerateContent?alt=sse", GEMINI, None),
        ("/v1beta/models/aisoc-summary:batchEmbedContents", {"requests": []}, None),
        ("/openai/deployments/aisoc-summary/chat/completions?api-version=1", chat("other"), "/v1/chat/completions"),
        ("/openai/deployments/aisoc-summary/embeddings", {"input": "a"}, "/v1/embeddings"),
        ("/openai/responses?api-version=1", {"model": "aisoc-summary", "input": "a"}, "/v1/responses"),
    ],
)
def test_each_metered_route_books_one_call_to_the_model_that_it_names(tenant, upstream, path, body, sent_to):
    tenant.post(path, json=body).raise_for_status()
    assert upstream.seen[-1].path == (sent_to or path.partition("?")[0])
    assert upstream.seen[-1].body.get("model", "aisoc-summary") == "aisoc-summary"
    assert [(call["model"], call["input_tokens"]) for call in tenant.calls()] == [("aisoc-summary", 1200)]


def test_geminis_errors_take_its_form(tenant):
    reply = tenant.post("/v1beta/models/aisoc-summary:streamGenerateContent", json=GEMINI)
    assert reply.json()["error"] | {"message": ""} == {"code": 400, "status": "INVALID_ARGUMENT", "message": ""}
    assert "alt=sse" in reply.text


def test_a_refusal_at_a_cap_is_a_400_for_codex_alone(tenant):
    tenant.write("/budget", {"hard_usd": 0}, "PUT")
    plain, codex = tenant.chat("aisoc-summary"), tenant.chat("aisoc-summary", {"originator": "codex_exec"})
    assert plain.status_code == 402
    assert codex.status_code == 400
    assert plain.json()["error"]["code"] == codex.json()["error"]["code"] == "deterministic_only"


def test_models_are_listed_and_described_as_far_as_the_key_may_call_them(server):
    agent = server.tenant(models=["aisoc-s*", "aisoc-copilot"])
    assert {model["id"] for model in agent.get("/v1/models").json()["data"]} == {"aisoc-summary", "aisoc-copilot"}
    assert agent.get("/v1/models/aisoc-copilot").json()["id"] == "aisoc-copilot"
    assert agent.get("/v1beta/models/aisoc-summary").json()["name"] == "models/aisoc-summary"
    assert [agent.get(f"/v1/models/{name}").status_code for name in ("aisoc-triage", "aisoc-sundry")] == [404, 404]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", chat("dear")),
        ("/v1/embeddings", {"model": "dear"}),
        ("/v1/responses/compact", {"model": "dear"}),
        ("/v1/messages/count_tokens", chat("dear")),
        ("/v1beta/models/dear:generateContent", {"model": "aisoc-summary"}),
        ("/openai/deployments/dear/chat/completions", chat("aisoc-summary")),
        ("/v1/chat/completions", chat("aisoc-copilot", models=["dear"])),
        ("/v1/messages", chat("aisoc-detection", fallbacks=[{"model": "dear"}])),
        ("/v1/messages", chat("aisoc-detection", tools=[{"type": "advisor_20260301", "model": "dear"}])),
        ("/v1/responses", {"model": "aisoc-summary", "tools": [{"type": "image_generation", "model": "dear"}]}),
    ],
)
def test_a_key_cannot_reach_another_model_by_any_route_or_body_key(server, path, body):
    agent = server.tenant(models=["aisoc-*"])
    reply = agent.post(path, json=body)
    assert reply.status_code == 403
    assert "may not call 'dear'. It may call aisoc-*" in reply.json()["error"]["message"]
    assert agent.calls() == []


@pytest.mark.parametrize(
    "tail", ["/../dear", "/%2e%2e/dear", "\\dear", ":generateContent#", ":generateContent?a=", ",dear"]
)
def test_a_name_that_could_lead_to_another_model_or_path_is_refused(server, tail):
    agent = server.tenant(models=["aisoc-*"])
    assert agent.chat(f"aisoc-summary{tail}").status_code == 400
    assert agent.calls() == []


def test_a_second_spelling_of_a_known_key_is_refused(tenant):
    assert "lower case" in tenant.chat("aisoc-copilot", MODEL="dear").json()["error"]["message"]


def test_a_provider_gets_the_clients_own_headers_and_keys_but_none_that_choose_an_account(server, upstream):
    own = {"x-codex-window-id": "1", "anthropic-beta": "b", "user-agent": "codex_exec/1", "session-id": "s"}
    accounts = (
        "openai-organization",
        "openai-project",
        "anthropic-workspace-id",
        "anthropic-user-profile-id",
        "cookie",
    )
    body = chat("aisoc-detection", fallbacks=[{"model": "aisoc-nl"}], key_of_next_year=1)
    server.tenant(models=["aisoc-*"]).post("/v1/messages", json=body, headers=own | dict.fromkeys(accounts, "other"))
    sent = upstream.seen[-1]
    assert own.items() <= sent.headers.items()
    assert sent.headers.keys().isdisjoint([*accounts, "authorization"])
    assert sent.body == body | {"model": "claude-haiku-4-5"}


@pytest.mark.parametrize("given_out", [str, wrapped, lambda own: own + "x" * 400], ids=["own", "wrapped", "encrypted"])
def test_only_its_maker_can_fetch_delete_or_build_on_a_response(server, tenant, upstream, given_out):
    response_id = given_out(f"resp_{uuid.uuid4().hex}")
    path, stored = f"/v1/responses/{response_id}", responses({"model": "m"}) | {"id": response_id}
    upstream.pages[f"{path}?include=a"] = stored
    respond(tenant, upstream.answers(Reply(stored)))
    other = server.tenant()
    # Reporting a call with its id gives no right to it.
    other.report({"call_id": "c", "started_at": "2026-12-01T00:00:00Z", "model": "m", "response_id": response_id[:200]})

    refused = [other.get(f"{path}?include=a"), other.delete(path), respond(other, previous_response_id=response_id)]
    assert [reply.status_code for reply in refused] == [404] * 3
    assert all("has made no response" in reply.text for reply in refused)
    assert tenant.get(f"{path}?include=a&api_base=b").json() == stored
    assert tenant.delete(path).json()["deleted"]
    assert len(tenant.calls()) == 1
    assert respond(tenant, previous_response_id=response_id).status_code == 200


def test_another_tenants_id_is_known_in_any_wrapping_and_an_unknown_one_is_left_to_the_provider(server, tenant):
    theirs = respond(server.tenant()).json()["id"]
    for spelling in (wrapped(theirs), wrapped(theirs, ";response_id:mine"), wrapped(theirs).removeprefix("resp_")):
        assert respond(tenant, previous_response_id=spelling).status_code == 404
    assert respond(tenant, previous_response_id="resp_pruned").status_code == 200
    assert tenant.get("/v1/responses/resp_pruned").status_code == 404


def interpreter(container):
    return {"tools": [{"type": "code_interpreter", "container": container}]}


def ran_code(container_id):
    return [{"type": "code_interpreter_call", "container_id": container_id}]


def wrapped_container(own):
    return (
        "cntr_"
        + base64.b64encode(f"litellm:custom_llm_provider:openai;model_id:1;container_id:{own}".encode()).decode()
    )


def stored_item(own):
    return {"store": True, "output": [{"type": "message", "id": own}]}


def wrote_file(own):
    result = {"type": "bash_code_execution_result", "content": [{"type": "bash_code_execution_output", "file_id": own}]}
    return {"content": [{"type": "bash_code_execution_tool_result", "content": result}]}


def says(block):
    return {"messages": [{"role": "user", "content": [block]}]}


STORES = {
    "conversation": ("responses", lambda own: {"conversation": {"id": own}}, lambda own: {"conversation": own}),
    "container": ("responses", lambda own: {"output": ran_code(own)}, interpreter),
    "unwrapped": ("responses", lambda own: {"output": ran_code(wrapped_container(own))}, interpreter),
    "wrapped": ("responses", lambda own: {"output": ran_code(own)}, lambda own: interpreter(wrapped_container(own))),
    "in the input": (
        "responses",
        lambda own: {"output": ran_code(own)},
        lambda own: interpreter({"type": "auto"}) | {"input": ran_code(own)},
    ),
    "Anthropic's": ("messages", lambda own: {"container": {"id": own}}, lambda own: {"container": {"id": own}}),
    "an item": ("responses", stored_item, lambda own: {"input": [{"type": "item_reference", "id": own}]}),
    "a bare item": ("responses", stored_item, lambda own: {"input": [{"id": own}]}),
    "an uploaded file": ("messages", wrote_file, lambda own: says({"type": "container_upload", "file_id": own})),
    "a document": ("messages", wrote_file, lambda own: says({"type": "document", "source": {"file_id": own}})),
    "streamed": (
        "messages",
        lambda own: named_events({"type": "message_delta", "delta": {"container": {"id": own}}, "usage": USAGE}),
        lambda own: {"container": own},
    ),
}


@pytest.mark.parametrize(("path", "reply", "naming"), STORES.values(), ids=STORES)
def test_what_a_provider_keeps_is_its_first_users_alone(server, tenant, upstream, path, reply, naming):
    own = f"cntr_{uuid.uuid4().hex}"
    tenant.post(f"/v1/{path}", json={"model": upstream.answers(Reply(reply(own)))}).raise_for_status()
    body = {"model": "aisoc-summary", **naming(own)}
    assert [one.post(f"/v1/{path}", json=body).status_code for one in (server.tenant(), tenant)] == [404, 200]


def test_a_file_is_found_however_its_key_is_spelt(server, tenant, upstream):
    own = f"file_{uuid.uuid4().hex}"
    tenant.post("/v1/messages", json={"model": upstream.answers(Reply(wrote_file(own)))}).raise_for_status()
    body = json.dumps({"model": "aisoc-summary", **says({"type": "container_upload", "file_id": own})})
    assert server.tenant().post("/v1/messages", content=body.replace("file_id", r"file\u005fid")).status_code == 404


def test_pruning_gives_nothing_to_another_tenant(own_server, upstream):
    server = own_server().start()
    tenant = server.tenant()
    response, container = (f"{kind}_{uuid.uuid4().hex}" for kind in ("resp", "cntr"))
    respond(tenant, model=upstream.answers(Reply({"id": response, "output": ran_code(container)})))
    assert len(tenant.calls()) == 1
    with server.database.read() as db:
        owner = tenants.named(db, tenant.name)
    assert pruning.prune(server.database, owner, clock.today() + 1) == 1
    for body in ({"previous_response_id": response}, interpreter(container)):
        assert [respond(one, **body).status_code for one in (server.tenant(), tenant)] == [404, 200]


@pytest.mark.parametrize("maker", ["ada", None])
def test_pruning_gives_nothing_to_a_colleague(own_server, upstream, maker):
    server = own_server().start()
    tenant = server.tenant()
    own, colleague = (server.tenant(tenant.name, ["call"], user=user) for user in (maker, "bo"))
    response = f"resp_{uuid.uuid4().hex}"
    respond(own, model=upstream.answers(Reply({"id": response})))
    assert len(tenant.calls()) == 1
    with server.database.read() as db:
        owner = tenants.named(db, tenant.name)
    assert pruning.prune(server.database, owner, clock.today() + 1) == 1
    assert respond(colleague, previous_response_id=response).status_code == 404
    assert respond(own, previous_response_id=response).status_code == 200


def test_a_colleague_cannot_use_a_users_container(server, tenant, upstream):
    ada, bo = (server.tenant(tenant.name, ["call"], user=user) for user in ("ada", "bo"))
    container = f"cntr_{uuid.uuid4().hex}"
    respond(ada, model=upstream.answers(Reply({"id": f"resp_{uuid.uuid4().hex}", "output": ran_code(container)})))
    assert [respond(one, **interpreter(container)).status_code for one in (bo, ada, tenant)] == [404, 200, 200]


def test_a_request_names_at_most_ten_thousand_containers(tenant):
    tools = [{"type": "code_interpreter", "container": f"cntr_{number}"} for number in range(10_001)]
    assert "more than 10,000" in respond(tenant, tools=tools).json()["error"]["message"]


def test_a_response_that_is_still_streaming_is_its_makers_alone(server, tenant, upstream):
    response_id, end = f"resp_{uuid.uuid4().hex}", threading.Event()
    model = upstream.answers(Reply([named_events({"type": "response.created", "response": {"id": response_id}}), end]))
    with tenant.stream("POST", "/v1/responses", json={"model": model, "input": "a", "stream": True}) as reply:
        parts = reply.iter_text()
        assert response_id in next(parts)
        statuses = [respond(one, previous_response_id=response_id).status_code for one in (server.tenant(), tenant)]
        end.set()
        list(parts)
    assert statuses == [404, 200]


def test_a_gateways_record_of_fetching_a_response_is_not_a_call(tenant):
    record = {"status": "success", "startTime": time.time(), "model": "openai/gpt-4o-mini"}
    records = [
        record | USAGE | {"litellm_call_id": kind, "call_type": kind} for kind in ("aget_responses", "aresponses")
    ]
    assert tenant.write("/ingest/litellm", records)["rejected"] == 0
    assert [call["call_id"] for call in tenant.calls()] == ["aresponses"]


def test_another_tenants_thread_cannot_be_continued(server, tenant):
    theirs = server.tenant().post("/v1/messages", json=chat("aisoc-detection")).json()["id"]
    thread = {"type": "continue", "previous_message_id": theirs}
    assert tenant.post("/v1/messages", json=chat("aisoc-detection", thread=thread)).status_code == 404


@pytest.mark.parametrize(
    ("headers", "body", "labels"),
    [
        ({"x-claude-code-session-id": "s"}, {}, {"run_id": "s"}),
        ({"session-id": "s", "x-aisoc-run-id": "r"}, {}, {"run_id": "r"}),
        ({"session-id": "s" * 201}, {}, {"run_id": None}),
        (
            {"x-aisoc-user": "ada", "x-aisoc-tags": "a=1, b=2"},
            {"user": "bo"},
            {"user": "ada", "tags": {"a": "1", "b": "2"}},
        ),
        ({}, {"user": "bo", "tags": ["env:prod"]}, {"user": "bo", "tags": {"env": "prod"}}),
        ({"x-litellm-customer-id": "cy", "x-litellm-tags": "night"}, {}, {"user": "cy", "tags": {"night": "true"}}),
    ],
)
def test_labels_come_from_headers_and_the_body(tenant, upstream, headers, body, labels):
    call = tenant.call(tenant.chat("aisoc-summary", headers, **body))
    assert {name: call[name] for name in labels} == labels
    assert "tags" not in upstream.seen[-1].body


def test_a_keys_labels_outrank_the_requests(server):
    agent = server.tenant(user="ada", tags={"team": "red"})
    call = agent.call(agent.chat("aisoc-summary", {"x-aisoc-user": "bo", "x-aisoc-tags": "team=blue,env=prod"}))
    assert (call["user"], call["tags"]) == ("ada", {"team": "red", "env": "prod"})


@pytest.mark.parametrize(
    ("headers", "body", "cause"),
    [
        ({"x-aisoc-tags": "red"}, {}, "name=value"),
        ({"x-aisoc-tags": ",".join(f"t{n}=1" for n in range(17))}, {}, "at most 16"),
        ({"x-aisoc-user": "u" * 201}, {}, "x-aisoc-user"),
        ({}, {"user": "u" * 201}, "`user`"),
    ],
)
def test_a_bad_label_is_refused_by_name(tenant, headers, body, cause):
    reply = tenant.chat("aisoc-summary", headers, **body)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]
    assert tenant.calls() == []


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/chat/completions", chat("aisoc-copilot")),
        ("/engines/aisoc-copilot/chat/completions", chat("ignored")),
        ("/azure/openai/deployments/aisoc-copilot/chat/completions", chat("ignored")),
        ("/openai_passthrough/v1/responses", {"model": "aisoc-copilot", "input": "a"}),
        ("/anthropic/v1/messages", chat("aisoc-detection", max_tokens=9)),
        ("/gemini/v1beta/models/aisoc-summary:generateContent", GEMINI),
        ("/models/aisoc-summary:generateContent", GEMINI),
    ],
)
def test_litellms_other_addresses_are_metered(tenant, path, body):
    assert tenant.call(tenant.post(path, json=body))["input_tokens"] == 1200


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/v1/realtime/sessions", "while it stays open"),
        ("/videos", "billed by a job"),
        ("/openai/v1/fine_tuning/jobs", "billed for training"),
        ("/v1/threads/runs", "An Assistant's runs"),
        ("/anthropic/v1/complete", "Only these routes are served"),
        ("/key/generate", "Not Found"),
    ],
)
def test_any_other_path_gets_an_error_in_json(tenant, path, cause):
    reply = tenant.post(path, json={})
    assert reply.status_code == 404
    assert cause in reply.json()["error"]["message"]


def test_a_colleague_who_sees_a_responses_id_cannot_read_it_or_build_on_it(server, tenant, upstream):
    ada, adas_other, bo = (server.tenant(tenant.name, ("call", "read"), user=user) for user in ("ada", "ada", "bo"))
    asked = {"model": "aisoc-summary", "input": "Is this alert benign?"}
    ada.post("/v1/responses", json=asked)
    (response_id,) = [call["response_id"] for call in bo.calls()]
    upstream.pages[path := f"/v1/responses/{response_id}"] = {"id": response_id, "object": "response"}
    following = asked | {"previous_response_id": response_id}
    assert bo.get(path).status_code == 404
    assert bo.delete(path).status_code == 404
    assert bo.post("/v1/responses", json=following).status_code == 404
    for allowed in (adas_other, tenant):
        assert allowed.get(path).status_code == 200
        assert allowed.post("/v1/responses", json=following).status_code == 200
