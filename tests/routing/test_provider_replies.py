"""Replies recorded from real providers, played behind the real gateway and by a direct route. No figure may be false.

A figure is right if it is the charge that the reply states, or else the list price of what the reply shows. Those that
differ from the list were worked out one by one, and are in DIFFERENT. The expectations are model-labelled.
"""

import json
import re
from collections import Counter
from decimal import Decimal

import gateways
import pytest
from harness import ROOT, eventually
from standin import Reply

from aisoc_cost.dialects import routes
from aisoc_cost.dialects.reader import ReplyReader
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.prices.published import bundled

FILES = [ROOT.parent / f"shared/cases/{name}.jsonl" for name in ("providers", "providers-more")]
pytestmark = pytest.mark.skipif(not FILES[0].exists(), reason="other projects' recordings are not in this repository")

PROVIDERS = {
    **{name: name for name in ("anthropic", "deepseek", "groq", "mistral", "perplexity", "openrouter", "dashscope")},
    "api.openai": "openai",
    "together": "together_ai",
    "x.ai": "xai",
    "googleapis": "gemini",
    "azure.com/models": "azure_ai",
    "azure": "azure",
    "venice": "openai",
    "ollama.com": "openai",
}
ASK = [{"role": "user", "content": "Benign?"}]
BODIES = {
    "/chat/completions": {"messages": ASK},
    "/messages": {"messages": ASK, "max_tokens": 9},
    "/responses": {"input": "Benign?"},
    "/embeddings": {"input": "Benign?"},
}
# The gateway's list has these rates, in dollars per million tokens, where ours has others or none.
DIFFERENT = {
    "alibaba-chat-plain-reasoning": 24 * 1.2 + 1668 * 6,
    "azure-chat-grok-image-cache-read": 265 * 0.2 + 52 * 0.5,
    "azure-chat-stream-grok-zero-ticks": 205 * 0.2 + 18 * 0.5,
    "together-chat-plain-trace-config-hide-inputs": 48 * 1.04,
    "together-chat-stream-chat-stream": 56 * 1.04,
    "vertex-generate-flex-tier": 5 * 0.25 + 52 * 1.5,
}


def recordings():
    for case in (json.loads(line) for file in FILES for line in file.read_text().splitlines()):
        url = case["request"]["url"]
        if provider := next((provider for mark, provider in PROVIDERS.items() if mark in url), None):
            route = next((route for route in BODIES if route in url), "/chat/completions")
            if "/v1/completions" not in url and "bedrock" not in url:
                provider = "openai" if "/v1beta/openai/" in url else provider
                yield case, provider, route


def by_the_list(case, provider):
    """Dollars, or None if the list cannot price all that the reply shows."""
    if stated := Decimal(case["expect"]["reported_cost_usd"] or 0):
        return float(stated)
    reader = ReplyReader(
        next(
            api
            for api in routes.APIS
            for path in api.paths
            if path in case["request"]["url"].replace("awPredict", "/messages")
        ),
        case["response"]["status"],
        case["response"]["headers"],
    )
    reader.feed(case["response"]["body"].encode())
    reader.finish()
    estimate = PriceBook(bundled()).estimate(reader.evidence(sample_call(None), 0, provider=provider))
    return estimate and estimate.priced / 1e9


def model_of(case):
    return re.sub("^models/", "", case["expect"]["model"] or case["request"]["body"].get("model") or "unnamed")


@pytest.fixture(scope="module")
def replayer(new_server, upstream):
    models = [
        gateways.deployment(upstream, way + case["name"], f"{provider}/{model_of(case)}", **more)
        for case, provider, _ in recordings()
        for way, more in (("direct/", {}), ("gateway/", gateways.THROUGH_GATEWAY))
    ]
    settings = {"model_list": models, "router_settings": {"disable_cooldowns": True, "num_retries": 0}}
    server = gateways.bundled(new_server, upstream, settings)
    yield server.start()
    server.close()


@pytest.mark.parametrize("way", ["gateway/", "direct/"])
def test_no_figure_is_false_and_nine_in_ten_priceable_calls_have_one(replayer, upstream, monkeypatch, way):
    agent, made = replayer.tenant(), []
    for case, provider, route in recordings():
        recorded, streamed = case["response"], "event-stream" in case["response"]["headers"]["content-type"]
        monkeypatch.setattr(
            upstream, "scripts", Always(Reply(recorded["body"], recorded["headers"], recorded["status"]))
        )
        body = BODIES[route] | {"model": way + case["name"]} | ({"stream": True} if streamed else {})
        made.append((case, provider, agent.post(f"/v1{route}", json=body)))
    monkeypatch.undo()
    eventually(lambda: all(map(is_settled, agent.calls())))
    states, priceable, false = Counter(), [], {}
    for case, provider, reply in made:
        call, listed = agent.call(reply), by_the_list(case, provider)
        states[call["state"]] += 1
        figure = None if call["state"] == "not_measured" else call["total_cost_usd"] + call["estimated_cost_usd"]
        if listed and case["response"]["status"] == 200:
            priceable.append(figure is not None)
        if figure is not None and figure != pytest.approx(DIFFERENT.get(case["name"], 0) / 1e6 or listed, abs=2e-9):
            false[case["name"]] = (call["state"], figure, listed)
    print(f"{way} {dict(states)}; {sum(priceable)} of the {len(priceable)} that the list can price have a figure")
    assert false == {}
    assert sum(priceable) >= 0.9 * len(priceable) > 100


class Always(dict):
    def __init__(self, reply):
        self.get = lambda path: reply


def is_settled(call):
    """The gateway sends no record of a call that it never saw, nor of every call that failed."""
    return (
        call["evidence"]["source"] == "callback"
        or call["status"] != "success"
        or "direct" in (call["evidence"]["route"] or "")
    )
