"""Replies recorded from real providers, played behind the real gateway and by a direct route. No figure may be false.

Some come with their cost. For the others, a figure is right if it is the charge that the reply states, or else the list
price of what the reply shows. Those that differ from the list are in DIFFERENT. The expectations are model-labelled.
"""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal

import billing
import gateways
import pytest
from harness import ROOT, eventually
from msgspec.structs import replace
from standin import Reply

from aisoc_cost.cost import clock
from aisoc_cost.dialects import routes
from aisoc_cost.dialects.reader import ReplyReader
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.prices.published import bundled

FOLDER = ROOT.parent / "shared/cases"
pytestmark = pytest.mark.skipif(not FOLDER.exists(), reason="other projects' recordings are not in this repository")

PROVIDERS = {
    **{name: name for name in ("anthropic", "deepseek", "groq", "mistral", "perplexity", "openrouter", "dashscope")},
    "api.openai": "openai",
    "together": "together_ai",
    "x.ai": "xai",
    "/v1beta/openai/": "openai",
    "googleapis": "gemini",
    "azure.com/models": "azure_ai",
    "azure": "azure",
    "venice": "openai",
    "ollama.com": "openai",
}
ROUTES = ("/chat/completions", "/messages", "/responses", "/embeddings")
# The gateway's list has these rates, in dollars per million tokens, where ours has others or none.
DIFFERENT = {
    "alibaba-chat-plain-reasoning": 24 * 1.2 + 1668 * 6,
    "azure-chat-grok-image-cache-read": 265 * 0.2 + 52 * 0.5,
    "azure-chat-stream-grok-zero-ticks": 205 * 0.2 + 18 * 0.5,
    "together-chat-plain-trace-config-hide-inputs": 48 * 1.04,
    "together-chat-stream-chat-stream": 56 * 1.04,
    "vertex-generate-flex-tier": 5 * 0.25 + 52 * 1.5,
}


def lines(name):
    return [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_text().splitlines()]


def with_their_costs():
    """Those whose cost is not settled are played too, and may have any figure."""
    for case in lines("replies"):
        response = case["response"] | {"headers": {"content-type": case["response"]["content_type"]}}
        yield case | {"response": response, "cost": case["expect"]["cost_usd"], "settled": case["expect"]["settled"]}


def without_their_costs():
    for case in (*lines("providers"), *lines("providers-more")):
        url, name = case["request"]["url"], case["name"]
        provider = next((provider for mark, provider in PROVIDERS.items() if mark in url), None)
        if provider and "/v1/completions" not in url and "bedrock" not in url:
            model = re.sub("^models/", "", case["expect"]["model"] or case["request"]["body"].get("model") or "unnamed")
            route = next((f"/v1{route}" for route in ROUTES if route in url), "/v1/chat/completions")
            cost = DIFFERENT[name] / 1e6 if name in DIFFERENT else by_the_list(case, provider)
            yield case | {"model": f"{provider}/{model}", "route": route, "request": {}, "cost": cost, "settled": True}


def by_the_list(case, provider):
    """Dollars at off-peak rates, or None if the list cannot price all that the reply shows."""
    if stated := Decimal(case["expect"]["reported_cost_usd"] or 0):
        return float(stated)
    url, response = case["request"]["url"].replace("awPredict", "/messages"), case["response"]
    api = next(api for api in routes.APIS for path in api.paths if path in url)
    reader = ReplyReader(api, response["status"], response["headers"])
    reader.feed(response["body"].encode())
    reader.finish()
    at_midnight = replace(sample_call(None), started_at=clock.today() * clock.DAY)
    estimate = PriceBook(bundled()).estimate(reader.evidence(at_midnight, 0, provider=provider))
    return estimate and estimate.priced / 1e9


def true_cost(case, call):
    """The cases' costs are off-peak, and DeepSeek doubles its rates in some hours of a weekday."""
    at = datetime.fromisoformat(call["started_at"])
    is_peak = case["model"].startswith("deepseek/deepseek-v4") and at.weekday() < 5 and at.hour in (1, 2, 3, 6, 7, 8, 9)
    return case["cost"] and case["cost"] * (2 if is_peak else 1)


@pytest.fixture(scope="module")
def cases():
    return {"replies": list(with_their_costs()), "providers": list(without_their_costs())}


@pytest.fixture(scope="module")
def replayer(new_server, upstream, cases):
    models = [
        gateways.deployment(upstream, f"{way}-{case['name']}", case["model"], **more)
        for case in (*cases["replies"], *cases["providers"])
        for way, more in (("direct", {}), ("gateway", gateways.THROUGH_GATEWAY))
    ]
    settings = {"model_list": models, "router_settings": {"disable_cooldowns": True, "num_retries": 0}}
    server = gateways.bundled(new_server, upstream, settings)
    yield server.start()
    server.close()


def play(agent, upstream, cases, way):
    """The ledger's record of each case, once any callback has come."""
    responses = {case["name"]: case["response"] for case in cases}

    def answer(_, body):
        recorded = responses[billing.case_of(body)]
        return Reply(recorded["body"], recorded["headers"] | {"retry-after": "0"}, recorded["status"])

    def send(case):
        streamed = "event-stream" in case["response"]["headers"]["content-type"]
        path, body = billing.sent(case, f"{way}-{case['name']}", case["name"], streamed)
        return agent.post(path, json=body)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(8) as pool:
        patch.setattr(upstream, "scripts", billing.Scripts(answer))
        replies = list(pool.map(send, cases))
    eventually(lambda: all(map(is_settled, agent.calls())))
    calls = {call["call_id"]: call for call in agent.calls()}
    return [calls[reply.headers["x-aisoc-call-id"]] for reply in replies]


@pytest.mark.parametrize("source", ["replies", "providers"])
@pytest.mark.parametrize("way", ["gateway", "direct"])
def test_no_figure_is_false_and_nine_in_ten_known_costs_have_one(replayer, upstream, cases, source, way):
    calls, known, false = play(replayer.tenant(), upstream, cases[source], way), [], {}
    for case, call in zip(cases[source], calls, strict=True):
        figure = None if call["state"] == "not_measured" else call["total_cost_usd"] + call["estimated_cost_usd"]
        cost = true_cost(case, call)
        if cost and case["settled"] and case["response"]["status"] == 200:
            known.append(figure is not None)
        if case["settled"] and figure is not None and figure != pytest.approx(cost, abs=2e-9):
            false[case["name"]] = (call["state"], figure, cost)
    states = Counter(call["state"] for call in calls)
    print(f"{source}, {way}: {dict(states)}; {sum(known)} of the {len(known)} with a known cost have a figure")
    assert false == {}
    assert sum(known) >= 0.9 * len(known) > 90


def is_settled(call):
    """The gateway sends no record of a call that it never saw, nor of every call that failed."""
    return (
        call["evidence"]["source"] == "callback"
        or call["status"] != "success"
        or call["evidence"]["route"] in ("direct", None)
    )
