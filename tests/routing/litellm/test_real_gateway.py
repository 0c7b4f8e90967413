"""The real LiteLLM, driven by the real clients, on direct routes and through it."""

import anthropic
import openai
import pytest
from harness import chat, eventually
from standin import Reply, chunk, sse

SECRET = "the-prompt-is-4f9c2a"
ASK = [{"role": "user", "content": SECRET}]


@pytest.fixture
def agent(gateway_server):
    return gateway_server.tenant()


@pytest.fixture(params=["", "gateway/"], ids=["direct", "gateway"])
def way(request):
    return request.param


def openai_client(agent):
    return openai.OpenAI(base_url=f"{agent.server.url}/v1", api_key=agent.key, max_retries=0)


def figure(agent):
    (call,) = agent.calls()
    return call["state"], call["display"]["amount"], call["total_cost_usd"] + call["estimated_cost_usd"]


def called_back(agent):
    return eventually(lambda: [call for call in agent.calls() if call["evidence"]["source"] == "callback"])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("aisoc-summary", ("measured", "$0.00036", 0.00036)),
        ("gateway/openai/gpt-4o-mini", ("measured", "$0.00036", 0.00036)),
        ("aisoc-triage", ("measured", "$0.00", 0)),
        ("aisoc-hunt", ("not_measured", "—", 0)),
        ("aisoc-copilot", ("estimated", "~$0.00036", 0.00036)),
    ],
)
def test_openai_chat(agent, model, stream, expected):
    reply = openai_client(agent).chat.completions.create(model=model, messages=ASK, stream=stream)
    text = (
        "".join(part.choices[0].delta.content or "" for part in reply) if stream else reply.choices[0].message.content
    )
    assert text == "benign"
    assert figure(agent) == expected


def test_callbacks_change_no_true_figure(agent):
    for model in ("gateway/openai/gpt-4o-mini", "aisoc-triage", "gateway/openai/quasar-preview"):
        agent.chat(model)
    before = agent.headline()
    eventually(lambda: len(called_back(agent)) == 3)
    assert agent.headline() == before


@pytest.mark.parametrize("stream", [False, True])
def test_openai_responses(agent, way, stream):
    list(openai_client(agent).responses.create(model=f"{way}openai/gpt-4o-mini", input=SECRET, stream=stream))
    assert figure(agent) == ("measured", "$0.00036", 0.00036)


def test_openai_embeddings_and_models(agent):
    client = openai_client(agent)
    assert client.embeddings.create(model="aisoc-embed", input=SECRET, encoding_format="float").data[0].embedding
    assert figure(agent) == ("measured", "$0.000024", 0.000024)
    assert {"aisoc-triage", "aisoc-copilot"} <= {model.id for model in client.models.list()}


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_messages(agent, way, stream):
    client = anthropic.Anthropic(base_url=agent.server.url, api_key=agent.key)
    list(client.messages.create(model=f"{way}anthropic/claude-sonnet-4-5", messages=ASK, max_tokens=500, stream=stream))
    if way:
        called_back(agent)
    assert figure(agent) == ("measured", "$0.0081", 0.0081)


def test_a_providers_rate_limit_reaches_the_caller(agent, upstream, monkeypatch):
    monkeypatch.setitem(
        upstream.scripts, "gpt-4.1", Reply({"error": {"message": "slow down"}}, {"retry-after": "1"}, 429)
    )
    reply = agent.chat("gateway/openai/gpt-4.1")
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
    assert agent.call(reply)["reason"] == "failed"


def test_a_stream_that_the_caller_hangs_up_on_has_no_figure(agent, upstream, monkeypatch):
    monkeypatch.setitem(upstream.scripts, "gpt-4.1", Reply([sse(chunk("word ")), 0.05] * 200))
    with agent.stream("POST", "/v1/chat/completions", json=chat("gateway/openai/gpt-4.1", stream=True)) as reply:
        next(reply.iter_bytes())
    (call,) = called_back(agent)
    assert (call["state"], call["reason"], call["status"]) == ("not_measured", "no_usage", "cancelled")


def test_a_stream_that_the_provider_cuts_short_is_never_measured(agent, upstream, monkeypatch):
    monkeypatch.setitem(upstream.scripts, "gpt-4.1", Reply([sse(chunk("word ")), 0.05] * 3, cut=True))
    agent.chat("gateway/openai/gpt-4.1", stream=True)
    (call,) = called_back(agent)
    assert call["state"] != "measured"


def test_an_alias_that_can_fall_back_to_a_hosted_model_is_refused_at_the_cap(agent):
    agent.write("/budget", {"hard_usd": 0}, "PUT")
    assert [agent.chat(model).status_code for model in ("aisoc-triage", "aisoc-recon", "aisoc-nl")] == [200, 402, 402]
