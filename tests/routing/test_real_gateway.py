"""The real LiteLLM, installed and supervised by `up`, driven by the real clients."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
import yaml
from harness import chat, eventually, gateway_processes
from standin import Reply, chunk, sse
from standin import chat as chat_reply

SECRET = "the-prompt-is-4f9c2a"
ASK = [{"role": "user", "content": SECRET}]


@pytest.fixture(scope="module")
def real(new_server, upstream):
    server = new_server(
        LLM_GATEWAY_URL=None,
        AISOC_DIRECT_ROUTES="off",
        AISOC_MODEL_PIN_COPILOT="openai/gpt-4o-mini",
        AISOC_PROVIDER_URL_OPENAI=f"{upstream.url}/v1",
    )
    models = {
        "aisoc-triage": "ollama_chat/qwen2:1.5b",
        "aisoc-recon": "ollama_chat/qwen2:1.5b",
        "aisoc-summary": "openai/gpt-4o-mini",
        "aisoc-report": "anthropic/claude-sonnet-4-5",
        "aisoc-hunt": "openai/quasar-preview",
        "aisoc-embed": "openai/text-embedding-3-small",
        "scripted": "openai/gpt-4.1",
    }
    entries = [
        {"model_name": alias, "litellm_params": {"model": model, "api_key": "x", "api_base": upstream.url}}
        for alias, model in models.items()
    ]
    inline = {**entries[0]["litellm_params"], "fallbacks": [entries[2]["litellm_params"]]}
    entries.append({"model_name": "aisoc-nl", "litellm_params": inline})
    router = {"num_retries": 0, "disable_cooldowns": True, "fallbacks": [{"aisoc-recon": ["aisoc-summary"]}]}
    server.data_dir.mkdir()
    (server.data_dir / "gateway.yaml").write_text(yaml.safe_dump({"model_list": entries, "router_settings": router}))
    yield server.start()
    server.close()


@pytest.fixture
def agent(real):
    return real.tenant()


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
    assert (text, figure(agent)) == ("benign", expected)


def test_callbacks_change_no_true_figure(agent):
    for model in ("aisoc-summary", "aisoc-triage", "aisoc-hunt"):
        agent.chat(model)
    before = agent.headline()
    eventually(lambda: len(called_back(agent)) == 3)
    assert agent.headline() == before


@pytest.mark.parametrize("stream", [False, True])
def test_openai_responses(agent, stream):
    list(openai_client(agent).responses.create(model="aisoc-summary", input=SECRET, stream=stream))
    assert figure(agent) == ("measured", "$0.00036", 0.00036)


def test_openai_embeddings_and_models(agent):
    client = openai_client(agent)
    assert client.embeddings.create(model="aisoc-embed", input=SECRET, encoding_format="float").data[0].embedding
    assert figure(agent) == ("measured", "$0.000024", 0.000024)
    assert {"aisoc-triage", "aisoc-copilot"} <= {model.id for model in client.models.list()}


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_messages(agent, stream):
    client = anthropic.Anthropic(base_url=agent.server.url, api_key=agent.key)
    list(client.messages.create(model="aisoc-report", messages=ASK, max_tokens=500, stream=stream))
    called_back(agent)
    assert figure(agent) == ("measured", "$0.0081", 0.0081)


def test_a_providers_rate_limit_reaches_the_caller(agent, upstream):
    upstream.scripts["gpt-4.1"] = Reply({"error": {"message": "slow down"}}, {"retry-after": "7"}, 429)
    reply = agent.chat("scripted")
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "7")
    assert agent.call(reply)["reason"] == "failed"


def test_a_stream_that_the_caller_hangs_up_on_has_no_figure(agent, upstream):
    upstream.scripts["gpt-4.1"] = Reply([sse(chunk("word ")), 0.05] * 200)
    with agent.stream("POST", "/v1/chat/completions", json=chat("scripted", stream=True)) as reply:
        next(reply.iter_bytes())
    (call,) = called_back(agent)
    assert (call["state"], call["reason"], call["status"]) == ("not_measured", "no_usage", "cancelled")


def test_a_stream_that_the_provider_cuts_short_is_never_measured(agent, upstream):
    upstream.scripts["gpt-4.1"] = Reply([sse(chunk("word ")), 0.05] * 3, cut=True)
    agent.chat("scripted", stream=True)
    (call,) = called_back(agent)
    assert call["state"] != "measured"


def test_an_alias_that_can_fall_back_to_a_hosted_model_is_refused_at_the_cap(agent):
    agent.write("/budget", {"hard_usd": 0}, "PUT")
    assert [agent.chat(model).status_code for model in ("aisoc-triage", "aisoc-recon", "aisoc-nl")] == [200, 402, 402]


def test_a_gateway_that_dies_is_started_again(real, agent):
    for pid in gateway_processes(real):
        os.kill(pid, signal.SIGKILL)
    assert agent.chat("aisoc-summary").status_code in (502, 503)
    eventually(lambda: agent.chat("aisoc-summary").status_code == 200, seconds=120)


def test_ctrl_c_drains_calls_and_leaves_no_process_prompt_or_key(real, agent, upstream):
    answer, earlier = threading.Event(), len(upstream.seen)
    upstream.scripts["gpt-4.1"] = lambda body: Reply(chat_reply(body), delay=answer)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(agent.chat, "scripted", messages=ASK)
        eventually(lambda: upstream.seen[earlier:])
        real.process.send_signal(signal.SIGINT)
        eventually(lambda: agent.get("/readyz").status_code == 503)
        answer.set()
    assert (reply.result().status_code, real.process.wait(30), gateway_processes(real)) == (200, 0, [])
    stored = b"".join(path.read_bytes() for path in real.folder.rglob("*") if path.is_file())
    assert SECRET.encode() not in stored
    assert agent.key.encode() not in stored
    real.arguments = ("--no-gateway",)
    real.start()
    call = agent.call(reply.result())
    assert (call["state"], call["evidence"]["source"]) == ("measured", "callback")
