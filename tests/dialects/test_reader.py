"""The reader, on small replies of each shape, and on real ones where those are at hand."""

import itertools
import json
import random
import tracemalloc
from decimal import Decimal

import pytest
from harness import ROOT
from hypothesis import given
from hypothesis import strategies as st
from standin import STREAM, USAGE, chat, chunk, messages, named_events, responses, sse

from aisoc_cost.cost.evidence import MAX_TOKENS, Evidence, Outcome, Source
from aisoc_cost.cost.money import to_nano
from aisoc_cost.dialects import raw_json, routes
from aisoc_cost.dialects.reader import ReplyReader

CALL = Evidence("c", Source.REPLY, Outcome.PENDING, 0, "m")
STREAMED = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
RECORDED = ROOT.parent / "shared/cases/providers.jsonl"


APIS = {api.name: api for api in routes.APIS}


def read(body, headers=None, status=200, cuts=(), api="chat", asked=None, **options):
    data = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
    headers = headers or ({} if isinstance(body, dict) else STREAM)
    reader = ReplyReader(APIS[api], status, headers, raw_json.fields(json.dumps(asked or {}).encode()), **options)
    reader.passed = b"".join(reader.feed(data[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    reader.passed += reader.finish()
    return reader


def api_of(shape):
    return first if (first := shape.split()[0]) in APIS else "chat"


def counts(reader):
    usage = reader.usage
    return usage and (usage.input, usage.cache_read, usage.cache_write, usage.output)


def gemini(**more):
    return {"modelVersion": "m", "usageMetadata": {"promptTokenCount": 9, "toolUsePromptTokenCount": 1, **more}}


STEPS = [
    {"input_tokens": 1, "output_tokens": 2, "cache_read_input_tokens": 4},
    {"input_tokens": 8, "output_tokens": 16},
]
SHAPES = {
    "chat": (chat({"model": "m"}), (1200, 0, 0, 300)),
    "chat stream": (chat(STREAMED), (1200, 0, 0, 300)),
    "chat stream with CRLF": (chat(STREAMED).replace("\n", "\r\n"), (1200, 0, 0, 300)),
    "chat stream without usage": (chat({"model": "m", "stream": True}), None),
    "responses": (responses({"model": "m"}), (1200, 0, 0, 300)),
    "responses stream": (responses(STREAMED), (1200, 0, 0, 300)),
    "messages": (messages({"model": "m"}), (1200, 0, 0, 300)),
    "messages stream": (messages(STREAMED), (1200, 0, 0, 300)),
    "messages with a cache": (
        {
            "usage": {
                "input_tokens": 1,
                "cache_read_input_tokens": 2,
                "cache_creation_input_tokens": 4,
                "output_tokens": 8,
            }
        },
        (7, 2, 4, 8),
    ),
    "messages in steps": ({"usage": {"input_tokens": 8, "output_tokens": 16, "iterations": STEPS}}, (13, 4, 0, 18)),
    "gemini": (gemini(candidatesTokenCount=2, thoughtsTokenCount=3, cachedContentTokenCount=4), (10, 4, 0, 5)),
    "gemini stream": (
        sse(gemini(), gemini(candidatesTokenCount=2) | {"candidates": [{"finishReason": "STOP"}]}),
        (10, 0, 0, 2),
    ),
    "thoughts only in the total": ({"model": "gemini-3", "usage": USAGE | {"total_tokens": 1600}}, (1200, 0, 0, 400)),
    "audio outside the prompt": (
        {"usage": USAGE | {"total_tokens": 1507, "prompt_tokens_details": {"audio_tokens": 7}}},
        (1207, 0, 0, 300),
    ),
    "cache above the input": (
        {"usage": USAGE | {"prompt_tokens_details": {"cached_tokens": 9999}}},
        (1200, 1200, 0, 300),
    ),
    "deepseek": ({"usage": USAGE | {"prompt_cache_hit_tokens": 64}}, (1200, 64, 0, 300)),
    "groq stream": (sse(chunk(finish="stop", x_groq={"usage": USAGE}), "[DONE]"), (1200, 0, 0, 300)),
    "zeros": ({"usage": dict.fromkeys(USAGE, 0)}, None),
    "a negative count": ({"usage": USAGE | {"completion_tokens": -1}}, None),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_whole_and_byte_by_byte(shape):
    body, expected = SHAPES[shape]
    whole, bytewise = read(body, api=api_of(shape)), read(body, cuts=range(1, 3_000), api=api_of(shape))
    assert counts(whole) == counts(bytewise) == expected
    assert whole.evidence(CALL, 1) == bytewise.evidence(CALL, 1)
    assert whole.evidence(CALL, 1).outcome == Outcome.SUCCESS


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if "stream" in shape and SHAPES[shape][1]])
def test_a_stream_cut_at_any_byte_gives_its_true_counts_or_none(shape):
    body, expected = SHAPES[shape]
    assert {counts(read(body[:end], api=api_of(shape))) for end in range(len(body) + 1)} == {None, expected}


def test_hiding_usage_removes_that_chunk_and_nothing_else_at_any_split():
    asked, unasked = chat(STREAMED), chat({"model": "m", "stream": True}).encode()
    assert {read(asked, cuts=[cut], hide_usage=True).passed for cut in range(len(asked))} == {unasked}
    with_text = sse(chunk("last words", "stop", usage=USAGE), "[DONE]")
    assert read(with_text, hide_usage=True).passed == with_text.encode()


@pytest.mark.parametrize(
    ("usage", "nano"),
    [
        ({"cost": 0.5}, 500_000_000),
        ({"cost": {"total_cost": 0.5}}, 500_000_000),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.4}}, 500_000_000),
        ({"cost": 0.1, "is_byok": True}, None),
        ({"cost_in_usd_ticks": 50}, 5),
        ({"cost_in_usd_ticks": 0}, None),
        ({"cost": -1}, None),
    ],
)
def test_a_providers_stated_charge(usage, nano):
    assert read({"usage": USAGE | usage}).evidence(CALL, 1).reported_nano == nano


def test_only_the_two_totals_among_the_headers_count_and_never_on_a_stream():
    siblings = {f"x-litellm-response-cost-{name}": "9" for name in ("input", "output", "margin-amount")}
    assert read({}, siblings | {"x-litellm-key-spend": "9"}).evidence(CALL, 1).reported_nano is None
    assert (
        read({}, {"x-litellm-response-cost": "0", "x-litellm-response-cost-original": "2"})
        .evidence(CALL, 1)
        .reported_nano
        == 2 * 10**9
    )
    assert read(chat(STREAMED), STREAM | {"x-litellm-response-cost": "2"}).evidence(CALL, 1).reported_nano is None


def test_a_stream_through_a_gateway_whose_hook_cannot_watch_it_has_no_counts():
    usage = USAGE | {"cost": 0.5, "aisoc_cost": {"unwatched": True}}
    assert read(chat(STREAMED, usage)).evidence(CALL, 1).guessed
    assert not read(chat({"model": "m"}, usage)).evidence(CALL, 1).guessed


@pytest.mark.parametrize(("stated", "uncounted"), [({}, ("flex_tier",)), ({"service_tier": "default"}, ())])
def test_a_tier_that_was_asked_for_must_show_in_the_reply(stated, uncounted):
    assert read(chat({"model": "m"}) | stated, asked={"service_tier": "flex"}).evidence(CALL, 1).uncounted == uncounted


@pytest.mark.parametrize(
    ("details", "nano", "uncounted"),
    [({"category": None}, 0, ()), ({"category": "bio"}, None, ()), ({"category": "new"}, None, ("refusal",))],
)
def test_a_refusal_is_free_only_in_a_category_that_is_known_to_be(details, nano, uncounted):
    ending = {"stop_reason": "refusal", "stop_details": details, "usage": {"input_tokens": 9, "output_tokens": 0}}
    known = read({"model": "claude-fable-5"} | ending, api="messages").evidence(CALL, 1, provider="anthropic")
    assert known.reported_nano == nano
    assert known.uncounted == uncounted


def test_billed_tools_and_tiers_are_kept_for_the_price():
    reply = responses({"model": "m"}) | {"output": [{"type": "web_search_call"}] * 2, "service_tier": "flex"}
    known = read(reply, api="responses").evidence(CALL, 1)
    assert (known.usage.other, known.usage.service_tier) == ({"web_searches": 2}, "flex")


@pytest.mark.parametrize(
    ("api", "body", "error"),
    [
        ("chat", sse(chunk("a"), {"error": {"message": "x"}}), "error"),
        ("messages", named_events({"type": "error", "error": {"type": "overloaded_error"}}), "overloaded_error"),
        ("responses", named_events({"type": "error", "code": "server_error"}), "server_error"),
        ("responses", named_events({"type": "response.failed", "response": {"error": {"code": "boom"}}}), "boom"),
    ],
)
def test_an_error_after_status_200_is_a_failure(api, body, error):
    known = read(body, api=api).evidence(CALL, 1)
    assert known.outcome == Outcome.FAILED
    assert known.error == error


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (
            {"error": {"type": "invalid_request_error", "code": "context_length_exceeded"}},
            "429 context_length_exceeded",
        ),
        ({"type": "error", "error": {"type": "rate_limit_error", "message": "x"}}, "429 rate_limit_error"),
        ({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED"}}, "429 RESOURCE_EXHAUSTED"),
        ({"code": "invalid-argument", "error": "Incorrect key"}, "429 invalid-argument"),
        ({"error": {"message": "x", "type": "None", "code": "429"}}, "429"),
        ({"error": {"code": "My prompt was: a secret"}}, "429"),
        ("<html>Slow down</html>", "429"),
    ],
)
def test_a_failure_keeps_its_status_and_code_and_never_its_text(body, error):
    assert read(body, status=429).evidence(CALL, 1).error == error


@pytest.mark.parametrize(
    ("api", "ending"),
    [
        ("chat", {"choices": [{"finish_reason": "length"}]}),
        ("responses", {"incomplete_details": {"reason": "max_output_tokens"}}),
        ("messages", {"stop_reason": "max_tokens"}),
        ("gemini", {"candidates": [{"finishReason": "MAX_TOKENS"}]}),
    ],
)
def test_a_reply_that_met_its_output_limit_is_marked(api, ending):
    assert read(ending, api=api).evidence(CALL, 1).truncated
    assert not read({}, api=api).evidence(CALL, 1).truncated


def test_memory_does_not_grow_with_the_stream():
    reader, piece = ReplyReader(APIS["chat"], 200, STREAM), sse(chunk("word " * 20)).encode()
    tracemalloc.start()
    for _ in range(5_000):
        reader.feed(piece)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000
    assert reader.evidence(CALL, 1).at_least.output == 500_000 // 6


WORDS = """usage usageMetadata prompt_tokens completion_tokens total_tokens input_tokens output_tokens promptTokenCount
    prompt_tokens_details cached_tokens iterations cost cost_details is_byok cost_in_usd_ticks choices delta type model
    message response output candidates error x_groq service_tier message_delta promptTokensDetails modality
    content content_block stop_reason stop_details refusal fallback trigger groundingMetadata webSearchQueries
    tool_usage server_tool_use executed_tools tools finishReason meta billed_units seconds duration svg_usage""".split()  # noqa: SIM905
words = st.sampled_from(WORDS)
junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=5),
)
blocks = st.dictionaries(words, junk, max_size=6)


@given(st.lists(blocks | blocks.map(lambda block: {"usage": USAGE | block, "choices": []}), min_size=1), st.binary())
def test_no_reply_can_crash_the_reader_or_give_impossible_counts(events, noise):
    stream = sse(*events).encode() + noise
    for api, body in itertools.product(APIS, (events[0], stream)):
        known = read(body, api=api, hide_usage=True).evidence(CALL, 1, provider="openai")
        assert known.reported_nano is None or known.reported_nano >= 0
        if known.usage:
            assert 0 <= known.usage.cache_read + known.usage.cache_write <= known.usage.input <= MAX_TOKENS


def api_at(url):
    paths = {path: name for name, api in APIS.items() for path in api.paths} | {"awPredict": "messages"}
    return next((name for path, name in paths.items() if path in url), "chat")


@pytest.mark.skipif(not RECORDED.exists(), reason="other projects' recorded replies are not part of this repository")
def test_replies_recorded_from_real_providers_whole_and_split():
    cases = [json.loads(line) for line in RECORDED.read_text().splitlines()]
    cases = [case for case in cases if not case["name"].startswith(("bedrock", "cohere", "ollama-native"))]
    assert len(cases) > 120
    for case in cases:
        reply, expect = case["response"], case["expect"]
        tokens = tuple(expect[f"{kind}_tokens"] for kind in ("input", "cache_read", "cache_write", "output"))
        cost = to_nano(Decimal(expect["reported_cost_usd"] or 0))
        size = len(body := reply["body"].encode())
        for cuts in ((), range(1, size), sorted(random.Random(size).choices(range(size), k=9))):
            reader = read(body, reply["headers"], reply["status"], cuts, api_at(case["request"]["url"]))
            assert reader.reply.model == expect["model"], case["name"]
            assert (counts(reader) or (None,) * 4) == tokens, case["name"]
            assert (reader.evidence(CALL, 1, provider="any").reported_nano or 0) == cost, case["name"]
