"""Gemini's API and Anthropic's at Vertex's addresses. The deployment's project and location replace the path's."""

import re
from typing import ClassVar

from aisoc_cost.dialects.gemini import STREAM, Gemini
from aisoc_cost.dialects.messages import Messages

_PLACE = r"(?:/projects/[^/]+/locations/[^/]+)?/publishers"
_ANTHROPICS_PATH = re.compile(rf"{_PLACE}/anthropic/models/(.+):(?:rawPredict|streamRawPredict)")


class VertexGemini(Gemini):
    cloud = "vertex_ai"
    paths: ClassVar = {":generateContent": True, STREAM: True, ":countTokens": False}
    keys = Gemini.keys | {"labels", "modelArmorConfig"}
    model_path = re.compile(rf"{_PLACE}/google/models/(.+)(:\w+)")


class VertexMessages(Messages):
    cloud = "vertex_ai"
    keys = Messages.keys | {"anthropic_version"}

    def match(self, path: str) -> tuple[str, str | None] | None:
        if (named := _ANTHROPICS_PATH.fullmatch(path)) is None:
            return None
        return ("/messages/count_tokens", None) if named[1] == "count-tokens" else ("/messages", named[1])


GEMINI, MESSAGES = VertexGemini(), VertexMessages()
