"""Which route a call takes, what happens when an attempt fails, and that no attempt is billed twice or lost."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import chat, eventually
from standin import USAGE, Reply, chunk, messages, named_events, responses, sse
from standin import chat as chat_reply

from aisoc_cost.server.proxy.exchange import BUSY_STREAMS

UNCOUNTED = sse(chunk("benign", model="a"), chunk(finish="stop", model="a"), "[DONE]")
TOOL = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}


@pytest.fixture
def agent(gateway_server):
    return gateway_server.tenant()


@pytest.fixture
def attempts(upstream, monkeypatch):
    """Gives gpt-4.1-nano these replies in turn, and then good ones. Returns a view of the models asked for."""

    def script(*replies):
        left, first = list(replies), len(upstream.seen)
        monkeypatch.setitem(
            upstream.scripts, "gpt-4.1-nano", lambda body: left.pop(0) if left else Reply(chat_reply(body))
        )
        return lambda: [seen.body["model"] for seen in upstream.seen[first:]]

    return script


def error(status, code=None, **headers):
    return Reply({"error": {"message": "No.", "type": "invalid_request_error", "code": code}}, headers, status)


@pytest.mark.parametrize(
    ("model", "more", "route"),
    [
        ("aisoc-summary", {}, "direct"),
        ("gpt-5", {"max_tokens": 77, "tools": [TOOL], "user": "ada"}, "direct"),
        ("hosted_vllm/qwen", {"top_k": 3}, "direct"),
        ("aisoc-report", {}, "gateway: it translates the call for anthropic"),
        ("aisoc-triage", {}, "gateway: it translates the call for ollama_chat"),
        ("azure/gpt-4o", {}, "direct"),
        ("deepseek/deepseek-chat", {"reasoning_effort": "low"}, "gateway: it rewrites `reasoning_effort` for deepseek"),
        ("drops", {}, "gateway: it drops parameters"),
        ("drops", {"next_years_key": 1}, "direct"),
        ("long-prompts", {}, "gateway: it has fallbacks of a kind that only it can choose"),
        ("gateway/openai/gpt-4o", {}, "gateway: it applies the setting `timeout`"),
        ("aisoc-copilot", {}, "pinned: AISOC_MODEL_PIN_COPILOT"),
    ],
)
def test_a_call_says_which_route_it_took_and_why(agent, model, more, route):
    reply = agent.chat(model, **more)
    assert reply.status_code == 200
    assert agent.call(reply)["evidence"]["route"] == route


@pytest.mark.parametrize(
    ("path", "model", "more"),
    [
        ("chat/completions", "openai/gpt-5", {"max_tokens": 77, "tools": [TOOL]}),
        ("chat/completions", "mistral/mistral-large-latest", {"stream": True, "max_completion_tokens": 9}),
        ("chat/completions", "discounted", {"stream": True, "temperature": 0.3}),
        ("chat/completions", "xai/grok-4.3", {"stream": True}),
        ("chat/completions", "dated-azure", {"stream": False}),
        ("chat/completions", "with-defaults", {"temperature": 0.9}),
        ("messages", "anthropic/claude-sonnet-4-6", {"max_tokens": 9, "stream": False}),
    ],
)
def test_a_plain_call_is_sent_and_priced_as_the_gateway_would(agent, upstream, monkeypatch, path, model, more):
    # Mistral takes no `stream_options`, and counts every stream.
    counted = {"stream_options": {"include_usage": True}}
    monkeypatch.setitem(upstream.scripts, "mistral-large-latest", lambda body: Reply(chat_reply(body | counted)))
    seen, calls, headers = [], [], ("authorization", "x-api-key", "api-key", "openai-organization", "x-house")
    for asked in (model, f"gateway/{model}"):
        calls.append(agent.post(f"/v1/{path}", json=chat(asked, **more)))
        seen.append((upstream.seen[-1].path, upstream.seen[-1].body, list(map(upstream.seen[-1].headers.get, headers))))
    assert agent.call(calls[0])["evidence"]["route"] == "direct"
    # Azure's own client repeats the key as a bearer.
    seen[1][2][0] = None if model == "dated-azure" else seen[1][2][0]
    assert seen[0] == seen[1]
    eventually(lambda: agent.call(calls[1])["evidence"]["source"] == "callback")
    direct, gateway = map(agent.call, calls)
    assert direct["state"] == gateway["state"] == "measured"
    assert direct["total_cost_usd"] == gateway["total_cost_usd"]


def test_remembered_rates_follow_each_calls_own_counts(agent, attempts):
    for asked, cached in ((5_000, 0), (5_100, 0), (6_000, 4_000), (300, 0)):
        usage = {"prompt_tokens": asked, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": cached}}
        attempts(Reply(chat_reply({"model": "gpt-4.1-nano"}, usage)))
        reply = agent.chat("gpt-4.1-nano")
        usd = ((asked - cached) * 0.1 + cached * 0.025 + 100 * 0.4) / 1e6
        assert float(reply.headers["x-litellm-response-cost"]) == pytest.approx(usd, abs=1e-12)


def test_a_plain_reply_names_its_model_and_gives_a_cost_only_if_measured(agent):
    names = ("x-litellm-model-name", "x-litellm-response-cost")
    assert {
        model: [agent.chat(model).headers.get(name) for name in names]
        for model in ("aisoc-summary", "aisoc-hunt", "aisoc-copilot", "aisoc-triage")
    } == {
        "aisoc-summary": ["openai/gpt-4o-mini", "0.00036"],
        "aisoc-hunt": ["openai/quasar-preview", None],
        "aisoc-copilot": ["openai/gpt-4o-mini", None],
        "aisoc-triage": ["ollama_chat/qwen2:1.5b", "0.0"],
    }


def test_a_call_with_a_key_that_the_gateway_may_not_get_keeps_the_providers_answer(agent, attempts):
    asked = attempts(error(400))
    assert agent.chat("openai/gpt-4.1-nano", next_years_key=1).status_code == 400
    assert asked() == ["gpt-4.1-nano"]


def settled(agent, reply):
    """Wait for the callback, if the call went through the gateway."""
    if agent.call(reply)["evidence"]["route"] != "direct":
        eventually(lambda: agent.call(reply)["evidence"]["sources"].get("report") == "callback")


@pytest.mark.parametrize("way", ["", "gateway/"])
@pytest.mark.parametrize("status", [429, 503])
def test_a_refusal_is_tried_again_as_the_same_call(agent, attempts, way, status):
    asked = attempts(error(status, **{"retry-after": "0"}))
    reply = agent.chat(f"{way}openai/gpt-4.1-nano")
    assert reply.status_code == 200
    assert asked() == ["gpt-4.1-nano"] * 2
    settled(agent, reply)
    assert [call["state"] for call in agent.calls()] == ["measured"]


@pytest.mark.parametrize("way", ["", "gateway/"])
@pytest.mark.parametrize("stream", [False, True])
def test_an_overloaded_anthropic_is_tried_again_as_the_same_call(agent, upstream, monkeypatch, way, stream):
    left = [Reply({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, status=529)]
    monkeypatch.setitem(
        upstream.scripts, "claude-haiku-4-5", lambda body: left.pop() if left else Reply(messages(body))
    )
    reply = agent.post("/v1/messages", json=chat(f"{way}anthropic/claude-haiku-4-5", max_tokens=9, stream=stream))
    assert reply.status_code == 200
    assert left == []
    settled(agent, reply)
    assert [call["state"] for call in agent.calls()] == ["measured"]


@pytest.mark.parametrize(("wait", "sent"), [("0", 3), ("60", 1)])
def test_the_proxy_retries_twice_at_most_and_never_after_a_long_wait(agent, attempts, wait, sent):
    asked = attempts(*[error(429, **{"retry-after": wait})] * 3)
    reply = agent.chat("openai/gpt-4.1-nano")
    assert (reply.status_code, reply.headers["retry-after"]) == (429, wait)
    assert len(asked()) == sent


def test_a_call_that_was_never_sent_falls_back_as_the_same_call(agent):
    agent.chat("unreachable")
    (call,) = agent.calls()
    assert (call["resolved_model"], call["state"]) == ("openai/gpt-4o-mini", "measured")


def test_each_fallback_takes_its_own_route(agent, attempts):
    asked = attempts(error(401))
    reply = agent.chat("falls-back-to-claude")
    assert agent.call(reply)["evidence"]["route"] == "gateway: it translates the call for anthropic"
    assert asked() == ["gpt-4.1-nano", "claude-sonnet-4-5"]


@pytest.mark.parametrize("status", [400, 404, 422])
def test_the_gateway_gets_one_try_at_a_call_that_the_provider_refused(agent, attempts, status):
    attempts(error(status))
    reply = agent.chat("openai/gpt-4.1-nano")
    assert agent.call(reply)["evidence"]["route"] == f"gateway: the provider answered {status} on the direct route"
    assert [call["state"] for call in agent.calls()] == ["measured"]


def test_if_that_try_fails_too_the_caller_gets_the_providers_own_words(agent, attempts):
    asked = attempts(error(400), error(429))
    reply = agent.chat("openai/gpt-4.1-nano")
    assert (reply.status_code, reply.json()) == (400, error(400).body)
    assert asked() == ["gpt-4.1-nano"] * 2
    assert len(agent.calls()) == 1


@pytest.mark.parametrize("way", ["", "gateway/"])
@pytest.mark.parametrize("failure", [error(500), Reply({"id": "x"}, cut=True)], ids=["500", "cut"])
def test_by_default_nothing_else_is_tried_again(agent, attempts, way, failure):
    asked = attempts(failure)
    assert agent.chat(f"{way}openai/gpt-4.1-nano").status_code >= 400
    assert asked() == ["gpt-4.1-nano"]
    assert len(agent.calls()) == 1


@pytest.mark.parametrize("way", ["", "gateway/"])
@pytest.mark.parametrize(
    ("failure", "calls"),
    [(error(500), 2), (Reply({"id": "x"}, cut=True), 2), (error(401), 1)],
    ids=["500", "cut", "401"],
)
def test_an_attempt_before_a_fallback_is_a_call_if_it_may_have_been_billed(agent, attempts, way, failure, calls):
    asked = attempts(failure)
    reply = agent.chat(f"{way}falls-back")
    settled(agent, reply)
    assert asked() == ["gpt-4.1-nano", "gpt-4o-mini"]
    assert agent.call(reply)["resolved_model"] == "openai/gpt-4o-mini"
    models = sorted(call["resolved_model"] for call in agent.calls())
    assert models == ["openai/gpt-4.1-nano", "openai/gpt-4o-mini"][-calls:]
    assert agent.headline()["total_cost_usd"] == 0.00036


@pytest.mark.parametrize(("failures", "measured"), [(2, 1), (3, 0)])
def test_each_retry_that_the_operator_asked_for_is_a_call(agent, attempts, failures, measured):
    asked = attempts(*[error(500)] * failures)
    agent.chat("retries")
    eventually(lambda: len(agent.calls()) == 3)
    assert len(asked()) == 3
    assert agent.headline()["measured_call_count"] == measured


def test_a_direct_stream_that_is_cut_has_a_floor_and_no_figure(agent, attempts):
    attempts(Reply([sse(chunk("word " * 50)), 0.05], cut=True))
    reply = agent.chat("gpt-4.1-nano", stream=True)
    assert "The provider openai broke off its stream" in reply.text
    assert agent.call(reply)["state"] == "not_measured"
    assert agent.call(reply)["evidence"]["floor_usd"] > 0


@pytest.mark.parametrize(("text", "copies"), [("word ", 6_000), ("word ", 600_000), ("слово ", 300_000)])
def test_a_cut_streams_floor_has_its_prompts_text_at_any_size(agent, attempts, text, copies):
    attempts(Reply([sse(chunk("word")), 0.05], cut=True))
    file = {"type": "file", "file": {"file_data": "A" * 600_000}}
    messages = [{"role": "user", "content": [file, {"type": "text", "text": text * copies}]}]
    reply = agent.post("/v1/chat/completions", content=json.dumps(chat("gpt-4.1-nano", messages=messages, stream=True)))
    cached_usd = 0.025e-6
    assert agent.call(reply)["evidence"]["floor_usd"] == pytest.approx(len(text) * copies / 6 * cached_usd, rel=0.01)


@pytest.mark.parametrize("path", ["generateContent", "streamGenerateContent?alt=sse"])
def test_a_call_translated_from_geminis_api_is_one_call_of_its_tenant(agent, path):
    reply = agent.post(f"/v1beta/models/gpt-4o:{path}", json={"contents": [{"parts": [{"text": "Benign?"}]}]})
    assert agent.call(reply)["resolved_model"] == "openai/gpt-4o"
    eventually(lambda: agent.call(reply)["evidence"]["source"] == "callback")
    assert [call["total_cost_usd"] for call in agent.calls()] == [0.006]


@pytest.mark.parametrize(
    ("path", "model", "tool"),
    [
        ("messages", "aisoc-triage", {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-4-5"}),
        ("messages", "gpt-4o", {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-4-5"}),
        ("responses", "aisoc-report", {"type": "file_search", "vector_store_ids": ["vs_1"]}),
    ],
)
def test_a_tool_that_the_gateway_would_run_with_calls_of_its_own_is_refused(agent, upstream, path, model, tool):
    earlier, body = (
        len(upstream.seen),
        chat(model, max_tokens=9) if path == "messages" else {"model": model, "input": "a"},
    )
    reply = agent.post(f"/v1/{path}", json=body | {"tools": [tool]})
    assert reply.status_code == 400
    assert "cannot be metered" in reply.text
    assert upstream.seen[earlier:] == agent.calls() == []


def test_the_gateway_downloads_no_tokenizer(agent, upstream):
    """The stand-in plays the model hub too."""
    reply = agent.chat("gateway/groq/llama-3.3-70b-versatile", stream=True)
    eventually(lambda: agent.call(reply)["evidence"]["source"] == "callback")
    assert not [seen.path for seen in upstream.seen if "tokenizer" in seen.path]


@pytest.mark.parametrize("way", ["", "gateway/"])
def test_both_routes_give_out_the_providers_response_id_and_can_fetch_it(agent, upstream, monkeypatch, way):
    made = responses({"model": "gpt-4.1-nano"})
    monkeypatch.setitem(upstream.scripts, "gpt-4.1-nano", Reply(made))
    monkeypatch.setitem(upstream.pages, f"/responses/{made['id']}", made)
    reply = agent.post("/v1/responses", json={"model": f"{way}openai/gpt-4.1-nano", "input": "Benign?"})
    assert reply.json()["id"] == made["id"]
    assert agent.get(f"/v1/responses/{made['id']}").json()["id"] == made["id"]
    later = agent.chat("aisoc-triage")
    eventually(lambda: agent.call(later)["evidence"]["source"] == "callback")
    assert len(agent.calls()) == 2


@pytest.mark.parametrize(
    ("path", "model", "body", "reply"),
    [
        ("responses", "gateway/deepseek/deepseek-chat", {"input": "Benign?", "stream": True}, UNCOUNTED),
        ("messages", "mistral/mistral-large-latest", chat("", max_tokens=9, stream=True), UNCOUNTED),
        ("embeddings", "gemini/gemini-embedding-001", {"input": "Benign?"}, {"embeddings": [{"values": [0.1]}]}),
    ],
)
def test_counts_guessed_for_a_translated_call_give_no_figure(agent, upstream, monkeypatch, path, model, body, reply):
    for scripted in (model.rpartition("/")[2], "/models/gemini-embedding-001:batchEmbedContents"):
        monkeypatch.setitem(upstream.scripts, scripted, Reply(reply))
    answer = agent.post(f"/v1/{path}", json=body | {"model": model})
    assert answer.status_code == 200
    assert agent.call(answer)["state"] == "not_measured"
    eventually(lambda: agent.call(answer)["evidence"]["source"] == "callback")
    assert (agent.call(answer)["state"], agent.call(answer)["evidence"]["doubt"]) == ("not_measured", "guessed_counts")


@pytest.mark.parametrize("end", ["", named_events({"type": "error", "error": {"code": 500}})], ids=["silence", "error"])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", chat("gemini/gemini-2.5-pro", stream=True)),
        ("/v1/messages", chat("gemini/gemini-2.5-pro", stream=True, max_tokens=99)),
        (
            "/v1beta/models/gateway/gemini/gemini-2.5-pro:streamGenerateContent?alt=sse",
            {"contents": [{"parts": [{"text": "a"}]}]},
        ),
    ],
    ids=["chat", "messages", "gemini"],
)
def test_the_running_counts_of_a_stream_that_ended_early_give_no_figure(agent, upstream, monkeypatch, path, body, end):
    so_far = {"promptTokenCount": 1200, "candidatesTokenCount": 1, "totalTokenCount": 1201}
    first = {"candidates": [{"content": {"role": "model", "parts": [{"text": "benign"}]}}], "usageMetadata": so_far}
    monkeypatch.setitem(upstream.scripts, "/models/gemini-2.5-pro:streamGenerateContent", Reply(sse(first) + end))
    reply = agent.post(path, json=body)
    assert agent.call(reply)["state"] == "not_measured"
    eventually(lambda: agent.call(reply)["evidence"]["source"] == "callback")
    assert agent.call(reply)["state"] == "not_measured"
    assert agent.call(reply)["evidence"]["floor_usd"] > 0


def test_dense_streams_on_a_busy_server_arrive_whole_and_are_measured(agent, upstream, monkeypatch):
    all_open, earlier = threading.Event(), len(upstream.seen)
    words = [piece for number in range(20) for piece in (sse(chunk(f"<{number}>")), 0.002)]
    end = sse(chunk(finish="stop"), chunk(choices=[], usage=USAGE), "[DONE]")
    monkeypatch.setitem(upstream.scripts, "gpt-4.1-nano", Reply([all_open, *words, end]))
    with ThreadPoolExecutor(BUSY_STREAMS + 10) as pool:
        replies = [pool.submit(agent.chat, "gpt-4.1-nano", stream=True) for _ in range(BUSY_STREAMS + 10)]
        eventually(lambda: len(upstream.seen) - earlier == len(replies))
        all_open.set()
    assert {tuple(re.findall(r"<(\d+)>", reply.result().text)) for reply in replies} == {tuple(map(str, range(20)))}
    eventually(lambda: agent.headline()["measured_call_count"] == len(replies))
