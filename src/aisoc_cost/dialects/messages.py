"""Anthropic's Messages API."""

from typing import Any, ClassVar

import msgspec

from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects.api import Api, error_fields, ids
from aisoc_cost.dialects.openai_usage import LIFETIMES, SERVER_TOOLS
from aisoc_cost.dialects.raw_json import Fields
from aisoc_cost.dialects.reply import Event, Reply, may_be_a_refusal, text_length
from aisoc_cost.dialects.responses import ledger_id
from aisoc_cost.dialects.size import Size, members
from aisoc_cost.dialects.usage import (
    Json,
    Known,
    checked,
    count,
    in_steps,
    kind_name,
    kinds,
    name,
    objects,
    part,
    read_by_name,
    service_tier,
)
from aisoc_cost.errors import UserError

# `fallbacks` is not here, because LiteLLM would take it for its own key of that name.
_KEYS = """model stream max_tokens messages billing_policy cache_control compaction container context_management
    diagnostics fallback_credit_token inference_geo mcp_servers metadata output_config output_format resumption
    safeguards server_timeout_minutes service_tier speed stop_sequences system temperature thinking thread tool_choice
    tools top_k top_p"""

MAX_STEPS = 1_000

_BLOCK: Known = {
    "cache_creation": LIFETIMES,
    "server_tool_use": SERVER_TOOLS,
    "output_tokens_details": read_by_name("thinking_tokens"),
    **read_by_name("input_tokens output_tokens total_tokens cache_read_input_tokens cache_creation_input_tokens"),
    "iterations": None,
}
# The usage block counts these, or they cost only their tokens.
_TOOLS_IN_USAGE = ("web_search", "web_fetch", "advisor", "tool_search")
_CLAUDES_TOOLS = frozenset({"web_searches", "code_sessions", "web_fetch", "advisor", "mcp_toolset"})
# Whether a refusal that comes before any output is billed, by its category.
_REFUSAL_IS_BILLED = {
    **dict.fromkeys(("bio", "frontier_llm", "reasoning_extraction"), True),
    **dict.fromkeys(("cyber", "cryptanalysis", "general_harms", "None"), False),
}


def read_usage(block: Json, unbilled_models: frozenset[str] = frozenset()) -> Usage | None:
    """`unbilled_models` declined the call free of charge. Raises ValueError for counts that cannot be true."""
    usage, steps = _step(block), [_step(step) for step in objects(block.get("iterations"))[:MAX_STEPS]]
    if len(steps) > 1 or (steps and steps[0].model):
        # The top level leaves out the steps that compact a context or ask another model.
        fees = {kind: n for kind, n in usage.other.items() if kind not in LIFETIMES.values()}
        usage = in_steps([step for step in steps if step.output or step.fees or step.model not in unbilled_models])
        usage.other |= fees
    usage.service_tier = service_tier(block.get("service_tier"), block.get("speed"), block.get("inference_geo"))
    return checked(usage)


def _step(block: Json) -> Usage:
    read, written = count(block, "cache_read_input_tokens"), count(block, "cache_creation_input_tokens")
    asked, model = count(block, "input_tokens") + read + written, name(block.get("model")) if "type" in block else None
    return Usage(asked, count(block, "output_tokens"), read, written, kinds(block, _BLOCK), model=model)


class Message(Event):
    """A whole reply, or one event of a stream."""

    type: Any = None
    message: Any = None
    delta: Any = None
    content_block: Any = None
    id: Any = None
    model: Any = None
    content: Any = None
    container: Any = None
    stop_reason: Any = None
    stop_details: Any = None
    usage: Any = None


class MessagesReply(Reply):
    event: ClassVar[type[Event]] = Message
    _is_billed: bool | None = None
    """None until a stop reason has shown it."""
    _unbilled_models: frozenset[str] = frozenset()

    def read(self, event: Any) -> None:
        if event.type == "content_block_delta":
            self.characters += text_length(event.delta)
        elif event.content_block:
            self._read_blocks(objects([event.content_block]))
        elif event.type == "message_delta":
            self.answered = True
            self._read_ending(msgspec.convert(event.delta if isinstance(event.delta, dict) else {}, Message))
            if isinstance(event.usage, dict):
                self.block = self.block | {key: value for key, value in event.usage.items() if value is not None}
                self.counted = event.usage.get("output_tokens") is not None
        elif event.type == "error":
            self.error = self.error or "error"
        elif isinstance(event.message, dict):
            self._read_message(msgspec.convert(event.message, Message))
        elif not self.streamed:
            self._read_message(event)

    def usage(self, model: str | None) -> Usage | None:
        usage = read_usage(self.block, self._unbilled_models)
        # Anthropic does not charge for the code that filters what a search or a fetch found.
        if any(uses for kind, uses in part(self.block, "server_tool_use").items() if kind.startswith("web_")):
            self.tools.pop("code_sessions", None)
        return usage

    def is_billed(self, model: str, usage: Usage | None) -> bool | None:
        if usage and usage.steps and not usage.output:
            return None  # Several models declined, each for a reason of its own.
        return self._is_billed if may_be_a_refusal(model, usage) else True

    def _read_message(self, message: Message) -> None:
        self.model, self.response_id = name(message.model), ledger_id(message.id)
        if isinstance(message.usage, dict):
            self.block, self.tier = message.usage, message.usage.get("service_tier")
        self.content = [block.get("text") for block in objects(message.content)]
        self._read_blocks(objects(message.content))
        self._read_ending(message)

    def _read_ending(self, ending: Message) -> None:
        self.truncated = ending.stop_reason in ("max_tokens", "model_context_window_exceeded")
        if ending.stop_reason == "refusal":
            self._is_billed = _refusal_is_billed(ending.stop_details)
        elif ending.stop_reason:
            self._is_billed = True
        self._store(objects([ending.container]), "id")

    def _read_blocks(self, blocks: list[Json]) -> None:
        for block in blocks:
            kind, tool = block.get("type"), str(block.get("name"))
            if kind == "server_tool_use" and not tool.startswith(_TOOLS_IN_USAGE):
                self.tools["code_sessions" if tool.endswith("code_execution") else kind_name(f"{tool}_calls")] += 1
            elif kind == "fallback":
                if (is_billed := _refusal_is_billed(block.get("trigger"))) is None:
                    self.tools["refusals"] += 1
                elif not is_billed:
                    self._unbilled_models |= {str(part(block, "from").get("model"))}
            elif "content" in block:
                # The files that code has made.
                self._store(objects(part(block, "content").get("content")), "file_id")

    def _store(self, found: list[Json], key: str) -> None:
        self.stores.update(stored for one in found if (stored := ledger_id(one.get(key))))


def _refusal_is_billed(details: object) -> bool | None:
    return _REFUSAL_IS_BILLED.get(str(details.get("category"))) if isinstance(details, dict) else None


class Messages(Api):
    name, title = "messages", "Messages"
    paths: ClassVar = {"/messages": True, "/messages/count_tokens": False}
    keys = frozenset(_KEYS.split())
    reply: type[Reply] = MessagesReply
    prompt_keys = ("messages", "system")
    outside_keys = ("container", "mcp_servers")
    counted_tools: ClassVar = dict.fromkeys(("anthropic", "aws", "azure", "google"), _CLAUDES_TOOLS)
    # A gateway may have translated the call for another model at those clouds.
    counted_tools_via_gateway: ClassVar = {"anthropic": _CLAUDES_TOOLS}

    def error(self, error: UserError) -> dict[str, Any]:
        return {"type": "error", "error": error_fields(error)}

    def error_event(self, error: UserError) -> bytes:
        return b"\n\nevent: error\ndata: %s\n\n" % self.error_body(error)

    def earlier_ids(self, body: Fields) -> list[str]:
        earlier = (members(body[key]).get("previous_message_id") for key in ("thread", "diagnostics") if key in body)
        return ids((*earlier, body.get("container")))

    def measure(self, body: Fields, size: Size) -> None:
        super().measure(body, size)
        size.outside |= "previous_message_id" in members(body.get("thread"))


API = Messages()
