"""OpenAI's Chat Completions API, which most other providers and self-hosted servers speak too."""

from collections import Counter
from typing import Any, ClassVar

from aisoc_cost.dialects.api import OPENAI_KEYS, SELF_HOSTED_KEYS, Api
from aisoc_cost.dialects.raw_json import Fields, setting, starts
from aisoc_cost.dialects.reply import Event, Reply, text_length
from aisoc_cost.dialects.responses import ledger_id
from aisoc_cost.dialects.size import Size
from aisoc_cost.dialects.usage import Json, kind_name, name, objects

_KEYS = f"""{OPENAI_KEYS} {SELF_HOSTED_KEYS} messages audio frequency_penalty function_call functions logit_bias
    logprobs max_completion_tokens max_tokens modalities n prediction presence_penalty reasoning reasoning_effort
    response_format seed stop thinking verbosity web_search_options"""
# How OpenAI, xAI and Alibaba are told to search.
_SEARCH_KEYS = ("web_search_options", "search_parameters", "enable_search")
_GROQS_TOOLS = {"browser.search": "web_searches", "browser.open": "web_pages", "browser.find": None}


class _Chunk(Event):
    id: Any = None
    model: Any = None
    service_tier: Any = None
    choices: Any = None
    usage: Any = None
    x_groq: Any = None
    cost: Any = None
    """Venice's charge."""


class ChatReply(Reply):
    event = _Chunk
    _executed: dict[str, str | None] | None = None

    def read(self, event: _Chunk) -> bool:
        if event.model != self.model:
            self.model = name(event.model) or self.model
        self.tier = event.service_tier or self.tier
        self.response_id = self.response_id or ledger_id(event.id)
        spoke = False
        for choice in objects(event.choices):
            spoke = self._read_choice(choice) or spoke
        block = event.usage or (isinstance(event.x_groq, dict) and event.x_groq.get("usage"))
        if not isinstance(block, dict):
            return False
        self.block = block | {"cost": event.cost} if isinstance(event.cost, dict) else block
        self.tier = self.tier or block.get("service_tier")
        self.counted = self.counted or self.answered or event.choices == []
        return event.choices is not None and not spoke and not event.error

    def _read_choice(self, choice: Json) -> bool:
        """True if it carries a part of the answer, or its end."""
        said = choice.get("delta") or choice.get("message") or choice.get("text")
        if isinstance(said, dict) and said.get("executed_tools"):
            self._read_groqs_tools(objects(said["executed_tools"]))
        characters = text_length(said) if self.streamed else 0
        self.characters += characters
        if reason := choice.get("finish_reason"):
            self.answered, self.truncated = True, self.truncated or reason == "length"
        if not self.streamed:
            self.content = self.content or said
        return bool(reason or characters)

    def _read_groqs_tools(self, executed: list[Json]) -> None:
        """A stream gives each use twice, under one index."""
        self._executed = uses = self._executed or {}
        for use in executed:
            tool = str(use.get("name") or use.get("type"))
            uses[str(use.get("index"))] = _GROQS_TOOLS.get(tool, kind_name(f"{tool}_calls"))
        self.tools = Counter(filter(None, uses.values()))


class Chat(Api):
    name, title = "chat", "Chat Completions"
    paths: ClassVar = {"/chat/completions": True}
    keys = frozenset(_KEYS.split())
    reply = ChatReply
    prompt_keys = ("messages",)
    # OpenRouter's and Azure's ways to add search results or stored settings.
    outside_keys = ("plugins", "preset", "data_sources")
    usage_is_optional = True
    # OpenAI's search models search once on every call, and its others refuse to.
    counted_tools: ClassVar = {"groq": frozenset({"web_searches"}), "openai": frozenset({"web_searches"})}
    counted_tools_via_gateway: ClassVar = {
        "anthropic": frozenset({"web_searches", "web_fetch"}),
        "openai": frozenset({"web_searches"}),
    }

    def measure_tools(self, body: Fields, size: Size) -> None:
        super().measure_tools(body, size)
        for key in body.keys() & _SEARCH_KEYS:
            if starts(body[key], b"{") or setting(body[key]) is True:
                size.add_tool("web_searches")


API = Chat()
