import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aisoc_cost.dialects import routes
from aisoc_cost.dialects.request import Request
from aisoc_cost.errors import UserError

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI = "/v1beta/models/m:generateContent"
DATA = "QUJD" * 25_000


def read(path, **body):
    route = routes.find("POST", path)
    return Request(route, json.dumps({"model": "m", **body}).encode(), {}, route.api.keys, "alt=sse")


def size_with(path, part):
    if path == GEMINI:
        return read(path, contents=[{"parts": [part]}]).size
    return read(path, **{"input" if path == RESPONSES else "messages": [{"role": "user", "content": [part]}]}).size


def test_text_is_text_however_it_is_spelt():
    schema = {"type": "object", "properties": {"image_url": {"type": "image"}, "file_id": {}, "model": {"const": "x"}}}
    used = {"type": "tool_use", "name": "lookup_url", "input": {"type": "image", "source": {"type": "url"}}}
    request = read(
        MESSAGES,
        tools=[
            {"name": "lookup_url", "input_schema": schema},
            {"type": "function", "function": {"name": "web_search"}},
        ],
        messages=[{"role": "user", "content": f"data:{DATA}"}, {"role": "assistant", "content": [used]}],
    )
    assert request.size.input_tokens() == len(request.body())
    assert (request.size.tools, request.size.models) == ({}, set())


@pytest.mark.parametrize(
    ("path", "part"),
    [
        (CHAT, {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}}),
        (RESPONSES, {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}"}),
        (MESSAGES, {"type": "image", "source": {"type": "base64", "data": DATA}}),
        (MESSAGES, {"type": "tool_result", "content": [{"type": "image", "source": {"type": "base64", "data": DATA}}]}),
        (GEMINI, {"inline_data": {"mimeType": "image/png", "data": DATA}}),
    ],
)
def test_an_inline_image_counts_as_the_largest_image_and_not_as_text(path, part):
    size = size_with(path, part)
    assert 16_000 < size.input_tokens("openai/gpt-5") < 16_300
    assert 48_200 < size.input_tokens("openai/gpt-4o-mini") == size.input_tokens() < 48_500


@pytest.mark.parametrize(
    ("path", "part"),
    [
        (CHAT, {"type": "file", "file": {"file_data": DATA}}),
        (CHAT, {"type": "image_url", "image_url": f"data:application/pdf;base64,{DATA}"}),
        (RESPONSES, {"type": "input_file", "file_data": DATA}),
        (MESSAGES, {"type": "document", "source": {"type": "base64", "data": DATA}}),
        (GEMINI, {"inlineData": {"mime_type": "application/pdf", "data": DATA}}),
    ],
)
def test_an_inline_file_counts_by_its_size(path, part):
    assert 1_600_000 < size_with(path, part).input_tokens() < 1_601_000


@pytest.mark.parametrize(
    ("path", "part"),
    [
        (CHAT, {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}),
        (CHAT, {"type": "file", "file": {"file_id": "file-1"}}),
        (RESPONSES, {"type": "input_image", "file_id": "file-1"}),
        (RESPONSES, {"type": "input_file", "file_url": "https://example.com/a.pdf"}),
        (RESPONSES, {"type": "item_reference", "id": "msg_1"}),
        (MESSAGES, {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}),
        (GEMINI, {"fileData": {"fileUri": "files/1"}}),
    ],
)
def test_input_that_the_provider_fetches_has_no_bound(path, part):
    assert size_with(path, part).input_tokens() is None


def test_an_earlier_response_has_no_bound_but_a_null_names_none():
    assert read(RESPONSES, previous_response_id="resp_1").size.outside
    assert not read(RESPONSES, previous_response_id=None).size.outside
    assert read(MESSAGES, thread={"type": "continue", "previous_message_id": "msg_1"}).earlier_ids == ["msg_1"]


@pytest.mark.parametrize(
    ("path", "body", "tools"),
    [
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "max_uses": 3}]}, {"web_searches": 3}),
        (MESSAGES, {"tools": [{"type": "bash_20250124"}, {"type": "new_2027"}]}, {"new_2027": None}),
        (RESPONSES, {"tools": [{"type": "file_search"}], "max_tool_calls": 2}, {"storage_searches": 2}),
        (
            RESPONSES,
            {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]},
            {"web_searches": None},
        ),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, {"code_sessions": None}),
        (RESPONSES, {"tools": [{"type": "shell"}]}, {}),
        (CHAT, {"web_search_options": {}}, {"web_searches": None}),
        (GEMINI, {"tools": [{"functionDeclarations": []}, {"google_search": {}}]}, {"grounded_prompts": None}),
    ],
)
def test_tools_that_the_provider_runs_are_listed_with_their_most_uses(path, body, tools):
    size = read(path, **body).size
    assert (size.tools, size.outside) == (tools, bool(tools))


def test_limits_tier_reasoning_and_other_models():
    size = read(CHAT, max_completion_tokens=9, n=2, service_tier="priority", reasoning_effort="none").size
    assert (size.output_tokens, size.choices, size.service_tier, size.reasoning) == (9, 2, "priority", False)
    advisor = {"type": "advisor_20260301", "model": "opus"}
    size = read(MESSAGES, thinking={"type": "adaptive"}, speed="fast", tools=[advisor], fallbacks=[{"model": "b"}]).size
    assert (size.reasoning, size.service_tier, size.models) == (True, "fast", {"opus", "b"})
    size = read(GEMINI, contents=[], generation_config={"maxOutputTokens": 7, "candidate_count": 3}).size
    assert (size.output_tokens, size.choices, size.reasoning) == (7, 3, None)


KNOWN = """type content parts source image image_url url file file_data input_file data base64 tools model max_uses
    output inlineData mimeType shell environment web_search effort maxOutputTokens thinkingConfig id data:image"""
WORDS = st.sampled_from(KNOWN.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)


@pytest.mark.parametrize("api", routes.APIS, ids=repr)
@given(data=st.data())
def test_any_body_is_sized_or_refused_with_a_cause(api, data):
    walked = {*api.prompt_keys, "tools", "contents", "requests", "generationConfig"} & api.keys or api.keys
    keys = st.sampled_from(sorted(walked)) | st.sampled_from(sorted(api.keys))
    path = GEMINI if api.version == "/v1beta" else f"/v1{next(iter(api.paths))}"
    try:
        request = read(path, **data.draw(st.dictionaries(keys, VALUES, max_size=4)))
        size = request.size
    except UserError as error:
        assert error.status == 400  # noqa: PT017
    else:
        assert size.text_bytes > 0
        assert isinstance(json.loads(request.body("other")), dict)
