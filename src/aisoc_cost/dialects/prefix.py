"""Keyed digests of a request's tools and system prompt. They show that two requests began alike, and nothing more."""

import hmac
import re
from collections.abc import Iterable, Iterator

from msgspec import Raw

from aisoc_cost.cost.evidence import Prefix
from aisoc_cost.dialects.raw_json import Fields
from aisoc_cost.dialects.size import each, members, word
from aisoc_cost.errors import UserError

# No provider caches under 512 tokens, so a shorter request is spared the work.
SHORTEST_BODY = 2_048

_TOOL_KEYS = ("tools", "functions", "toolConfig")
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
# These say where to cache, and are no part of what is cached.
_MARKERS = frozenset({"cache_control", "cachePoint", "prompt_cache_breakpoint"})
# Claude Code's fingerprint of a conversation, which Anthropic takes out before it caches.
_FINGERPRINT = re.compile(rb'"x-anthropic-billing-header:[^"\\]*(\\n)?')


def read_prefix(body: Fields, secret: str) -> Prefix | None:
    """None if the request has no tools or system prompt that can be read. The provider is the judge of a bad one."""
    try:
        tools = _joined(filter(None, map(body.get, _TOOL_KEYS)))
        system = _joined(list(filter(None, map(body.get, _SYSTEM_KEYS))) or _system_messages(body))
    except (ValueError, RecursionError, UserError):
        return None
    if not tools and not system:
        return None
    return Prefix(tools=_digest(tools, secret), system=_digest(system, secret), length=len(tools) + len(system))


def _system_messages(body: Fields) -> Iterator[Raw]:
    """The content of the system messages with which a conversation begins."""
    for message in map(members, each(body.get("messages") or body.get("input"))):
        if word(message.get("role")) not in ("system", "developer"):
            return
        if "content" in message:
            yield message["content"]


def _joined(values: Iterable[Raw]) -> bytearray:
    """Each text, and each member of each block, in the order sent."""
    joined = bytearray()
    for value in values:
        for block in each(value):
            for key, member in (members(block) or {"": block}).items():
                if key not in _MARKERS:
                    text = memoryview(member)
                    joined += key.encode()
                    joined += text[fingerprint.end() :] if (fingerprint := _FINGERPRINT.match(text)) else text
    return joined


def _digest(text: bytearray, secret: str) -> int:
    return int.from_bytes(hmac.digest(secret.encode(), text, "sha256")[:8], signed=True)
