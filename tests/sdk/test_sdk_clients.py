"""The real clients, instrumented: through the proxy, to a gateway, and straight to a provider."""

import asyncio
import gc
import gzip
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import httpx2
import openai
import pydantic_ai
import pytest
import standin
from google import genai
from harness import chat, eventually, free_port
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from recorded import assert_right, each_case
from standin import Reply, chunk, sse

from aisoc_cost import BudgetExceeded, CostTracker, instrument
from aisoc_cost.dialects.reader import ReplyReader
from aisoc_cost.errors import UserError

GEMINI = {
    "candidates": [{"content": {"role": "model", "parts": [{"text": "benign"}]}, "finishReason": "STOP"}],
    "usageMetadata": {"promptTokenCount": 1200, "candidatesTokenCount": 300, "totalTokenCount": 1500},
    "modelVersion": "gemini-2.5-flash",
}


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    for name in ("AISOC_URL", "AISOC_API_KEY", "AISOC_SELF_HOSTED_MODELS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AISOC_SPOOL_DIR", str(tmp_path))


@pytest.fixture
def tracker(tenant):
    return CostTracker("run 調査", case_id="case-1", url=tenant.server.url, api_key=tenant.key)


def run(coroutine):
    """On a thread of its own, since a browser test may have left a loop running on this one."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def pieces(text_of, reply, stream):
    return "".join(text_of(part) or "" for part in (reply if stream else [reply]))


async def apieces(text_of, reply, stream):
    return pieces(text_of, [part async for part in reply] if stream else reply, stream)


def _openai(url, key, provider, is_async):
    client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{url}/v1", api_key=key)
    return instrument(client, provider=provider)


def chat_api(url, key, model, provider, is_async, stream):
    create = _openai(url, key, provider, is_async).chat.completions.create
    return lambda: create(**chat(model, stream=stream)), (
        lambda part: (part.choices[0].delta if stream else part.choices[0].message).content
    )


def responses_api(url, key, model, provider, is_async, stream):
    create = _openai(url, key, provider, is_async).responses.create
    return lambda: create(model=model, input="Benign?", stream=stream), (
        lambda part: getattr(part, "delta", "") if stream else part.output_text
    )


def messages_api(url, key, model, provider, is_async, stream):
    client = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(base_url=url, api_key=key)
    create = instrument(client, provider=provider).messages.create
    return lambda: create(**chat(model, max_tokens=300, stream=stream)), (
        lambda part: (part.type == "content_block_delta" and part.delta.text) if stream else part.content[0].text
    )


def gemini_api(url, key, model, provider, is_async, stream):
    client = instrument(genai.Client(api_key=key, vertexai=False, http_options={"base_url": url}), provider=provider)
    method = "generate_content_stream" if stream else "generate_content"
    return lambda: getattr((client.aio if is_async else client).models, method)(model=model, contents="Benign?"), (
        lambda part: part.text
    )


def answer(tracker, api, url, key, model, provider=None, is_async=False, stream=False):
    """The text that a client gets, in a step of the tracker's run."""
    ask, text_of = api(url, key, model, provider, is_async, stream)

    async def awaited():
        async with tracker, tracker.step("enrich"):
            return await apieces(text_of, await ask(), stream)

    if is_async:
        return run(awaited())
    with tracker, tracker.step("enrich"):
        return pieces(text_of, ask(), stream)


def mocked(url, respond, library=httpx2):
    """An OpenAI client whose requests never leave the process."""
    http = library.Client(transport=library.MockTransport(respond), trust_env=False)
    return instrument(openai.OpenAI(base_url=url, api_key="sk-provider", http_client=http, max_retries=0))


def both_ways(test):
    test = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])(test)
    return pytest.mark.parametrize("stream", [False, True], ids=["plain", "stream"])(test)


@both_ways
@pytest.mark.parametrize(
    ("api", "provider", "model", "usd"),
    [
        (chat_api, "openai", "gpt-4o-mini", 0.00036),
        (responses_api, "openai", "gpt-4o-mini", 0.00036),
        (messages_api, "anthropic", "claude-haiku-4-5", 0.0027),
        (gemini_api, "gemini", "gemini-2.5-flash", 0.00111),
    ],
)
def test_a_call_straight_to_a_provider_is_estimated_and_reported(
    tenant, upstream, tracker, api, provider, model, usd, is_async, stream
):
    upstream.scripts["/v1/models/gemini-2.5-flash:generateContent"] = Reply(GEMINI)
    upstream.scripts["/v1/models/gemini-2.5-flash:streamGenerateContent"] = Reply(sse(GEMINI))
    assert answer(tracker, api, upstream.url, "sk-provider", model, provider, is_async, stream) == "benign"
    assert not [header for header in upstream.seen[-1].headers if "aisoc" in header]
    (call,) = tenant.calls()
    assert (call["run_id"], call["case_id"], call["step"]) == ("run 調査", "case-1", "enrich")
    assert (call["model"], call["resolved_model"], call["status"]) == (model, f"{provider}/{model}", "success")
    assert call["estimated_cost_usd"] == usd
    assert tracker.estimated_cost_usd == usd
    assert tracker.total_tokens == 1500


@both_ways
@pytest.mark.parametrize(
    ("api", "model", "amount"),
    [
        (chat_api, "aisoc-summary", "$0.00036"),
        (chat_api, "aisoc-triage", "$0.00"),
        (responses_api, "aisoc-copilot", "~$0.00036"),
        (messages_api, "aisoc-detection", "~$0.0027"),
    ],
)
def test_a_proxied_call_is_labelled_and_counted_once(tenant, tracker, api, model, amount, is_async, stream):
    assert answer(tracker, api, tenant.server.url, tenant.key, model, None, is_async, stream) == "benign"
    assert tracker.flush()
    (call,) = tenant.calls()
    assert (call["run_id"], call["case_id"], call["step"]) == ("run 調査", "case-1", "enrich")
    assert (tracker.display.amount, tracker.calls_made) == (amount, 1)
    assert tracker.summary()["display"] == call["display"]


def test_a_proxied_call_is_labelled_even_if_the_sdk_has_no_server(tenant):
    tracker = CostTracker("run-1")
    answer(tracker, chat_api, tenant.server.url, tenant.key, "aisoc-summary")
    assert [call["run_id"] for call in tenant.calls()] == ["run-1"]
    assert tracker.measured_cost_usd == 0.00036


@pytest.mark.parametrize(
    ("model", "stream", "amount"),
    [
        ("aisoc-summary", False, "$0.00036"),
        ("aisoc-summary", True, "$0.00036"),
        ("aisoc-triage", True, "$0.00"),
        ("aisoc-hunt", False, "—"),
    ],
)
def test_a_call_straight_to_a_gateway_is_read_as_the_proxy_would(tenant, upstream, tracker, model, stream, amount):
    answer(tracker, chat_api, upstream.url, "sk-master", model, stream=stream)
    (call,) = tenant.calls()
    assert call["display"]["amount"] == amount
    assert tracker.display.amount == amount
    assert call["resolved_model"] == standin.GATEWAY[model][0]


@each_case
def test_a_recorded_gateways_reply_is_right_and_its_callback_merges(tenant, upstream, tracker, case):
    recorded, request = case["response"], case["request"]
    model = upstream.answers(Reply(recorded["body"], recorded["headers"], recorded["status"]))
    with tracker, instrument(httpx2.Client(base_url=upstream.url, trust_env=False, verify=False)) as client:
        client.post(request["path"], json=request["body"] | {"model": model})
    (call,) = tenant.calls()
    assert_right(call, case, "from_response")
    assert tracker.summary()["display"] == call["display"]
    tenant.write("/ingest/litellm", case["callback"])
    (call,) = tenant.calls()
    assert_right(call, case, "with_callback")
    assert call["run_id"] == tracker.run_id


def test_a_call_whose_reply_is_lost_has_the_id_that_a_gateway_would_use(tenant, upstream, tracker):
    model = upstream.answers(Reply(delay=(late := threading.Event())))
    client = _openai(upstream.url, "sk-master", None, False).with_options(timeout=0.2, max_retries=0)
    with tracker, pytest.raises(openai.APITimeoutError):
        client.chat.completions.create(**chat(model))
    late.set()
    (seen,) = eventually(lambda: [seen for seen in upstream.seen if model.encode() in seen.raw])
    assert tenant.call(seen.headers["x-litellm-call-id"])["reason"] == "outcome_unknown"


@pytest.mark.parametrize(
    ("url", "resolved", "reason"),
    [
        ("https://api.openai.com/v1", "openai/gpt-4o", None),
        ("https://acme.openai.azure.com/openai/v1", "azure/gpt-4o", None),
        ("https://api.openai.com.example.test/v1", "api.openai.com.example.test/gpt-4o", "no_published_price"),
        ("http://openai/v1", "openai:80/gpt-4o", "no_published_price"),
        ("https://ollama.com/v1", "ollama.com/gpt-4o", "no_published_price"),
        ("http://localhost:11434/v1", "ollama/gpt-4o", "bypassed_gateway"),
    ],
)
def test_the_host_decides_whose_price_applies(tenant, tracker, url, resolved, reason):
    def respond(request):
        assert not [header for header in request.headers if "aisoc" in header]
        return httpx2.Response(200, json=standin.chat(chat("gpt-4o")))

    with tracker:
        mocked(url, respond).chat.completions.create(**chat("gpt-4o"))
    (call,) = tenant.calls()
    assert (call["resolved_model"], call["reason"]) == (resolved, reason)
    assert tracker.estimated_cost_usd == (None if reason else 0.006)


def test_a_charge_that_a_provider_states_is_measured(tenant, tracker):
    reply = standin.chat(chat("openai/gpt-4o"), standin.USAGE | {"cost": 0.0063})
    with tracker:
        client = mocked("https://openrouter.ai/api/v1", lambda _: httpx2.Response(200, json=reply))
        client.chat.completions.create(**chat("openai/gpt-4o"))
    (call,) = tenant.calls()
    assert (call["total_cost_usd"], call["resolved_model"]) == (0.0063, "openrouter/openai/gpt-4o")


@pytest.mark.parametrize("library", [httpx2, httpx])
def test_a_compressed_stream_is_read_and_passed_on(library):
    def respond(request):
        packed = gzip.compress(standin.chat(json.loads(request.content)).encode())
        headers = standin.STREAM | {"content-encoding": "gzip"}
        return library.Response(200, headers=headers, content=(packed[at : at + 7] for at in range(0, len(packed), 7)))

    with CostTracker() as tracker:
        client = mocked("https://api.openai.com/v1", respond, library)
        stream = client.chat.completions.create(**chat("gpt-4o-mini", stream=True))
        assert [part.choices[0].delta.content for part in stream] == ["benign", None]
    assert tracker.estimated_cost_usd == 0.00036
    assert stream.response.elapsed.total_seconds() > 0


def test_a_caller_who_asks_for_usage_gets_it(upstream):
    with CostTracker() as tracker:
        create = _openai(upstream.url, "sk", "openai", False).chat.completions.create
        *_, last = create(**chat("gpt-4o-mini", stream=True, stream_options={"include_usage": True}))
    assert last.usage.total_tokens == 1500
    assert tracker.total_tokens == 1500


@pytest.mark.parametrize("is_async", [False, True])
def test_a_server_that_refuses_to_give_usage_still_answers(tenant, upstream, tracker, is_async):
    model = upstream.answers(lambda body: Reply(status=422) if "stream_options" in body else Reply(standin.chat(body)))
    assert answer(tracker, chat_api, upstream.url, "sk", model, None, is_async, stream=True) == "benign"
    assert [(call["status"], call["reason"]) for call in tenant.calls()] == [("success", "no_usage")]


@pytest.mark.parametrize("ending", ["closed", "dropped", "dropped unread"])
def test_a_stream_arrives_as_it_comes_and_settles_when_abandoned(tenant, upstream, tracker, ending):
    model = upstream.answers(Reply([sse(chunk("ben")), rest := threading.Event(), sse("[DONE]")]))
    with tracker:
        stream = _openai(upstream.url, "sk", "openai", False).chat.completions.create(**chat(model, stream=True))
        if ending != "dropped unread":
            assert next(stream).choices[0].delta.content == "ben"
        if ending == "closed":
            stream.close()
        else:
            del stream
            gc.collect()
    rest.set()
    assert [(call["status"], call["reason"]) for call in tenant.calls()] == [("cancelled", "no_usage")]
    assert tracker.unpriced_call_count == 1


def test_a_proxied_stream_that_is_cancelled_is_counted_once(tenant, upstream, tracker):
    reply = Reply([sse(chunk("ben")), rest := threading.Event()], {"x-litellm-model-name": "openai/gpt-4o-mini"})
    create = _openai(tenant.server.url, tenant.key, None, True).chat.completions.create

    async def impatient():
        async with tracker, await create(**chat(upstream.answers(reply), stream=True)) as stream:
            await anext(stream)
            await asyncio.wait_for(anext(stream), 0.01)

    with pytest.raises(TimeoutError):
        run(impatient())
    eventually(lambda: [call["status"] for call in tenant.calls()] == ["cancelled"])
    rest.set()
    assert (tracker.calls_made, tracker.unpriced_call_count) == (1, 1)


def test_failures_reach_the_agent_unchanged_and_are_counted(tenant, upstream, tracker):
    unpaid = upstream.answers(Reply({"error": {"message": "Add credit", "code": 402}}, status=402))
    with tracker:
        with pytest.raises(openai.APIStatusError, match="Add credit") as raised:
            _openai(upstream.url, "sk", None, False).chat.completions.create(**chat(unpaid))
        absent = _openai(f"http://127.0.0.1:{free_port()}", "sk", None, False).with_options(max_retries=0)
        with pytest.raises(openai.APIConnectionError):
            absent.chat.completions.create(**chat("gpt-4o"))
    assert not isinstance(raised.value, BudgetExceeded)
    assert [call["reason"] for call in tenant.calls()] == ["failed", "failed"]


def test_a_fault_in_metering_does_not_reach_the_agent(upstream, monkeypatch, caplog):
    monkeypatch.setattr(ReplyReader, "feed", lambda *_: 1 / 0)
    tracker = CostTracker()
    assert answer(tracker, messages_api, upstream.url, "sk", "claude-haiku-4-5", stream=True) == "benign"
    assert tracker.unpriced_call_count == 1
    assert "ZeroDivisionError" in caplog.text


def test_only_what_costs_money_is_counted_and_only_once(tenant, upstream, monkeypatch):
    monkeypatch.setenv("AISOC_URL", tenant.server.url)
    monkeypatch.setenv("AISOC_API_KEY", tenant.key)
    upstream.scripts["/v1/images/variations"] = Reply({"data": [], "usage": standin.USAGE})
    client = instrument(_openai(upstream.url, "sk", "openai", False))
    client.models.list()
    client.embeddings.create(model="text-embedding-3-small", input="alert")
    client.post("/images/variations", body={"model": "gpt-image-1"}, cast_to=object)
    assert CostTracker().flush()
    assert {call["model"]: (call["display"]["amount"], call["run_id"]) for call in tenant.calls()} == {
        "text-embedding-3-small": ("~$0.000024", None),
        "gpt-image-1": ("—", None),
    }
    assert tenant.headline()["total_calls"] == 2


def test_an_object_that_cannot_be_instrumented_is_named():
    with pytest.raises(UserError, match=r"dict cannot be instrumented.*tracker\.record"):
        instrument({})


@both_ways
@pytest.mark.parametrize(("api", "own"), [(chat_api, openai.APIStatusError), (messages_api, anthropic.APIStatusError)])
def test_a_refusal_is_raised_once_as_one_type(tenant, tracker, api, own, is_async, stream):
    tenant.write("/budget", {"hard_usd": 0.0003}, "PUT")
    tenant.chat("aisoc-summary")
    with pytest.raises(BudgetExceeded, match=r"hard cap of \$0\.00030") as raised:
        answer(tracker, api, tenant.server.url, tenant.key, "aisoc-summary", None, is_async, stream)
    refusal, budget = raised.value, tenant.read("/budget")
    assert isinstance(refusal, own)
    assert (refusal.status_code, refusal.budget, refusal.lifts_at) == (402, "hard_cap", tracker.budget().lifts_at)
    assert pickle.loads(pickle.dumps(refusal)).lifts_at == refusal.lifts_at
    assert budget["refused_call_count"] == 1
    assert tracker.calls_made == 0
    assert len(tenant.calls()) == 1


def test_clients_that_are_not_instrumented_do_not_retry_a_refusal_either(tenant):
    tenant.write("/budget", {"hard_usd": 0}, "PUT")
    with pytest.raises(openai.APIStatusError, match="deterministic_only"):
        openai.OpenAI(base_url=f"{tenant.server.url}/v1", api_key=tenant.key).chat.completions.create(**chat("gpt-4o"))
    with pytest.raises(anthropic.APIStatusError, match="deterministic_only"):
        anthropic.Anthropic(base_url=tenant.server.url, api_key=tenant.key).messages.create(**chat("m", max_tokens=9))
    assert tenant.read("/budget")["refused_call_count"] == 2


def test_langchain_is_metered_and_raises_the_same_refusal(tenant, tracker):
    tenant.write("/budget", {"hard_usd": 0.001}, "PUT")
    llm = instrument(ChatOpenAI(model="aisoc-summary", base_url=f"{tenant.server.url}/v1", api_key=tenant.key))

    async def awaited():
        async with tracker:
            return await llm.ainvoke("Benign?")

    assert run(awaited()).content == "benign"
    with tracker:
        assert [reply.content for reply in llm.batch(["Benign?"])] == ["benign"]
        assert "".join(part.content for part in llm.stream("Benign?")) == "benign"
        with pytest.raises(BudgetExceeded):
            llm.invoke("Benign?")
    assert tracker.measured_cost_usd == 0.00108
    assert len(tenant.calls(run_id=tracker.run_id)) == 3
    assert tenant.read("/budget")["refused_call_count"] == 1


def test_pydantic_ai_is_metered_and_raises_the_same_refusal(tenant, tracker):
    tenant.write("/budget", {"run_usd": 0.0007}, "PUT")
    provider = OpenAIProvider(base_url=f"{tenant.server.url}/v1", api_key=tenant.key)
    agent = instrument(pydantic_ai.Agent(OpenAIChatModel("aisoc-summary", provider=provider)))

    async def loop_until_refused():
        async with tracker:
            assert (await agent.run("Benign?")).output == "benign"
            async with agent.run_stream("Benign?") as result:
                assert await result.get_output() == "benign"
            await agent.run("Benign?")

    with pytest.raises(BudgetExceeded) as raised:
        run(loop_until_refused())
    assert isinstance(raised.value, pydantic_ai.ModelHTTPError)
    assert raised.value.budget == "run_cap"
    assert tracker.measured_cost_usd == 0.00072
    assert tenant.read("/budget")["refused_call_count"] == 1
