"""What every API has: its paths, its body keys, its errors, and how its requests are sized.

The defaults are OpenAI's. A gateway takes one API's content and tools inside another's request, so chat, Responses and
Messages share one walk over both.
"""

import re
from collections.abc import Iterable
from typing import Any, ClassVar

import msgspec
from msgspec import Raw

from aisoc_cost.dialects.raw_json import Fields, setting, starts
from aisoc_cost.dialects.size import MAX_IDS, Size, each, members, parts, word
from aisoc_cost.dialects.usage import service_tier
from aisoc_cost.errors import UserError

OPENAI_KEYS = """model stream stream_options metadata moderation parallel_tool_calls prompt_cache_key
    prompt_cache_options prompt_cache_retention safety_identifier service_tier store temperature tool_choice tools
    top_logprobs top_p user"""
SELF_HOSTED_KEYS = """top_k min_p typical_p repetition_penalty repeat_penalty length_penalty min_tokens ignore_eos
    stop_token_ids skip_special_tokens guided_json guided_regex guided_choice guided_grammar structured_outputs grammar
    json_schema chat_template_kwargs add_generation_prompt continue_final_message num_ctx num_predict keep_alive think
    format options mirostat mirostat_tau mirostat_eta cache_prompt"""


_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
# Tools that the caller runs, which cost only their tokens. The provider runs any other, and may bill it.
_CALLERS_TOOL = re.compile(
    "$|function|custom|namespace|local_shell|apply_patch|computer|browser|bash|text_editor|memory|tool_search"
)
_TOOL_RATES = {
    "web_search": "web_searches",
    "file_search": "storage_searches",
    "code_interpreter": "code_sessions",
    "code_execution": "code_sessions",
    "shell": "code_sessions",
    "image_generation": "generated_images",
}
_REFERENCES = frozenset({"item_reference", "container_upload", "video_url", "audio_url", "document_url"})
# A message, its tool result, a document in that, and the document's own blocks.
_DEEPEST_CONTENT = 4


class Api:
    name: str
    version = "/v1"
    paths: ClassVar[dict[str, bool]]
    """What it takes a POST at, below its version, and whether the provider bills that."""
    keys: frozenset[str]
    """The body keys that a gateway may get. Any other could switch off its log, or pick a host or a price."""
    prompt_keys: tuple[str, ...] = ()
    outside_keys: tuple[str, ...] = ()
    """The body keys that bring in input which the request does not contain."""

    def __repr__(self) -> str:
        return self.name

    def error(self, error: UserError) -> dict[str, Any]:
        return {"error": {"param": None, "code": None} | described(error)}

    def error_body(self, error: UserError) -> bytes:
        return msgspec.json.encode(self.error(error))

    def error_event(self, error: UserError) -> bytes:
        """For a stream that has begun, so that the client raises instead of taking a part for the whole."""
        return b"\n\ndata: %s\n\n" % self.error_body(error)

    def model_entry(self, model: str) -> dict[str, Any]:
        """In a form that both OpenAI's and Anthropic's clients can read."""
        made = {"created": 0, "created_at": "1970-01-01T00:00:00Z", "owned_by": "aisoc-cost"}
        return {"id": model, "display_name": model, "object": "model", "type": "model", **made}

    def model_list(self, models: list[str]) -> dict[str, Any]:
        return {"object": "list", "data": [self.model_entry(model) for model in models], "has_more": False}

    def naming(self, body: Fields, model: str) -> dict[str, Any]:
        """The changes that make a body ask for this model."""
        return {"model": model}

    def earlier_ids(self, body: Fields) -> list[str]:
        """The ids of the earlier responses, items, containers and conversations that a body builds on."""
        return []

    def measure(self, body: Fields, size: Size) -> None:
        size.outside = any(key in body and not starts(body[key], b"null") for key in self.outside_keys)
        size.service_tier = service_tier(*(word(body.get(key)) for key in ("service_tier", "speed", "inference_geo")))
        effort = word(body.get("reasoning_effort")) or word(members(body.get("reasoning")).get("effort"))
        if asked := word(members(body.get("thinking")).get("type")) or effort:
            size.reasoning = asked not in ("none", "disabled")
        for key in self.prompt_keys:
            _measure_content(body.get(key), size, 1)
        _measure_tools(body.get("tools"), size)
        # Anthropic's and OpenRouter's lists of models to fall back on.
        for key in ("fallbacks", "models"):
            for fallback in each(body.get(key)):
                size.add_model(members(fallback).get("model", fallback))
                if "max_tokens" in members(fallback):
                    size.output_tokens = None


def ids(values: Iterable[Raw | None]) -> list[str]:
    """Each value is an id, or an object that may have one."""
    found = set()
    for value in filter(None, values):
        inner = members(value)
        if one := word(inner.get("id") or inner.get("container_id") or value):
            found.add(one)
        if len(found) > MAX_IDS:
            raise ValueError(f"it names more than {MAX_IDS:,} things that the provider has stored")
    return sorted(found)


def described(error: UserError) -> dict[str, Any]:
    kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    return {"type": kind, "message": str(error), **error.details}


def _measure_content(content: Raw | None, size: Size, depth: int) -> None:
    for part in parts(content):
        kind = word(part.get("type"))
        size.add_file(part.get("file_id"))
        if depth > _DEEPEST_CONTENT:
            size.outside = True
        elif kind in ("image_url", "input_image", "computer_screenshot"):
            link = part.get("image_url")
            size.add_link(members(link).get("url", link), image=True)
        elif kind in ("file", "input_file"):
            file = members(part.get("file")) or part
            size.add_file(file.get("file_id"))
            size.add_inline(file.get("file_data"), image=False)
            size.outside |= not starts(file.get("file_data"), b'"') or starts(file.get("file_data"), b'"http')
        elif kind in ("image", "document"):
            source = members(part.get("source"))
            given_as = word(source.get("type"))
            size.add_file(source.get("file_id"))
            if given_as == "base64":
                size.add_inline(source.get("data"), image=kind == "image")
            size.outside |= given_as not in ("base64", "text", "content")
            _measure_content(source.get("content"), size, depth + 1)
        else:
            # An item that is only an id, and a message's `audio`, stand for something that the provider has stored.
            size.outside |= kind in _REFERENCES or part.keys() == {"id"} or starts(part.get("audio"), b"{")
            _measure_content(part.get("content") or part.get("output"), size, depth + 1)
            _measure_tools(part.get("tools"), size)


def _measure_tools(tools: Raw | None, size: Size) -> None:
    for tool in parts(tools):
        kind = word(tool.get("type"))
        size.add_model(tool.get("model"))
        # Gemini's tools have no type, and a gateway takes them in any request.
        if not kind and "name" not in tool and "function" not in tool:
            size.add_tool(next(iter(tool)))
        elif not (_CALLERS_TOOL.match(kind) or _is_local_shell(kind, tool)):
            rate = next((rate for prefix, rate in _TOOL_RATES.items() if kind.startswith(prefix)), kind)
            size.add_tool(rate, setting(tool.get("max_uses")))


def _is_local_shell(kind: str, tool: Fields) -> bool:
    return kind == "shell" and word(members(tool.get("environment")).get("type")) in ("", "local")
