"""Gemini's own API. It names the model in the path, and takes each key in camel case or in snake case."""

import re
from typing import Any, ClassVar
from urllib.parse import quote

from msgspec import Raw, Struct
from msgspec.structs import replace

from aisoc_cost.cost.models import billed_by_grounded_prompt
from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects import tools
from aisoc_cost.dialects.api import Api
from aisoc_cost.dialects.raw_json import Fields, setting, starts
from aisoc_cost.dialects.reply import Event, Reply, text_length
from aisoc_cost.dialects.responses import ledger_id
from aisoc_cost.dialects.size import Size, members, parts, positive, word
from aisoc_cost.dialects.usage import (
    UNLISTED,
    Json,
    checked,
    count,
    kind_name,
    kinds,
    name,
    objects,
    part,
    read_by_name,
    service_tier,
)
from aisoc_cost.errors import BadRequest, UserError

_KEYS = """contents tools toolConfig tool_config safetySettings safety_settings systemInstruction system_instruction
    generationConfig generation_config cachedContent cached_content serviceTier service_tier store model content
    requests taskType task_type title outputDimensionality output_dimensionality embedContentConfig
    generateContentRequest generate_content_request"""
_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
}
# Its clients write a modality's name, or its number. A document's pages are billed as plain input.
_MODALITIES = {"IMAGE": "image", "VIDEO": "video", "AUDIO": "audio", "2": "image", "3": "video", "4": "audio"}
_PLAIN_MODALITIES = ("TEXT", "DOCUMENT", "MODALITY_UNSPECIFIED", "None", "0", "1", "5")
_DETAILS = {"promptTokensDetails": "input", "promptTokenDetails": "input", "candidatesTokensDetails": "output"}
_BLOCK = dict.fromkeys(_DETAILS) | read_by_name(
    """promptTokenCount toolUsePromptTokenCount candidatesTokenCount thoughtsTokenCount cachedContentTokenCount
    totalTokenCount cacheTokensDetails toolUsePromptTokensDetails trafficType"""
)

MAX_REQUESTS = 1_000
STREAM = ":streamGenerateContent"


class Grounding(Struct, frozen=True):
    """Which of Google's tools a call used."""

    searched: bool = False
    queries: int = 0
    """Distinct ones."""
    fetched: bool = False
    used_maps: bool = False


NOT_GROUNDED = Grounding()
TOOLS = frozenset({"grounded_prompts", "web_searches", "maps_prompts", "urlcontext", "codeexecution", "filesearch"})


def read_usage(block: Json, model: str | None, grounding: Grounding = NOT_GROUNDED) -> Usage | None:
    """What a search found is not billed as input. Raises ValueError for counts that cannot be true."""
    asked, fetched = count(block, "promptTokenCount"), count(block, "toolUsePromptTokenCount")
    answered = count(block, "candidatesTokenCount") + count(block, "thoughtsTokenCount")
    other = kinds(block, _BLOCK) | {UNLISTED: max(0, count(block, "totalTokenCount") - asked - fetched - answered)}
    for key, side in _DETAILS.items():
        for detail in objects(block.get(key)):
            if (modality := str(detail.get("modality"))) not in _PLAIN_MODALITIES:
                other[kind_name(f"{side}_{_MODALITIES.get(modality, modality)}")] = count(detail, "tokenCount")
    for detail in objects(block.get("cacheTokensDetails")):
        if _MODALITIES.get(str(detail.get("modality"))) == "audio":
            other["cache_audio_read"] = count(detail, "tokenCount")
    other["maps_prompts"] = int(grounding.used_maps)
    if grounding.searched:
        by_prompt = billed_by_grounded_prompt(model or "") or not grounding.queries
        other |= {"grounded_prompts": 1} if by_prompt else {"web_searches": grounding.queries}
        # A page that it fetched is billed as input, and one count has both.
        other["search_or_page_tokens"], fetched = fetched if grounding.fetched else 0, 0
    usage = Usage(asked + fetched, answered, count(block, "cachedContentTokenCount"))
    usage.other = {kind: n for kind, n in other.items() if n}
    traffic = str(block.get("trafficType", "1"))
    usage.service_tier = service_tier(block.get("serviceTier"), traffic != "1" and traffic.removeprefix("ON_DEMAND_"))
    return checked(usage) if usage.tokens else None


class _Chunk(Event):
    responseId: Any = None
    modelVersion: Any = None
    candidates: Any = None
    usageMetadata: Any = None


class GeminiReply(Reply):
    event = _Chunk
    _queries: frozenset[str] = frozenset()
    _grounding = NOT_GROUNDED

    def read(self, event: _Chunk) -> None:
        self.model = name(event.modelVersion) or self.model
        self.response_id = self.response_id or ledger_id(event.responseId)
        for candidate in objects(event.candidates):
            if self.streamed:
                self.characters += text_length(candidate.get("content"))
            else:
                self.content = self.content or candidate.get("content")
            if reason := candidate.get("finishReason"):
                self.answered, self.truncated = True, self.truncated or reason == "MAX_TOKENS"
            if candidate.get("urlContextMetadata"):
                self._grounding = replace(self._grounding, fetched=True)
            if grounding := part(candidate, "groundingMetadata"):
                self._read_grounding(grounding)
        if isinstance(block := event.usageMetadata, dict):
            self.block, self.tier = block, block.get("serviceTier") or (block.get("trafficType") and "standard")
            self.counted = self.counted or self.answered

    def usage(self, model: str | None) -> Usage | None:
        return read_usage(self.block, self.model or model, self._grounding)

    def _read_grounding(self, found: Json) -> None:
        """There are sources for a page that the prompt named too, which costs only its tokens."""
        asked = [value for key, value in found.items() if key.endswith("SearchQueries") and isinstance(value, list)]
        self._queries |= {str(query) for queries in asked for query in queries if query}
        so_far = self._grounding
        self._grounding = replace(
            so_far,
            queries=len(self._queries),
            searched=so_far.searched or bool(self._queries or found.get("searchEntryPoint")),
            used_maps=so_far.used_maps or any("maps" in chunk for chunk in objects(found.get("groundingChunks"))),
        )


class Gemini(Api):
    name, title = "gemini", "Gemini"
    version = "/v1beta"
    paths: ClassVar = {
        ":generateContent": True,
        STREAM: True,
        ":embedContent": True,
        ":batchEmbedContents": True,
        ":countTokens": False,
    }
    keys = frozenset(_KEYS.split())
    reply = GeminiReply
    model_path = re.compile(r"/models/(.+)(:\w+)")
    counted_tools: ClassVar = {"google": TOOLS}

    def upstream_path(self, path: str, model: str) -> str:
        return f"/models/{quote(model, safe='')}{path}{'?alt=sse' * (path == STREAM)}"

    def streams(self, path: str, query: str, settings: Json) -> bool:
        if path == STREAM and "alt=sse" not in query.split("&"):
            raise BadRequest("A Gemini stream is metered only as server-sent events. Add ?alt=sse.")
        return path == STREAM

    def error(self, error: UserError) -> dict[str, Any]:
        status = _STATUSES.get(error.status, "INVALID_ARGUMENT")
        return {"error": {**error.details, "code": error.status, "message": str(error), "status": status}}

    def model_entry(self, model: str) -> dict[str, Any]:
        return {"name": f"models/{model}", "displayName": model}

    def model_list(self, models: list[str]) -> dict[str, Any]:
        return {"models": [self.model_entry(model) for model in models]}

    def model_changes(self, body: Fields, model: str) -> dict[str, Any]:
        """A body may repeat the path's model, once for each request that it holds. Gemini refuses any other there."""
        named = {"model": f"models/{model}"}
        changes: dict[str, Any] = {
            key: members(body[key]) | named for key in body if _plain(key) == "generatecontentrequest"
        }
        if "requests" in body:
            changes["requests"] = [request | named for request in parts(body["requests"])]
        return changes

    def tier(self, body: Fields) -> str | None:
        return service_tier(word(_folded(body).get("servicetier")))

    def measure_tools(self, body: Fields, size: Size) -> None:
        for tool in parts(_folded(body).get("tools")):
            tools.measure_geminis(tool, size)

    def measure(self, body: Fields, size: Size) -> None:
        body = _folded(body)
        size.outside = starts(body.get("cachedcontent"), b'"')
        size.service_tier = self.tier(body)
        config = _folded(members(body.get("generationconfig")))
        size.output_tokens = positive(setting(config.get("maxoutputtokens"))) if "contents" in body else 0
        size.choices = positive(setting(config.get("candidatecount"))) or 1
        budget = setting(_folded(members(config.get("thinkingconfig"))).get("thinkingbudget"))
        size.reasoning = None if budget is None else budget != 0
        for index, request in enumerate(parts(body.get("requests"))):
            if index == MAX_REQUESTS:
                raise ValueError(f"`requests` has more than {MAX_REQUESTS:,} items")
            _measure_content(request.get("content"), size)
        for key in ("contents", "content", "systeminstruction"):
            _measure_content(body.get(key), size)
        self.measure_tools(body, size)


def _measure_content(contents: Raw | None, size: Size, *, nested: bool = False) -> None:
    for content in parts(contents):
        for piece in map(_folded, parts(content.get("parts"))):
            if inline := _folded(members(piece.get("inlinedata"))):
                kind = word(inline.get("mimetype"))
                if not kind.startswith(("text/", "audio/")):
                    size.add_inline(inline.get("data"), image=kind.startswith("image/"))
            size.outside |= starts(piece.get("filedata"), b"{")
            if not nested:
                _measure_content(piece.get("functionresponse"), size, nested=True)


def _plain(key: str) -> str:
    return key.replace("_", "").lower()


def _folded(found: Fields) -> Fields:
    return {_plain(key): value for key, value in found.items()}


API = Gemini()
