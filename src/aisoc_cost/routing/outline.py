"""A request without its content: all that decides what the gateway would do with it, and little that varies by call."""

from hashlib import blake2b
from typing import Any

import msgspec
from msgspec import Raw, Struct

from aisoc_cost.dialects import chat, embeddings, gemini, messages, raw_json, responses
from aisoc_cost.dialects.request import OUTPUT_LIMITS, Request

MAX_BYTES = 64 * 1024

_TURN = [{"role": "user", "content": "x"}]
_SCHEMA = {"type": "object", "properties": {}}
_TEXTS = "input system instructions user safety_identifier prompt_cache_key conversation fallback_credit_token"
STAND_INS: dict[str, Any] = dict.fromkeys(_TEXTS.split(), "x") | {
    "messages": _TURN,
    "previous_response_id": "resp_x",
    "metadata": {"user_id": "x"},
    "client_metadata": {"x": "x"},
    "prediction": {"type": "content", "content": "x"},
    "seed": 1,
}
_ENCODED = {key: Raw(msgspec.json.encode(value)) for key, value in STAND_INS.items()}
_FUNCTIONS = {
    chat.API: {"type": "function", "function": {"name": "x", "parameters": _SCHEMA}},
    responses.API: {"type": "function", "name": "x", "parameters": _SCHEMA},
    messages.API: {"name": "x", "input_schema": _SCHEMA},
}
# Each API's main path, and the least that it takes.
_BARE: dict[object, tuple[str, dict[str, Any]]] = {
    chat.API: ("/chat/completions", {"messages": _TURN}),
    responses.API: ("/responses", {"input": "x"}),
    messages.API: ("/messages", {"messages": _TURN, "max_tokens": 16}),
    embeddings.API: ("/embeddings", {"input": "x"}),
    gemini.API: ("/models/{}:generateContent", {"contents": [{"role": "user", "parts": [{"text": "x"}]}]}),
}


class _Tool(Struct, frozen=True, omit_defaults=True):
    """The parts of a tool that bear on its price or on the headers that it needs."""

    type: str | None = None
    name: str | None = None
    model: str | None = None
    search_context_size: str | None = None


_encode, _decode_tools = msgspec.json.Encoder().encode, msgspec.json.Decoder(list[_Tool]).decode


class Outline:
    __slots__ = ("body", "is_bare", "key", "model", "path", "version")

    def __init__(self, api: Any, model: str, body: dict[str, Any] | None = None) -> None:
        """With no `body`, it is that of the plainest call, which shows only where the model's calls go."""
        self.path, bare = _BARE[api]
        self.version, self.model, self.is_bare = api.version, model, body is None
        self.body = _encode((body or bare) | {"model": model})
        self.key = blake2b(self.body + self.path.encode(), digest_size=12).hexdigest()


def of(request: Request) -> Outline | None:
    """None if the request has settings too large or too odd to outline."""
    if request.route.path != _BARE[request.api][0]:
        return Outline(request.api, request.model)
    body: dict[str, Any] = {}
    try:
        for key, value in request.keys.items():
            if key not in request.allowed_keys:
                continue
            if key in _ENCODED:
                body[key] = _ENCODED[key]
            elif len(value) > (raw_json.SMALL if key == "tools" else MAX_BYTES):
                return None
            elif key == "tools" and raw_json.starts(value, b"["):
                tools = {one.type or "function": one for one in _decode_tools(value)}
                function = _FUNCTIONS.get(request.api)
                body[key] = [function if kind == "function" else _named(tool) for kind, tool in tools.items()]
            elif key in OUTPUT_LIMITS and (limit := raw_json.setting(value)):
                # Agents work their limit out afresh for each call.
                body[key] = (1 << limit.bit_length()) - 1 if limit > 0 else limit
            else:
                body[key] = value
    except (ValueError, RecursionError):
        return None
    if request.hides_usage:
        body["stream_options"] = (raw_json.setting(request.keys.get("stream_options")) or {}) | {"include_usage": True}
    outline = Outline(request.api, request.model, body)
    return outline if len(outline.body) <= MAX_BYTES else None


def _named(tool: _Tool) -> _Tool:
    return _Tool("custom", "x") if tool.type == "custom" else tool
