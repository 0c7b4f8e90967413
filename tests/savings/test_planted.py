"""Waste is planted through the proxy. Its advice is then followed, and must save what was promised."""

import random
import uuid
from functools import partial

import pytest
from caching_provider import HOUR, MINUTE, CachingProvider, Clock, text
from sqlalchemy import select
from standin import Standin

from aisoc_cost.ledger.schema.access import tenants
from aisoc_cost.ledger.schema.calls import calls

OPUS, SONNET, GPT = "aisoc-investigation", "aisoc-report", "aisoc-copilot"
MODELS = {OPUS: "anthropic/claude-opus-5", SONNET: "anthropic/claude-sonnet-4-5", GPT: "openai/gpt-4.1"}


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    yield (made := Clock(tmp_path_factory.mktemp("clock") / "ahead"))
    made.close()


@pytest.fixture(scope="module")
def proxy(new_server, clock):
    with Standin() as upstream:
        provider = CachingProvider(clock)
        upstream.scripts |= {"/v1/messages": provider.messages, "/v1/chat/completions": provider.chat}
        pins = {f"AISOC_MODEL_PIN_{role.removeprefix('aisoc-').upper()}": model for role, model in MODELS.items()}
        urls = {"AISOC_PROVIDER_URL_ANTHROPIC": upstream.url, "AISOC_PROVIDER_URL_OPENAI": f"{upstream.url}/v1"}
        server = new_server(**pins, **urls, OPENAI_API_KEY="sk-openai", ANTHROPIC_API_KEY="sk-anthropic")
        server.command, server.provider = clock.command, provider
        yield server.start()
        server.close()
    assert "Traceback" not in server.output, server.output


@pytest.fixture
def new_agent(proxy, clock):
    made = []

    def make():
        proxy.provider.entries.clear()
        made.append(Agent(proxy.tenant(), clock))
        return made[-1]

    yield make
    for agent in made:
        agent.tenant.close()


class Agent:
    def __init__(self, tenant, clock):
        self.tenant, self.clock = tenant, clock

    def ask(self, system, turns, *, life=None, whole=False, pause=10, model=OPUS, step="triage", run=None, **more):
        """With a `life`, the system prompt is cached, and with `whole` the messages are too."""
        self.clock.wait(pause)
        labels = {"x-aisoc-step": step} | ({"x-aisoc-run-id": run} if run else {})
        if model == GPT:
            messages = [{"role": "system", "content": system}, *({"role": "user", "content": one} for one in turns)]
            reply = self.tenant.chat(model, labels, messages=messages, **more)
        else:
            mark = {"cache_control": {"type": "ephemeral", "ttl": life}} if life else {}
            fingerprint = {"type": "text", "text": f"x-anthropic-billing-header: cch={uuid.uuid4().hex};"}
            content = [{"type": "text", "text": one} for one in turns]
            content[-1] |= mark if whole else {}
            body = {
                "model": model,
                "max_tokens": 1_000,
                "system": [fingerprint, {"type": "text", "text": system} | mark],
                "messages": [{"role": "user", "content": content}],
            }
            reply = self.tenant.post("/v1/messages", json=body | more, headers=labels)
        assert reply.status_code == 200, reply.text

    def converse(self, turns, each=lambda turn: {}, *, system=None, size=4_000, **settings):
        """One run, whose prompt grows by a turn with each call. `each` gives a turn's own settings."""
        run, said = uuid.uuid4().hex, []
        usual = {"system": system or text(20_000), "life": "5m", "whole": True, "run": run}
        for turn in range(turns):
            said.append(f"{run}{text(size, f't{turn}')}")
            self.ask(turns=said, **usual | settings | each(turn))
        return run

    def savings(self, **filters):
        return self.tenant.read("/costs/savings", **filters)

    def spent(self):
        total = self.tenant.headline()
        assert total["unpriced_call_count"] == 0
        return total["estimated_cost_usd"]


def unread(agent, fixed):
    for number in range(20):
        agent.ask(f"{number} {text(50_000)}", [text(100)], life=None if fixed else "5m")


def needless_hour(agent, fixed):
    for _ in range(3):
        agent.converse(6, size=20_000, life="5m" if fixed else "1h")


def hour_that_is_seldom_needed(agent, fixed):
    agent.converse(3, lambda turn: {"pause": 20 * MINUTE if turn == 2 else 10}, life="5m" if fixed else "1h")
    for _ in range(4):
        agent.converse(6, size=20_000, life="5m" if fixed else "1h")


def expired(agent, fixed):
    for _ in range(5):
        agent.converse(8, lambda turn: {"pause": 12 * MINUTE if turn % 3 == 2 else 20}, life="1h" if fixed else "5m")


def expired_at_openai(agent, fixed):
    retention = {"prompt_cache_retention": "24h"} if fixed else {}
    pauses = {"each": lambda turn: {"pause": 12 * MINUTE if turn % 3 == 2 else 20}}
    for _ in range(4):
        agent.converse(9, **pauses, model=GPT, system=text(60_000), **retention)


def new_tools(agent, fixed):
    tools = [{"name": name, "description": text(2_000, name), "input_schema": {}} for name in ("grep", "read")]
    for _ in range(3):
        agent.converse(9, lambda turn: {"tools": tools if fixed or turn // 3 % 2 else tools[::-1]}, size=12_000)


def time_in_the_system_prompt(agent, fixed):
    for number in range(2):
        agent.converse(8, lambda turn, run=number: {"system": f"{run}:{0 if fixed else turn}:{text(20_000)}"})


def uncached(agent, fixed):
    for number in range(24):
        pause = HOUR if number % 8 == 0 else 30
        agent.ask(text(20_000), [text(3_000, f"q{number}")], life="5m" if fixed else None, pause=pause)


def fast(agent, fixed):
    for number in range(6):
        agent.ask(text(10), [text(50_000, f"q{number}")], **{} if fixed else {"speed": "fast"})


def priority(agent, fixed):
    for number in range(8):
        agent.ask(text(10), [text(100_000, f"q{number}")], model=GPT, service_tier="default" if fixed else "priority")


def long_prompt(agent, fixed):
    for number in range(3):
        agent.ask(text(10), [text(199_980 if fixed else 200_010, f"q{number}")], model=SONNET)


def cut_off(agent, fixed):
    """Each reply that is cut off is asked for again, with more room."""
    for number in range(5):
        for limit in (1_000,) if fixed else (100, 1_000):
            agent.ask(text(10), [text(50_000, f"q{number}")], max_tokens=limit)


def failed(agent, fixed):
    for number in range(3 if fixed else 6):
        agent.ask(text(10), [text(80_000, f"q{number}")], run=(run := f"run-{number}"))
        agent.tenant.write(f"/investigations/{run}/finish", {"status": "failed" if number > 2 else "completed"})


PLANTS = {
    unread: ("unread_cache", "never_repaid", "proven"),
    needless_hour: ("unread_cache", "needless_hour", "proven"),
    hour_that_is_seldom_needed: ("unread_cache", "needless_hour", "proven"),
    expired: ("broken_cache", "expired", "likely"),
    expired_at_openai: ("broken_cache", "expired", "likely"),
    new_tools: ("broken_cache", "tools", "likely"),
    time_in_the_system_prompt: ("broken_cache", "system", "likely"),
    uncached: ("uncached_prefix", "never_cached", "likely"),
    fast: ("premium_tier", "fast", "proven"),
    priority: ("premium_tier", "priority", "proven"),
    long_prompt: ("long_prompt", "200000", "proven"),
    cut_off: ("wasted_calls", "cut_off", "proven"),
    failed: ("wasted_calls", "failed_run", "proven"),
}


@pytest.mark.parametrize("plant", PLANTS, ids=lambda plant: plant.__name__)
def test_following_the_advice_saves_what_was_promised(new_agent, plant):
    plant(wasteful := new_agent(), fixed=False)
    plant(mended := new_agent(), fixed=True)
    (found,) = wasteful.savings()["findings"]
    assert (found["kind"], found["cause"], found["certainty"]) == PLANTS[plant]
    assert found["by"]["step"] == "triage"
    saved = wasteful.spent() - mended.spent()
    low, promised, high = (found[name]["estimated_cost_usd"] for name in ("low", "saving", "high"))
    if found["certainty"] == "proven":
        assert saved == pytest.approx(promised, rel=0.01)
    else:
        assert low <= saved <= high
    assert sum(line["amount"]["estimated_cost_usd"] for line in found["arithmetic"]) == pytest.approx(promised)
    assert len(wasteful.tenant.calls(**found["filters"])) >= found["saving"]["estimated_call_count"]
    assert mended.savings()["findings"] == []


@pytest.mark.parametrize("seed", range(3))
def test_traffic_with_no_waste_gives_no_finding(new_agent, seed):
    agent, chance = new_agent(), random.Random(seed)

    def with_a_subagent():
        run, said = uuid.uuid4().hex, []
        for turn in range(6):
            said.append(f"{run}{text(3_000, f't{turn}')}")
            agent.ask(text(20_000), said, life="5m", whole=True, run=run)
            if turn == 2:
                agent.converse(4, system=text(chance.choice([8_000, 40_000]), "helper"), run=run)

    def compacted():
        agent.converse(5, run=agent.converse(6, size=9_000))

    def questions(**settings):
        run = uuid.uuid4().hex
        for _ in range(8):
            agent.ask(
                text(20_000, "rule"), [text(chance.randint(50, 9_000), uuid.uuid4().hex[:4])], run=run, **settings
            )

    habits = [
        with_a_subagent,
        compacted,
        partial(questions, life="5m"),
        partial(questions, model=GPT),
        partial(questions, pause=2 * HOUR, step="nightly"),
        partial(agent.converse, 6, model=GPT),
        partial(agent.converse, 6, life="1h", pause=15 * MINUTE, step="chat", system=text(20_000, "chat")),
    ]
    for habit in chance.sample(habits, len(habits)):
        agent.clock.wait(chance.choice([0, 10 * MINUTE, 3 * HOUR]))
        habit()
    found = agent.savings()
    assert found["findings"] == []
    assert found["summary"] == "Nothing to save was found."
    assert found["saved_by_caching"]["estimated_cost_usd"] > 1


def test_writes_that_another_step_reads_are_not_unread(new_agent):
    agent = new_agent()
    for number in range(20):
        for step in ("warm-up", "answer"):
            agent.ask(f"{number} {text(50_000)}", [text(100)], life="5m", step=step)
    assert agent.savings()["findings"] == []
    assert agent.savings(step="warm-up")["findings"] == []


def test_a_fix_shows_as_a_week_without_waste(new_agent):
    uncached(agent := new_agent(), fixed=False)
    agent.clock.wait(7 * 24 * HOUR)
    uncached(agent, fixed=True)
    (found,) = agent.savings()["findings"]
    assert found["weeks"][0]["waste"]["estimated_cost_usd"] > 0
    assert found["weeks"][-1]["per_call"]["amount"] == "~$0.00"


def test_a_digest_matches_only_within_its_tenant_and_no_prompt_is_stored(proxy, new_agent):
    one, other = new_agent(), new_agent()
    tools = [{"name": "grep", "description": text(500, "tooltext"), "input_schema": {}}]
    for agent, life in ((one, None), (one, "5m"), (other, None)):
        agent.ask(text(2_000, "systemtext"), [text(50, "usertext")], tools=tools, life=life)
    shown = [
        f"{agent.savings()} {[agent.tenant.call(call) for call in agent.tenant.calls()]}" for agent in (one, other)
    ]
    with proxy.database.read() as db:
        kept = select(calls.c.tools_digest, calls.c.system_digest, tenants.c.digest_key).distinct()
        kept = kept.join(tenants, tenants.c.id == calls.c.tenant_id)
        (ours,), (theirs,) = (db.execute(kept.where(tenants.c.name == a.tenant.name)).all() for a in (one, other))
    assert set(ours).isdisjoint(theirs)
    assert not any(str(secret) in page for page in shown for secret in (*ours, *theirs))
    stored = b"".join(path.read_bytes() for path in proxy.folder.rglob("*") if path.is_file())
    assert not any(word in stored for word in (b"tooltext", b"systemtext", b"usertext"))


def test_measured_calls_go_by_the_shortest_prefix_in_the_gateways_list(gateway_server, upstream, clock, monkeypatch):
    """It gives 1,024 tokens for Opus 4.8, and 4,096 for Opus 4.6. The last model is called through the gateway."""
    traffic = {
        "anthropic/claude-opus-4-8": (3_300, 75),
        "anthropic/claude-opus-4-6": (3_300, 75),
        "gateway/anthropic/claude-opus-4-7": (60_000, 6),
    }
    with gateway_server.tenant() as tenant:
        for model, (tokens, count) in traffic.items():
            monkeypatch.setitem(upstream.scripts, model.rpartition("/")[2], CachingProvider(clock).messages)
            for _ in range(count):
                Agent(tenant, clock).ask(text(tokens), [text(10)], model=model)
        found = tenant.read("/costs/savings")
    assert found["spend"]["measured_call_count"] == 156
    assert {one["by"]["resolved_model"]: one["kind"] for one in found["findings"]} == {
        "anthropic/claude-opus-4-8": "uncached_prefix",
        "anthropic/claude-opus-4-7": "uncached_prefix",
    }
