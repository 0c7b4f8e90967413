"""A direct call is the caller's own request, and the gateway still sees the calls that it would silently change."""

import json

import pytest
from harness import chat
from hypothesis import given, settings
from hypothesis import strategies as st

from aisoc_cost.routing.providers import CHAT, PROVIDERS

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-9, 9) | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abé", max_size=3), inner, max_size=3),
    max_leaves=5,
)
TURNS = st.lists(st.fixed_dictionaries({"role": st.just("user"), "content": st.text(max_size=20)}), max_size=3)
LIMIT = st.integers(1, 100_000)
ANY = dict.fromkeys(("temperature", "top_p", "metadata", "next_years_key", "tool_choice"), VALUES)
STREAMS = ANY | {"stream": st.booleans()}
CHATS = STREAMS | {"seed": VALUES, "response_format": VALUES, "user": st.just("ada")}
GEMINI = {"generationConfig": st.fixed_dictionaries({"temperature": VALUES}), "serviceTier": st.just("flex")}
# The path, the name that is asked for, the provider's name for it, and the keys that a body must and may have.
APIS = {
    "chat": (
        "/v1/chat/completions",
        "aisoc-summary",
        "gpt-4o-mini",
        {"messages": TURNS},
        CHATS | {"max_tokens": LIMIT},
    ),
    "azure": ("/v1/chat/completions", "azure/gpt-4o", "gpt-4o", {"messages": TURNS}, CHATS),
    "deepseek": ("/v1/chat/completions", "deepseek/deepseek-chat", "deepseek-chat", {"messages": TURNS}, CHATS),
    "pinned": ("/v1/chat/completions", "aisoc-copilot", "gpt-4o-mini", {"messages": TURNS}, CHATS),
    "responses": ("/v1/responses", "gpt-5", "gpt-5", {"input": TURNS}, STREAMS | {"max_output_tokens": LIMIT}),
    "messages": (
        "/v1/messages",
        "aisoc-report",
        "claude-sonnet-4-5",
        {"messages": TURNS, "max_tokens": LIMIT},
        STREAMS,
    ),
    "embeddings": ("/v1/embeddings", "aisoc-embed", "text-embedding-3-small", {"input": st.text()}, ANY),
    "gemini": ("/v1beta/models/gemini/gemini-2.5-flash:generateContent", None, None, {"contents": TURNS}, GEMINI),
}
SETTINGS = {
    "seed": 7,
    "max_tokens": 9,
    "max_completion_tokens": 9,
    "reasoning_effort": "low",
    "thinking": {"type": "enabled", "budget_tokens": 2_000},
    "web_search_options": {},
    "response_format": {"type": "json_object"},
    "stop": ["."],
    "user": "ada",
}


@pytest.fixture(scope="module")
def agent(gateway_server):
    return gateway_server.tenant()


@pytest.mark.parametrize("api", APIS)
@settings(max_examples=25)
@given(st.data())
def test_the_provider_gets_the_callers_own_request(agent, upstream, api, data):
    path, asked, own_name, required, optional = APIS[api]
    body = data.draw(st.fixed_dictionaries(required, optional=optional))
    labels = data.draw(st.sampled_from([{}, {"tags": ["team:red"]}]))
    earlier = len(upstream.seen)
    reply = agent.post(path, json=body | labels | ({"model": asked} if asked else {}))
    assert reply.status_code == 200, reply.text
    changes = {"model": own_name} if asked else {}
    if path.endswith("completions") and body.get("stream"):
        changes["stream_options"] = {"include_usage": True}
    assert [seen.body for seen in upstream.seen[earlier:]] == [body | changes]


@pytest.mark.parametrize(
    ("model", "given", "sent"),
    [
        ("gpt-5", {"max_tokens": 9}, {"max_completion_tokens": 9}),
        ("xai/grok-4.3", {"max_completion_tokens": 9}, {"max_tokens": 9}),
        ("with-defaults", {}, {"temperature": 0.1, "max_tokens": 50}),
        (
            "with-defaults",
            {"temperature": 1, "max_completion_tokens": 9},
            {"temperature": 1, "max_completion_tokens": 9},
        ),
    ],
)
def test_only_the_output_limits_name_and_the_deployments_defaults_are_added(agent, upstream, model, given, sent):
    agent.chat(model, **given)
    assert {key: value for key, value in upstream.seen[-1].body.items() if key not in chat("")} == sent


def test_the_callers_betas_reach_the_provider_as_they_are(agent, upstream):
    agent.post("/v1/messages", json=chat("aisoc-report", max_tokens=9), headers={"anthropic-beta": "next-year,a"})
    assert upstream.seen[-1].headers["anthropic-beta"] == "next-year,a"


@pytest.mark.parametrize(
    "provider", [name for name, one in PROVIDERS.items() if CHAT in one.apis and name not in ("gemini", "ollama")]
)
def test_a_key_that_litellm_rewrites_keeps_the_call_on_the_gateway(agent, upstream, provider):
    """A key that LiteLLM refuses or leaves out is the provider's to judge. One that it turns into another is not."""

    def sent(way, **more):
        earlier = len(upstream.seen)
        agent.chat(f"{way}{provider}/house-chat", **more)
        return upstream.seen[-1].body if upstream.seen[earlier:] else {}

    def settings_of(body):
        return {(key, json.dumps(value)) for key, value in body.items() if key != "model"}

    plain = settings_of(sent("gateway/"))
    assert plain
    for key, value in SETTINGS.items():
        through_gateway = settings_of(sent("gateway/", **{key: value})) - plain
        assert through_gateway <= settings_of(sent("", **{key: value})), key
