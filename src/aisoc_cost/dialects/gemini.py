"""Gemini's own API. It names the model in the path, and takes each key in camel case or in snake case."""

import re
from typing import Any, ClassVar

from msgspec import Raw

from aisoc_cost.dialects.api import Api
from aisoc_cost.dialects.raw_json import Fields, setting, starts
from aisoc_cost.dialects.size import Size, members, parts, positive, word
from aisoc_cost.dialects.usage import service_tier
from aisoc_cost.errors import UserError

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
_CALLERS_TOOLS = ("functiondeclarations", "computeruse")

MAX_REQUESTS = 1_000
MODEL_PATH = re.compile(r"/models/(.+)(:\w+)")
STREAM = ":streamGenerateContent"


class Gemini(Api):
    name = "Gemini"
    version = "/v1beta"
    paths: ClassVar = {
        ":generateContent": True,
        STREAM: True,
        ":embedContent": True,
        ":batchEmbedContents": True,
        ":countTokens": False,
    }
    keys = frozenset(_KEYS.split())

    def error(self, error: UserError) -> dict[str, Any]:
        status = _STATUSES.get(error.status, "INVALID_ARGUMENT")
        return {"error": {**error.details, "code": error.status, "message": str(error), "status": status}}

    def model_entry(self, model: str) -> dict[str, Any]:
        return {"name": f"models/{model}", "displayName": model}

    def model_list(self, models: list[str]) -> dict[str, Any]:
        return {"models": [self.model_entry(model) for model in models]}

    def naming(self, body: Fields, model: str) -> dict[str, Any]:
        """A body may repeat the path's model, once for each request that it holds. Gemini refuses any other there."""
        named = {"model": f"models/{model}"}
        changes: dict[str, Any] = {
            key: members(body[key]) | named for key in body if _plain(key) == "generatecontentrequest"
        }
        if "requests" in body:
            changes["requests"] = [request | named for request in parts(body["requests"])]
        return changes

    def measure(self, body: Fields, size: Size) -> None:
        body = _folded(body)
        size.outside = starts(body.get("cachedcontent"), b'"')
        size.service_tier = service_tier(word(body.get("servicetier")))
        config = _folded(members(body.get("generationconfig")))
        size.output_tokens = positive(setting(config.get("maxoutputtokens"))) if "contents" in body else 0
        size.choices = positive(setting(config.get("candidatecount"))) or 1
        budget = setting(_folded(members(config.get("thinkingconfig"))).get("thinkingbudget"))
        size.reasoning = None if budget is None else budget != 0
        for count, request in enumerate(parts(body.get("requests"))):
            if count == MAX_REQUESTS:
                raise ValueError(f"`requests` has more than {MAX_REQUESTS:,} items")
            _measure_content(request.get("content"), size)
        for key in ("contents", "content", "systeminstruction"):
            _measure_content(body.get(key), size)
        for tool in parts(body.get("tools")):
            for kind in _folded(tool).keys() - _CALLERS_TOOLS:
                size.add_tool("grounded_prompts" if kind.startswith("googlesearch") else kind)


def _measure_content(contents: Raw | None, size: Size, *, nested: bool = False) -> None:
    for content in parts(contents):
        for part in map(_folded, parts(content.get("parts"))):
            if inline := _folded(members(part.get("inlinedata"))):
                kind = word(inline.get("mimetype"))
                if not kind.startswith(("text/", "audio/")):
                    size.add_inline(inline.get("data"), image=kind.startswith("image/"))
            size.outside |= starts(part.get("filedata"), b"{")
            if not nested:
                _measure_content(part.get("functionresponse"), size, nested=True)


def _plain(key: str) -> str:
    return key.replace("_", "").lower()


def _folded(found: Fields) -> Fields:
    return {_plain(key): value for key, value in found.items()}


API = Gemini()
