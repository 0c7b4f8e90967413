"""The digests follow a request's tools and system prompt in each API, and nothing else."""

import json

import pytest

from aisoc_cost.dialects.prefix import read_prefix
from aisoc_cost.dialects.raw_json import fields

BODIES = {
    "chat": lambda tool, system, said: {
        "tools": [{"type": "function", "function": {"name": tool}}],
        "messages": [{"content": system, "role": "system"}, {"content": said, "role": "user"}],
    },
    "responses": lambda tool, system, said: {"tools": [{"name": tool}], "instructions": system, "input": said},
    "responses with a developer's message": lambda tool, system, said: {
        "tools": [{"name": tool}],
        "input": [{"role": "developer", "content": [{"text": system}]}, {"role": "user", "content": said}],
    },
    "messages": lambda tool, system, said: {
        "tools": [{"name": tool}],
        "system": [{"type": "text", "text": system}],
        "messages": [{"role": "user", "content": said}, {"role": "system", "content": said}],
    },
    "gemini": lambda tool, system, said: {
        "tools": [{"functionDeclarations": [{"name": tool}]}],
        "systemInstruction": {"parts": [{"text": system}]},
        "contents": [{"parts": [{"text": said}]}],
    },
    "converse": lambda tool, system, said: {
        "toolConfig": {"tools": [{"toolSpec": {"name": tool}}]},
        "system": [{"text": system}],
        "messages": [{"role": "user", "content": [{"text": said}]}],
    },
}


def prefix(body):
    return read_prefix(fields(json.dumps(body).encode()), "secret")


@pytest.mark.parametrize("api", BODIES)
def test_each_digest_changes_only_with_its_own_part(api):
    usual = prefix(BODIES[api]("grep", "Be brief.", "Hello"))
    assert prefix(BODIES[api]("grep", "Be brief.", "Something else")) == usual
    new_tool, new_system = (
        prefix(BODIES[api]("find", "Be brief.", "Hello")),
        prefix(BODIES[api]("grep", "No.", "Hello")),
    )
    assert new_tool.tools != usual.tools
    assert new_tool.system == usual.system
    assert new_system.tools == usual.tools
    assert new_system.system != usual.system


def test_cache_markers_and_claude_codes_fingerprint_are_left_out():
    def system(fingerprint, *more, **mark):
        first = {"text": f"x-anthropic-billing-header: cc_version=2.1.{fingerprint};\nYou are an agent."}
        return {"system": [first, mark | {"text": "Be brief."}, *more]}

    marked = system("222", {"cachePoint": {"type": "default"}}, cache_control={"type": "ephemeral", "ttl": "1h"})
    assert prefix(marked) == prefix(system("1"))


@pytest.mark.parametrize("body", [{}, {"input": ["text"]}, {"messages": 7}, {"messages": [{"role": ["system"]}]}])
def test_a_request_with_neither_has_none(body):
    assert prefix(body) is None
