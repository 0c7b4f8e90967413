import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pytest
from harness import chat, eventually, free_port
from standin import USAGE, Reply, chunk, messages, sse
from standin import chat as chat_reply

from aisoc_cost.server.proxy import stall

HOSTED = {"x-litellm-model-name": "openai/gpt-4o-mini"}


def test_a_call_is_measured_and_labelled(tenant):
    labels = {"x-aisoc-run-id": "調査/1".encode(), "x-aisoc-case-id": "UTF-8''caf%C3%A9%0A", "x-aisoc-step": "enrich"}
    call = tenant.call(tenant.chat("aisoc-summary", labels))
    assert (call["state"], call["total_cost_usd"], call["resolved_model"]) == (
        "measured",
        0.00036,
        "openai/gpt-4o-mini",
    )
    assert (call["run_id"], call["case_id"], call["step"]) == ("調査/1", "café\n", "enrich")


def test_tool_calls_and_a_20_mb_image_pass_untouched(tenant, upstream):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 7_000_000}}
    tools = [{"type": "function", "function": {"name": "block_ip", "parameters": {"type": "object"}}}]
    answer = '{"choices": [{"message": {"tool_calls": [{"id": "1", "function": {"arguments": "{\\"ip\\": 1.50}"}}]}}]}'
    model = upstream.answers(Reply(answer, {"content-type": "application/json"}))
    sent = json.dumps(
        chat(model, messages=[{"role": "user", "content": [image]}], tools=tools, house_option=1), indent=1
    )
    assert tenant.post("/v1/chat/completions", content=sent).text == answer
    assert upstream.seen.pop().raw == sent.encode()


def test_only_allowed_headers_cross(tenant, upstream):
    asked = {"x-litellm-call-id": "mine", "x-litellm-disable-callbacks": "all", "cookie": "a=b", "anthropic-beta": "x"}
    reply = tenant.chat("aisoc-summary", asked)
    sent = upstream.seen[-1].headers
    assert (sent["authorization"], sent["anthropic-beta"]) == ("Bearer sk-master", "x")
    assert sent["x-litellm-call-id"] == reply.headers["x-aisoc-call-id"]
    assert not {"cookie", "x-litellm-disable-callbacks"} & sent.keys()
    gateways = {name: value for name, value in reply.headers.items() if name.startswith("x-litellm")}
    assert gateways == {"x-litellm-model-name": "openai/gpt-4o-mini", "x-litellm-response-cost": "0.00036"}


@pytest.mark.parametrize("key", ["no-log", "fallbacks", "api_base", "input_cost_per_token", "mock_response"])
def test_a_key_that_steers_the_gateway_is_refused_by_name(tenant, key):
    reply = tenant.chat("aisoc-summary", **{key: 1})
    assert reply.status_code == 400
    assert repr(key) in reply.json()["error"]["message"]
    assert tenant.calls() == []


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not a valid request"),
        (b"[]", 400, "Expected `object`"),
        (b'{"messages": []}', 400, "`model`"),
        (b'{"model": "a,b"}', 400, "one name"),
        (b'{"model": "\xff"}', 400, "not a valid request"),
        (b'{"model": "a", "max_tokens": "many"}', 400, "max_tokens"),
        (b'{"model": "a", "messages": ' + b"[" * 100_000, 422, "nested"),
        (b" " * (64 * 1024 * 1024 + 1), 413, "64 MiB"),
    ],
    ids=range(8),
)
def test_a_bad_body_gets_its_cause_and_is_not_a_call(tenant, body, status, cause):
    reply = tenant.post("/v1/chat/completions", content=body)
    assert reply.status_code == status
    assert cause in reply.json()["error"]["message"]
    assert tenant.calls() == []


def test_brackets_in_a_prompt_are_not_nesting(tenant):
    assert (
        tenant.chat("aisoc-summary", messages=[{"role": "user", "content": '\\"[{' * 5_000 + "\\"}]).status_code == 200
    )


def test_keys_are_checked(server, tenant):
    url, body = f"{server.url}/v1/messages", chat("aisoc-summary", max_tokens=5)
    assert httpx2.post(url, json=body).json()["error"]["type"] == "authentication_error"
    assert httpx2.post(url, json=body, headers={"x-api-key": tenant.key + "0"}).status_code == 401
    assert httpx2.post(url, json=body, headers={"x-api-key": tenant.key}).status_code == 200
    assert server.tenant(scopes=["read"]).chat("aisoc-summary").status_code == 403
    assert tenant.post("/v1/videos", json={}).status_code == 404


@pytest.mark.parametrize("asked", [False, True])
def test_the_usage_chunk_goes_only_to_a_caller_who_asked(tenant, asked):
    options = {"stream_options": {"include_usage": True}} if asked else {}
    reply = tenant.chat("aisoc-summary", stream=True, **options)
    assert reply.text == chat_reply(chat("aisoc-summary", stream=True, **options), USAGE | {"cost": 0.00036})
    assert tenant.call(reply)["total_cost_usd"] == 0.00036


def test_a_stream_passes_unbuffered_and_is_in_flight_meanwhile(tenant, upstream):
    go_on = threading.Event()
    model = upstream.answers(
        Reply([sse(chunk("one")), go_on, sse(chunk(finish="stop", usage=USAGE), "[DONE]")], HOSTED)
    )
    with tenant.stream("POST", "/v1/chat/completions", json=chat(model, stream=True)) as reply:
        pieces = reply.iter_bytes()
        assert b"one" in next(pieces)
        assert tenant.call(reply)["reason"] == "in_flight"
        go_on.set()
        assert b'"stop"' in b"".join(pieces)
    headline = tenant.headline()
    assert (headline["estimated_cost_usd"], headline["total_calls"]) == (0.00036, 1)


def test_hanging_up_on_a_stream_cancels_it_and_prices_no_running_count(tenant, upstream):
    begun = messages({"model": "m", "stream": True}).partition("event: content_block_stop")[0]
    model = upstream.answers(Reply([begun, 0.02] * 500, {"x-litellm-model-name": "anthropic/claude-haiku-4-5"}))
    with tenant.stream("POST", "/v1/messages", json=chat(model, stream=True)) as reply:
        next(reply.iter_bytes())
    call = eventually(lambda: tenant.calls(reason="no_usage"))[0]
    assert (call["status"], call["input_tokens"]) == ("cancelled", None)


def test_a_plain_call_is_settled_though_its_caller_has_gone(tenant, upstream):
    model = upstream.answers(Reply({"usage": USAGE}, HOSTED | {"x-litellm-response-cost": "0.5"}, delay=0.4))
    with pytest.raises(httpx2.ReadTimeout):
        tenant.post("/v1/chat/completions", json=chat(model), timeout=0.15)
    eventually(lambda: tenant.headline()["total_cost_usd"] == 0.5)


def test_a_stream_that_is_cut_short_raises_in_the_real_clients(server, tenant, upstream):
    model = upstream.answers(Reply([sse(chunk("one")), 0.05], HOSTED, cut=True))
    with pytest.raises(openai.APIError, match="broke off"):
        list(
            openai.OpenAI(base_url=f"{server.url}/v1", api_key=tenant.key).chat.completions.create(
                **chat(model, stream=True)
            )
        )
    with pytest.raises(anthropic.APIError, match="broke off"):
        list(
            anthropic.Anthropic(base_url=server.url, api_key=tenant.key).messages.create(
                **chat(model, stream=True, max_tokens=9)
            )
        )
    assert [call["reason"] for call in tenant.calls()] == ["outcome_unknown"] * 2


def test_an_upstream_error_keeps_its_status_body_and_retry_headers(tenant, upstream):
    advice = {"retry-after": "3", "retry-after-ms": "3000", "x-should-retry": "true"}
    reply = tenant.chat(upstream.answers(Reply({"error": {"message": "busy"}}, advice, 429)))
    assert (reply.status_code, reply.json()) == (429, {"error": {"message": "busy"}})
    assert advice.items() <= dict(reply.headers).items()
    assert tenant.call(reply)["reason"] == "failed"


def test_a_pinned_role_goes_straight_to_its_provider_and_is_estimated(tenant, upstream):
    call = tenant.call(tenant.chat("aisoc-copilot"))
    assert (upstream.seen[-1].body["model"], upstream.seen[-1].headers["authorization"]) == (
        "gpt-4o-mini",
        "Bearer sk-openai",
    )
    assert (call["model"], call["display"]["amount"], call["price"]["rates"]["input"]) == (
        "aisoc-copilot",
        "~$0.00036",
        "0.15",
    )
    call = tenant.call(tenant.post("/v1/messages", json=chat("aisoc-detection", max_tokens=9, stream=True)))
    assert (upstream.seen[-1].path, upstream.seen[-1].headers["x-api-key"]) == ("/v1/messages", "sk-anthropic")
    assert call["estimated_cost_usd"] == 0.0027


def test_a_role_pinned_at_a_self_hosted_model_is_not_measured(tenant):
    assert tenant.call(tenant.chat("aisoc-nl"))["reason"] == "bypassed_gateway"


def test_a_pin_that_does_not_speak_the_route_is_a_400(tenant):
    reply = tenant.chat("aisoc-detection")
    assert reply.status_code == 400
    assert "AISOC_MODEL_PIN_DETECTION" in reply.json()["error"]["message"]


def test_a_declared_self_hosted_model_is_free_whatever_the_gateway_says(tenant, upstream):
    headers = {"x-litellm-model-name": "openai/gpt-4-turbo", "x-litellm-response-cost": "0.02"}
    call = tenant.call(tenant.chat(upstream.answers(Reply({"usage": USAGE}, headers))))
    assert (call["display"]["amount"], call["rule"]) == ("$0.00", "declared_self_hosted")


def test_a_gateway_that_is_down_is_a_prompt_502_in_each_dialect(own_server):
    agent = own_server(LLM_GATEWAY_URL=f"http://127.0.0.1:{free_port()}/v1").start().tenant()
    began = time.monotonic()
    replies = [agent.chat("aisoc-triage"), agent.post("/v1/messages", json=chat("aisoc-triage"))]
    assert time.monotonic() - began < 10
    assert [(reply.status_code, reply.json().get("type")) for reply in replies] == [(502, None), (502, "error")]
    assert [call["reason"] for call in agent.calls()] == ["failed", "failed"]


def test_one_tenants_flood_is_refused_and_another_gets_through(own_server, upstream):
    server, answer = own_server(AISOC_MAX_OPEN_CALLS=3).start(), threading.Event()
    flood, slow, earlier = server.tenant(), upstream.answers(Reply({}, delay=answer)), len(upstream.seen)
    with ThreadPoolExecutor(3) as pool:
        for _ in range(3):
            pool.submit(flood.chat, slow)
        eventually(lambda: len(upstream.seen) == earlier + 3)
        statuses = [flood.chat("aisoc-summary").status_code, server.tenant().chat("aisoc-summary").status_code]
        answer.set()
    assert statuses == [429, 200]


def test_a_background_call_is_refused_since_nothing_would_ever_price_it(tenant):
    reply = tenant.post("/v1/responses", json={"model": "aisoc-summary", "input": "x", "background": True})
    assert reply.status_code == 400
    assert "`background`" in reply.text
    assert tenant.calls() == []


def test_only_a_send_that_stalls_ends_a_stream_however_long_it_has_run(monkeypatch):
    monkeypatch.setattr(stall, "STALL_SECONDS", 0.02)
    reached = []

    async def stream():
        async with (watch := stall.Stall()):
            await asyncio.sleep(0.1)
            reached.append("a slow upstream")
            watch.sending_since = time.monotonic()
            await asyncio.sleep(10)

    with pytest.raises(TimeoutError):
        asyncio.run(stream())
    assert reached == ["a slow upstream"]
