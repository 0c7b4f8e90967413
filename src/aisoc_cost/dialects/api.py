"""What every API has: its paths, its body keys, its errors, how its requests are sized and its replies read.

The defaults are OpenAI's. A gateway takes one API's content and tools inside another's request, so chat, Responses and
Messages share one walk over both.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import Raw

from aisoc_cost.dialects import tools
from aisoc_cost.dialects.framing import Body, Framing
from aisoc_cost.dialects.raw_json import Fields, starts
from aisoc_cost.dialects.reply import Reply, error_code
from aisoc_cost.dialects.size import MAX_IDS, Size, each, members, parts, word
from aisoc_cost.dialects.usage import Json, service_tier
from aisoc_cost.errors import UserError

OPENAI_KEYS = """model stream stream_options metadata moderation parallel_tool_calls prompt_cache_key
    prompt_cache_options prompt_cache_retention safety_identifier service_tier store temperature tool_choice tools
    top_logprobs top_p user"""
SELF_HOSTED_KEYS = """top_k min_p typical_p repetition_penalty repeat_penalty length_penalty min_tokens ignore_eos
    stop_token_ids skip_special_tokens guided_json guided_regex guided_choice guided_grammar structured_outputs grammar
    json_schema chat_template_kwargs add_generation_prompt continue_final_message num_ctx num_predict keep_alive think
    format options mirostat mirostat_tau mirostat_eta cache_prompt"""

JSON = "application/json"

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
_TIER_KEYS = ("service_tier", "speed", "inference_geo")
_PLAIN_MESSAGE = frozenset({"role", "content", "name", "tool_call_id"})
_REFERENCES = frozenset({"item_reference", "container_upload", "video_url", "audio_url", "document_url"})
# A message, its tool result, a document in that, and the document's own blocks.
_DEEPEST_CONTENT = 4


class Api:
    name: str
    """As the ledger has it."""
    title: str
    version = "/v1"
    paths: ClassVar[dict[str, bool]]
    """Each path below its version that takes a POST, and whether the provider bills it."""
    keys: frozenset[str]
    """The body keys that a gateway may get. Any other could switch off its log, or pick a host or a price."""
    reply: type[Reply]
    framing: type[Framing] = Body
    """For a successful reply whose content type does not imply a framing."""
    model_path: re.Pattern[str] | None = None
    """If the path names the model: a pattern whose groups are that model, and a key of `paths`."""
    default_model: str | None = None
    """The one that the provider takes a request to mean if it names none."""
    takes_forms = False
    cloud: str | None = None
    """The provider whose own addresses these are. Only a deployment there answers them."""
    is_relayed = False
    """The gateway signs the body and relays it unread, so no key can steer it. It reports a cut stream as whole."""
    usage_is_optional = False
    """A stream has counts only if `stream_options` asks for them."""
    counted_tools: ClassVar[dict[str, frozenset[str]]] = {}
    """For each provider, those of its tools that a reply lets us count, or that cost only their tokens."""
    counted_tools_via_gateway: ClassVar[dict[str, frozenset[str]] | None] = None
    """The same for a reply that has come through a gateway, if that differs."""
    prompt_keys: tuple[str, ...] = ()
    outside_keys: tuple[str, ...] = ()
    """The body keys that bring in input which the request does not contain."""

    def __repr__(self) -> str:
        return self.name

    def match(self, path: str) -> tuple[str, str | None] | None:
        """For a path below the version that is this API's: its key in `paths`, and the model that it names."""
        if self.model_path is None:
            return (path, None) if path in self.paths else None
        named = self.model_path.fullmatch(path)
        return (named[2], named[1]) if named and named[2] in self.paths else None

    def upstream_path(self, path: str, model: str) -> str:
        """The reverse of `match`, with any query that the provider needs."""
        return path

    def survives_gateway(self, path: str, body: Fields) -> bool:
        """False for a call whose reply LiteLLM would change, or whose usage it would lose. That is never sent to it."""
        return True

    def streams(self, path: str, query: str, settings: Json) -> bool:
        """Whether a request asks for a stream. Raises a UserError if its reply could not be metered."""
        return bool(settings.get("stream"))

    def check_headers(self, headers: Mapping[bytes, bytes]) -> None:
        """Raises a UserError for a header that would be dropped, though it changes the call."""

    def error_reply(self, error: UserError) -> tuple[dict[str, str], bytes]:
        """Headers and a body, in the form that this API's clients show to their user."""
        return {"content-type": JSON, **error.headers}, self.error_body(error)

    def error_code(self, body: Json, headers: Mapping[str, str]) -> str | None:
        """From a provider's or a gateway's error."""
        return error_code(body)

    def error(self, error: UserError) -> dict[str, Any]:
        return {"error": {"param": None, "code": None} | error_fields(error)}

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

    def model_changes(self, body: Fields, model: str) -> dict[str, Any]:
        """The changes that make a body ask for this model."""
        return {"model": model}

    def earlier_ids(self, body: Fields) -> list[str]:
        """The ids of the earlier responses, items, containers and conversations that a body builds on."""
        return []

    def tier(self, body: Fields) -> str | None:
        """The one that a request asks for, or None for the standard one."""
        return None if body.keys().isdisjoint(_TIER_KEYS) else service_tier(*map(word, map(body.get, _TIER_KEYS)))

    def tools(self, body: Fields) -> Iterable[str]:
        """The provider's own tools that a request turns on."""
        self.measure_tools(body, size := Size(text_bytes=0))
        return size.tools

    def countable_tools(self, provider: str, *, via_gateway: bool) -> frozenset[str]:
        by_provider = (via_gateway and self.counted_tools_via_gateway) or self.counted_tools
        return by_provider.get(provider, frozenset())

    def measure_tools(self, body: Fields, size: Size) -> None:
        tools.measure(body.get("tools"), size)

    def measure(self, body: Fields, size: Size) -> None:
        for key in body.keys() & self.outside_keys:
            size.outside |= not starts(body[key], b"null")
        size.service_tier = self.tier(body)
        if not body.keys().isdisjoint(("thinking", "reasoning_effort", "reasoning")):
            effort = word(body.get("reasoning_effort")) or word(members(body.get("reasoning")).get("effort"))
            if asked := word(members(body.get("thinking")).get("type")) or effort:
                size.reasoning = asked not in ("none", "disabled")
        for key in self.prompt_keys:
            _measure_content(body.get(key), size, 1)
        self.measure_tools(body, size)
        # Anthropic's and OpenRouter's lists of models to fall back on.
        for key in body.keys() & ("fallbacks", "models"):
            for fallback in each(body[key]):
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


def error_fields(error: UserError) -> dict[str, Any]:
    kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    return {"type": kind, "message": str(error), **error.details}


def _measure_content(content: Raw | None, size: Size, depth: int) -> None:
    for part in parts(content):
        if part.keys() <= _PLAIN_MESSAGE and starts(part.get("content"), b'"') and depth <= _DEEPEST_CONTENT:
            continue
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
            tools.measure(part.get("tools"), size)
