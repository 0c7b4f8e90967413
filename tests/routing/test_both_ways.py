"""Every recorded and scripted case by a direct route, through the real gateway, and pinned. They run concurrently."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal

import billing
import pytest
import recorded
import standin
from billing import case_of
from harness import eventually
from standin import USAGE, Reply

CHAT = "/v1/chat/completions"
PINS = {"openai": "aisoc-copilot", "anthropic": "aisoc-detection", "openrouter": "aisoc-investigation"}
# What each recorded alias stood for. A cache hit never takes a direct route, and has a test of its own.
RECORDED_MODELS = {
    "aisoc-investigation": "falls-back",
    "aisoc-discount": "discounted",
    "aisoc-margin": "marked-up",
    "aisoc-nope": "nope",
    "aisoc-summary": "openai/gpt-4o-mini",
}
CACHED = {
    "/chat/completions": USAGE | {"prompt_tokens_details": {"cached_tokens": 1024}},
    "/messages": {
        "input_tokens": 176,
        "output_tokens": 300,
        "cache_read_input_tokens": 1024,
        "cache_creation_input_tokens": 500,
    },
}
BILLING = {
    f"{case['name']}{'-streamed' * stream}": (case, stream) for case in billing.CASES for stream in case["streamed"]
}
# The gateway prices Gemini's flex tier as the standard one, and the list has no rates for it on that model.
NO_FIGURE_THROUGH_THE_GATEWAY = ("gemini-flex",)
# The shared gateway adds a margin at Mistral.
WITH_MARGIN = {"mistral-cached": "0.00337"}
RECORDED = {
    case["name"]: case
    for case in recorded.CASES
    if case["gateway_version"] == "1.108.22" and case["name"] != "hosted-gateway-cache-hit"
}


@dataclass
class Sent:
    call: dict
    seen: list

    @property
    def amount(self):
        amounts = {"measured": self.call["total_cost_usd"], "estimated": self.call["estimated_cost_usd"]}
        return Decimal(str(amounts[self.call["state"]])) if self.call["state"] in amounts else None


def requests():
    for name, (case, stream) in BILLING.items():
        model = "own-rates" if case["name"] == "operators-rates" else case["model"]
        ways = {"direct": model, "gateway": f"gateway/{model}", "pinned": PINS.get(model.partition("/")[0])}
        for way in filter(ways.get, ways):
            if way != "gateway" or "fallbacks" not in case["request"]:  # The gateway may not get that key.
                yield name, way, *billing.sent(case, ways[way], name, stream)
    for name, case in RECORDED.items():
        path, body = case["request"]["path"], case["request"]["body"]
        model = RECORDED_MODELS.get(body["model"]) or case["response"]["headers"]["x-litellm-model-name"]
        for way, asked in (("direct", model), ("gateway", f"gateway/{model}")):
            yield name, way, path, body | billing.request(path, asked, f"CASE:{name}")


def answer(path, body):
    name = case_of(body)
    if path.endswith("cachedContents"):
        return Reply({"name": "cachedContents/c1", "model": body["model"]})
    if name in BILLING:
        return billing.reply(path, BILLING[name][0]["reply"], body)
    path = path.removeprefix("/v1")
    prompt = json.dumps(RECORDED[name]["request"]["body"])
    if "FAIL" in prompt or body["model"] == "gpt-4.1-nano":
        return Reply({"error": {"message": "boom", "type": "server_error"}}, status=500)
    if "CACHED" in prompt:
        return billing.reply(f"/v1{path}", {"model": body["model"], "usage": CACHED[path]}, body)
    if "NOUSAGE" in prompt:
        return billing.reply(CHAT, {"model": body["model"]}, body)
    return Reply(standin.ROUTES[path](body))


class NoCaches:
    """The gateway lists Gemini's stored caches before it makes one."""

    def get(self, path):
        return {} if "cachedContents" in path else None


@pytest.fixture(scope="module")
def results(gateway_server, upstream):
    """By case and way: the ledger's call once any callback has come, and what the provider received."""
    tenant = gateway_server.tenant()
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(8) as pool:
        patch.setattr(upstream, "scripts", billing.Scripts(answer))
        patch.setattr(upstream, "pages", NoCaches())
        replies, seen = {}, {}
        for way in ("direct", "gateway", "pinned"):
            first = len(upstream.seen)
            sent = {name: pool.submit(tenant.post, path, json=body) for name, by, path, body in requests() if by == way}
            replies |= {(name, way): reply.result() for name, reply in sent.items()}
            seen[way] = upstream.seen[first:]

    def called_back():
        calls = {call["call_id"]: call for call in tenant.calls()}
        through = [
            call["evidence"] for call in calls.values() if (call["evidence"]["route"] or "").startswith("gateway")
        ]
        return calls if all(one["source"] == "callback" for one in through) else None

    calls = eventually(called_back)
    return {
        (name, way): Sent(
            calls[reply.headers["x-aisoc-call-id"]], [one for one in seen[way] if case_of(one.body) == name]
        )
        for (name, way), reply in replies.items()
    }


@pytest.mark.parametrize("name", BILLING)
def test_a_billing_case_has_its_true_cost_or_none(results, name):
    case = BILLING[name][0]
    expect = case["expect"]
    true = None if expect["cost_usd"] is None else Decimal(WITH_MARGIN.get(case["name"]) or str(expect["cost_usd"]))
    direct = results[name, "direct"].call
    assert direct["status"] == "success" or "error" in case["reply"] or "ends_early" in case["reply"]
    assert direct["evidence"]["route"] == "direct" or "as-chat" in name or "made-by-gateway" in name
    assert direct["state"] in expect["states"]
    for way in ("direct", "gateway", "pinned"):
        if sent := results.get((name, way)):
            assert sent.amount in (true, None), way
    if case["name"] not in NO_FIGURE_THROUGH_THE_GATEWAY and (name, "gateway") in results:
        assert results[name, "gateway"].call["state"] in expect["states"]


@pytest.mark.parametrize("name", RECORDED)
def test_a_recorded_case_has_its_true_cost_or_none(results, name):
    for way in ("direct", "gateway"):
        recorded.assert_right(results[name, way].call, RECORDED[name], "with_callback")


@pytest.mark.parametrize("name", [*BILLING, *RECORDED])
def test_the_provider_gets_each_call_once(results, name):
    for way in ("direct", "gateway"):
        if sent := results.get((name, way)):
            assert len(sent.seen) == {"unknown-alias": 0, "hosted-fallback": 2}.get(name, 1), way


def test_the_gateways_guesses_are_marked_on_the_right_calls(results):
    doubts = {name: sent.call["evidence"]["doubt"] for (name, way), sent in results.items() if way == "gateway"}
    marked = {name for name in BILLING if doubts.get(name) == "guessed_counts"}
    assert marked == {"no-usage-streamed", "stream-ends-early-streamed", "output-limit", "output-limit-streamed"}


def test_an_openrouter_stream_keeps_its_upstream_charge_through_the_gateway(results):
    assert results["own-key-at-openrouter-streamed", "gateway"].amount == Decimal("0.04725")
