"""OpenAI's Responses API."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, ClassVar

import msgspec
from msgspec import Raw

from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.dialects.api import OPENAI_KEYS, SELF_HOSTED_KEYS, Api, ids
from aisoc_cost.dialects.raw_json import Fields, setting
from aisoc_cost.dialects.reply import Event, Reply, error_code
from aisoc_cost.dialects.size import Size, members, parts, positive, word
from aisoc_cost.dialects.usage import Json, Known, kind_name, kinds, name, objects, part
from aisoc_cost.errors import BadRequest

_KEYS = f"""{OPENAI_KEYS} {SELF_HOSTED_KEYS} access_programs background background_options client_metadata
    context_management conversation image include input instructions max_output_tokens max_tool_calls multi_agent
    personality previous_response_id prompt reasoning storage_routing text truncation"""

# "litellm:" in base64.
_WRAPPED = ("resp_bGl0ZWxsbT", "cntr_bGl0ZWxsbT")
STORED_PATH = re.compile(r"/responses/([\w=+-]+)(/input_items)?", re.ASCII)
STORED_PARAMETER = re.compile(r"(include(\[]|%5B%5D|_obfuscation)?|stream|starting_after|after|before|limit|order)=.*")

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_BILLED_ITEMS = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_sessions",
    "shell_call": "code_sessions",
    "image_generation_call": "generated_images",
}
# The caller executes these, or they cost only their tokens.
_FREE_ITEMS = frozenset(
    {"function_call", "custom_tool_call", "local_shell_call", "apply_patch_call", "computer_call"}
    | {"mcp_call", "tool_search_call"}
)
# The output's items count these.
_TOOL_USAGE: Known = {"web_search": None, "image_gen": None}
_OPENAIS_TOOLS = frozenset({*_BILLED_ITEMS.values(), "mcp", "multi_agent"})


class _Response(Event):
    """A whole reply, or one event of a stream. Some events hold the response so far."""

    type: Any = None
    code: Any = None
    delta: Any = None
    response: Any = None
    id: Any = None
    model: Any = None
    service_tier: Any = None
    usage: Any = None
    tool_usage: Any = None
    output: Any = None
    tools: Any = None
    conversation: Any = None
    store: Any = None
    incomplete_details: Any = None


class ResponsesReply(Reply):
    event = _Response

    def read(self, event: _Response) -> None:
        if event.delta:
            self.characters += len(event.delta) if isinstance(event.delta, str) else 0
        elif event.type == "error":
            self.error = self.error or error_code({"code": event.code}) or "error"
        elif isinstance(event.response, dict):
            if event.type in _LAST_EVENTS:
                self.answered = self.counted = True
            self._read_response(msgspec.convert(event.response, _Response))
        elif not self.streamed:
            self._read_response(event)

    def _read_response(self, response: _Response) -> None:
        if response.error:
            self.error = error_code({"error": response.error}) or "error"
        self.model = name(response.model) or self.model
        self.tier = response.service_tier or self.tier
        self.response_id = self.response_id or ledger_id(response.id)
        self.truncated = response.incomplete_details == {"reason": "max_output_tokens"}
        if isinstance(response.usage, dict):
            self.block = response.usage
        items = objects(response.output)
        self.content = [item.get("content") for item in items if item.get("type") == "message"]
        self.tools = billed = _billed(items, objects(response.tools))
        if isinstance(response.tool_usage, dict):
            with suppress(ValueError):
                billed.update(kinds(response.tool_usage, _TOOL_USAGE))
        stored = [one.get("id") for one in objects([response.conversation])]
        stored += [item.get("container_id") or part(item, "environment").get("container_id") for item in items]
        stored += [item.get("id") for item in items if response.store]
        self.stores.update(filter(None, map(ledger_id, stored)))


def _billed(items: list[Json], offered: list[Json]) -> Counter[str]:
    preview = any(str(tool.get("type")).startswith("web_search_preview") for tool in offered)
    billed = filter(None, map(_billed_as, items))
    return Counter("web_search_previews" if preview and kind == "web_searches" else kind for kind in billed)


def _billed_as(item: Json) -> str | None:
    kind = str(item.get("type"))
    if kind in _FREE_ITEMS or not kind.endswith("_call"):
        return None
    if kind == "web_search_call" and part(item, "action").get("type") in ("open_page", "find_in_page", "find"):
        return None
    if kind == "shell_call" and not str(part(item, "environment").get("type")).startswith("container"):
        return None
    return _BILLED_ITEMS.get(kind) or kind_name(f"{kind}s")


class Responses(Api):
    name, title = "responses", "Responses"
    paths: ClassVar = {"/responses": True, "/responses/compact": True, "/responses/input_tokens": False}
    keys = frozenset(_KEYS.split())
    reply = ResponsesReply
    prompt_keys = ("input",)
    outside_keys = ("previous_response_id", "conversation", "prompt", "plugins", "preset")
    counted_tools: ClassVar = {"openai": _OPENAIS_TOOLS, "azure": _OPENAIS_TOOLS}

    def streams(self, path: str, query: str, settings: Json) -> bool:
        if settings.get("background") and not settings.get("stream"):
            raise BadRequest("A `background` call cannot be metered, since its reply comes before its cost. Stream it.")
        return super().streams(path, query, settings)

    def earlier_ids(self, body: Fields) -> list[str]:
        compared = members(body.get("prompt_cache_options")).get("comparison_response_id")
        return ids(chain((body.get("previous_response_id"), compared, body.get("conversation")), _in_input(body)))

    def measure(self, body: Fields, size: Size) -> None:
        super().measure(body, size)
        if most := positive(setting(body.get("max_tool_calls"))):
            size.tools = {kind: min(uses or most, most) for kind, uses in size.tools.items()}
        if setting(members(body.get("multi_agent")).get("enabled")):
            size.add_tool("multi_agent")


def _in_input(body: Fields) -> Iterator[Raw | None]:
    executes_code = False
    for tool in parts(body.get("tools")):
        if container := tool.get("container") or tool.get("environment"):
            executes_code = True
            yield container
    for item in parts(body.get("input")):
        if "id" in item and (item.keys() <= {"id", "type"} or word(item.get("type")) == "item_reference"):
            yield item["id"]
        # A tool that is left to choose its container goes on in one that the input mentions.
        if executes_code:
            yield item.get("container_id") or item.get("environment")


def providers_id(response_id: str) -> str:
    """The provider's own id of a response or container. LiteLLM gives out one that adds the deployment's name."""
    with suppress(ValueError):
        wrapped = base64.b64decode(re.sub("resp_|cntr_", "", response_id).encode() + b"==").decode().split(";")
        if len(wrapped) > 2:
            return re.sub("(response|container)_id:", "", wrapped[2])
    return response_id


def ledger_id(response_id: object) -> str | None:
    """A response's id as the ledger keeps it: the provider's own, or a digest of one that is too long."""
    if not isinstance(response_id, str):
        return None
    if response_id.startswith(_WRAPPED):
        response_id = providers_id(response_id)
    if len(response_id) > MAX_ID_LENGTH:
        return f"sha256:{hashlib.sha256(response_id.encode(errors='replace')).hexdigest()}"
    return name(response_id)


API = Responses()
