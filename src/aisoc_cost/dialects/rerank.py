"""Cohere's Rerank API, in both of its versions. A model is billed by the search unit, or by the token."""

import math
from typing import Any, ClassVar

from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects.api import Api
from aisoc_cost.dialects.embeddings import Counted, CountedReply
from aisoc_cost.dialects.raw_json import Fields
from aisoc_cost.dialects.size import Size, each
from aisoc_cost.dialects.usage import Known, checked, count, kinds, part, read_by_name
from aisoc_cost.errors import UserError

_KEYS = """model query documents top_n max_tokens_per_doc max_chunks_per_doc rank_fields return_documents
    relevant_spans priority user"""
# A search unit is a query with this many documents, and a longer document counts as several.
DOCUMENTS_A_UNIT, TOKENS_A_DOCUMENT = 100, 500

_INPUT_KEYS = ("input_tokens", "prompt_tokens", "total_tokens")
_BLOCK: Known = {"search_units": "search_units", **read_by_name(" ".join(_INPUT_KEYS))}


class _Ranking(Counted):
    meta: Any = None


class RerankReply(CountedReply):
    event = _Ranking

    def read(self, event: _Ranking) -> None:
        super().read(event)
        if isinstance(event.meta, dict):
            self.block = self.block | part(event.meta, "billed_units")

    def usage(self, model: str | None) -> Usage | None:
        return checked(Usage(max(count(self.block, key) for key in _INPUT_KEYS), 0, other=kinds(self.block, _BLOCK)))


class Rerank(Api):
    name, title = "rerank", "Rerank"
    paths: ClassVar = {"/rerank": True}
    keys = frozenset(_KEYS.split())
    reply = RerankReply

    def __init__(self, version: str) -> None:
        self.version = version

    def survives_gateway(self, path: str, body: Fields) -> bool:
        """LiteLLM sends one version on as the other, and drops the counts of tokens."""
        return False

    def error(self, error: UserError) -> dict[str, Any]:
        return {"message": str(error)} | super().error(error)

    def measure(self, body: Fields, size: Size) -> None:
        """The query is read with each document."""
        documents = sum(1 for _ in each(body.get("documents")))
        size.text_bytes += documents * len(body.get("query") or b"")
        size.units = {"search_units": math.ceil((documents + size.text_bytes / TOKENS_A_DOCUMENT) / DOCUMENTS_A_UNIT)}
        size.output_tokens, size.reasoning = 0, False


V1, V2 = Rerank("/v1"), Rerank("/v2")
