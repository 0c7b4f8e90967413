"""Caps hold on the calls that agents make: on a direct route, through the real gateway, and pinned."""

import base64
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from harness import Tenant, chat, eventually
from standin import Reply, chunk, messages, named_events, sse
from standin import chat as chat_reply

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import Evidence, Outcome, Report, Source
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.write.filing import Filer

O3, GPT, SONNET = "openai/o3", "openai/gpt-4o", "anthropic/claude-sonnet-4-5"
PINS = {O3: "hunt", GPT: "summary", SONNET: "report"}
PDF = base64.b64encode(b"%PDF-1.7" + b"0" * 30_000).decode()
DATA_TEXT = "data:" + "word " * 150_000


@dataclass
class Route:
    name: str
    tenant: Tenant

    def model(self, concrete):
        return {"direct": concrete, "gateway": f"gateway/{concrete}", "pinned": f"aisoc-{PINS.get(concrete)}"}[
            self.name
        ]

    def cap(self, usd, **more):
        self.tenant.write("/budget", {"hard_usd": usd, **more}, "PUT")

    def hang_up(self, times, model, content, **more):
        """How many streams are admitted, when their caller leaves each at its first word."""
        path = "/v1/messages" if model == SONNET else "/v1/chat/completions"
        body = chat(self.model(model), messages=[{"role": "user", "content": content}], stream=True, **more)
        statuses = Counter()
        for _ in range(times):
            with self.tenant.stream("POST", path, json=body) as reply:
                assert reply.status_code == 402 or any("benign" in line for line in reply.iter_lines()), (
                    reply.status_code
                )
                statuses[reply.status_code] += 1
        assert all(call["evidence"]["route"].startswith(self.name) for call in self.tenant.calls())
        return statuses[200]


@pytest.fixture(scope="module")
def pinned_server(new_server, upstream):
    pins = {f"AISOC_MODEL_PIN_{role.upper()}": model for model, role in PINS.items()}
    urls = {"AISOC_PROVIDER_URL_OPENAI": f"{upstream.url}/v1", "AISOC_PROVIDER_URL_ANTHROPIC": upstream.url}
    server = new_server(**pins, **urls, OPENAI_API_KEY="sk-openai", ANTHROPIC_API_KEY="sk-anthropic")
    yield server.start()
    server.close()


@pytest.fixture(params=["direct", "gateway", "pinned"])
def route(request):
    with request.getfixturevalue("pinned_server" if request.param == "pinned" else "gateway_server").tenant() as tenant:
        yield Route(request.param, tenant)


@pytest.fixture
def provider(upstream, monkeypatch):
    return lambda model, reply: monkeypatch.setitem(upstream.scripts, model.partition("/")[2], reply)


def slow_chat(model, prompt_tokens, completion_tokens):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    usage["total_tokens"] = prompt_tokens + completion_tokens
    body = {"model": model.partition("/")[2], "stream": True, "stream_options": {"include_usage": True}}
    return Reply([sse(chunk("benign", model=body["model"])), *[0.05, ": wait\n\n"] * 4, chat_reply(body, usage)])


def slow_message(output_tokens=10, pauses=4, **usage):
    lines = messages({"model": "claude-sonnet-4-5", "stream": True}).splitlines()
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]
    events[0]["message"]["usage"] = usage | {"output_tokens": 1}
    events[4]["usage"] = {"output_tokens": output_tokens}
    return Reply(
        [named_events(*events[:3]), *[0.05, named_events({"type": "ping"})] * pauses, named_events(*events[3:])]
    )


def spend(tenant):
    figures = tenant.read("/budget")["spend"]
    return figures["total_cost_usd"] + figures["estimated_cost_usd"]


def test_hanging_up_on_hidden_reasoning(route, provider):
    route.cap(0.1)
    provider(O3, slow_chat(O3, 1_000, 20_000))
    assert route.hang_up(5, O3, "Think hard.") == 1
    assert spend(route.tenant) == 0.162


def test_hanging_up_on_thinking_that_was_asked_for(route, provider):
    route.cap(0.1)
    provider(SONNET, slow_message(input_tokens=1_000, output_tokens=20_000))
    assert (
        route.hang_up(3, SONNET, "Think.", max_tokens=30_000, thinking={"type": "enabled", "budget_tokens": 25_000})
        == 1
    )
    assert spend(route.tenant) == 0.303


@pytest.mark.parametrize(
    "content",
    [[{"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"}}], DATA_TEXT],
    ids=["pdf", "text"],
)
def test_hanging_up_before_a_large_input_is_counted(route, provider, content):
    route.cap(0.25)
    provider(GPT, slow_chat(GPT, 120_000, 15_000))
    assert route.hang_up(3, GPT, content) == 1
    assert spend(route.tenant) == 0.45


@pytest.mark.parametrize(
    "content",
    [[{"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF}}], DATA_TEXT],
    ids=["pdf", "text"],
)
def test_hanging_up_once_the_input_is_counted_cancels_and_leaves_a_floor(route, provider, upstream, content):
    route.cap(0.25)
    provider(SONNET, slow_message(input_tokens=150_000, pauses=200))
    assert route.hang_up(3, SONNET, content, max_tokens=100) == 1
    eventually(lambda: [seen for seen in upstream.seen if seen.path.endswith("/messages")][-1].hung_up)
    assert route.tenant.read("/budget")["floors"]["display"]["amount"] == "at least $0.45"
    assert spend(route.tenant) == 0


def test_hanging_up_on_cached_input_counts_it_at_the_cached_rate(route, provider):
    route.cap(0.25)
    provider(SONNET, slow_message(input_tokens=5, cache_read_input_tokens=100_000))
    assert route.hang_up(11, SONNET, "word " * 80_000, max_tokens=100) == 9


def test_with_no_cap_a_hang_up_cancels_the_stream(route, provider):
    provider(O3, slow_chat(O3, 1_000, 20_000))
    route.tenant.write("/budget", {"soft_usd": 1}, "PUT")
    assert route.hang_up(1, O3, "Think hard.") == 1
    eventually(lambda: route.tenant.calls()[0]["status"] == "cancelled")


def run_together(tenant, provider, model, path, body, count=6):
    """The provider answers none until all have reached it."""
    together = threading.Barrier(count)
    provider(model, lambda asked: (together.wait(10), Reply((messages if model == SONNET else chat_reply)(asked)))[1])
    with ThreadPoolExecutor(count) as pool:
        return Counter(pool.map(lambda _: tenant.post(path, json=body).status_code, range(count)))


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 800_000}}


@pytest.mark.parametrize(
    "more",
    [
        {"tools": [{"name": "lookup_url", "input_schema": {"type": "object", "properties": {"file_id": {}}}}]},
        {"messages": [{"role": "user", "content": [IMAGE, {"type": "text", "text": "https://a.test web_search"}]}]},
    ],
    ids=["a tool's name", "an inline image"],
)
def test_a_call_holds_only_what_its_content_can_cost(route, provider, more):
    route.cap(2)
    body = chat(route.model(SONNET), max_tokens=300, **more)
    assert run_together(route.tenant, provider, SONNET, "/v1/messages", body) == {200: 6}


def held_usd(tenant, provider, model, path, body):
    provider(
        model, Reply((messages if model == SONNET else chat_reply)({"model": "m"}), delay=(answer := threading.Event()))
    )

    def held():
        with tenant.server.database.read() as db:
            return db.execute(open_calls.select().filter_by(tenant_id=tenants.named(db, tenant.name).id)).first()

    eventually(lambda: not held(), 30)
    with ThreadPoolExecutor() as pool:
        pool.submit(tenant.post, path, json=body)
        try:
            return eventually(held).hold_nano / 1e9
        finally:
            answer.set()


def test_a_hold_includes_the_fee_for_each_search_that_is_allowed(route, provider):
    route.cap(1_000)
    tools = [[{"type": "web_search_20250305", "name": "web_search", "max_uses": uses}] for uses in (10, 40)]
    bodies = [chat(route.model(SONNET), max_tokens=300, tools=one) for one in tools]
    few, many = (held_usd(route.tenant, provider, SONNET, "/v1/messages", body) for body in bodies)
    assert many - few == pytest.approx(30 * 0.01)


def test_a_link_holds_the_models_own_context_window(route, provider):
    """128,000 tokens at gpt-4o's highest rate come to about half a dollar."""
    route.cap(1_000)
    content = [{"type": "image_url", "image_url": {"url": "https://a.test/a.png"}}]
    body = chat(route.model(GPT), max_tokens=300, messages=[{"role": "user", "content": content}])
    assert 0.32 < held_usd(route.tenant, provider, GPT, "/v1/chat/completions", body) < 0.6


def test_another_apis_name_for_the_output_limit_does_not_shrink_a_hold(gateway_server, provider):
    tenant = gateway_server.tenant()
    tenant.write("/budget", {"hard_usd": 1_000}, "PUT")
    assert held_usd(tenant, provider, GPT, "/v1/chat/completions", chat(GPT, max_output_tokens=1)) > 0.16


@pytest.mark.parametrize("prefix", ["", "gateway/"])
def test_a_hold_includes_the_gateways_margin(gateway_server, provider, prefix):
    """About 2,465 tokens are held, at $0.10 a million. The margin adds a tenth, and $0.00018."""
    tenant, model = gateway_server.tenant(), "mistral/ministral-3b-2512"
    tenant.write("/budget", {"hard_usd": 1}, "PUT")
    held = held_usd(tenant, provider, model, "/v1/chat/completions", chat(prefix + model, max_tokens=300))
    assert held == pytest.approx(2_465e-7 * 1.1 + 0.00018, rel=0.02)


@pytest.mark.parametrize("name", ["claude-sonnet-4-5", f"gateway/{SONNET}"])
def test_a_first_call_to_a_wildcard_leaves_room_for_others(gateway_server, provider, name):
    tenant = gateway_server.tenant()
    tenant.write("/budget", {"hard_usd": 5_000}, "PUT")
    assert run_together(tenant, provider, SONNET, "/v1/messages", chat(name, max_tokens=64_000)) == {200: 6}


def test_a_first_call_to_a_model_that_the_gateway_does_not_list_leaves_room_too(tenant, provider):
    tenant.write("/budget", {"hard_usd": 5_000}, "PUT")
    assert run_together(tenant, provider, "x/unlisted", "/v1/chat/completions", chat("unlisted")) == {200: 6}


def test_a_cap_on_money_refuses_an_unpriced_model_behind_a_wildcard(gateway_server):
    tenant = gateway_server.tenant()
    assert tenant.chat("gpt-quasar").status_code == 200
    tenant.write("/budget", {"hard_usd": 100}, "PUT")
    for name in ("gpt-quasar", "gateway/openai/quasar"):
        assert tenant.chat(name).json()["error"]["budget"] == "unpriced_model"
    chosen_priced_or_free = ("aisoc-hunt", "gpt-4o", "ollama_chat/anything")
    assert [tenant.chat(name).status_code for name in chosen_priced_or_free] == [200] * 3
    tenant.write("/prices", {"model": "openai/quasar", "input": 1, "output": 2}, "PUT")
    eventually(lambda: tenant.chat("gateway/openai/quasar").status_code == 200)
    tenant.write("/budget", {"unpriced": "allow"}, "PUT")
    assert tenant.chat("gpt-quasar").status_code == 200


@pytest.mark.parametrize("window", ["rolling", "day", "month"])
def test_spend_dated_in_the_future_trips_no_cap_today(route, window):
    with route.tenant.server.database.write() as db:
        dated = Evidence("c", Source.REPLY, Outcome.SUCCESS, clock.now() + 90 * clock.DAY, "m", report=Report(10**10))
        Filer(SelfHosted()).file(db, [(tenants.named(db, route.tenant.name).id, dated)])
    route.cap(1, window=window)
    assert route.tenant.calls()[0]["total_cost_usd"] == 10
    assert route.tenant.chat(route.model(GPT)).status_code == 200
