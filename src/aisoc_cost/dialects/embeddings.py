"""OpenAI's Embeddings API."""

from typing import ClassVar

from aisoc_cost.dialects.api import Api
from aisoc_cost.dialects.raw_json import Fields
from aisoc_cost.dialects.size import Size

_KEYS = "model input dimensions encoding_format user input_type truncate truncate_prompt_tokens keep_alive"


class Embeddings(Api):
    name = "Embeddings"
    paths: ClassVar = {"/embeddings": True}
    keys = frozenset(_KEYS.split())

    def measure(self, body: Fields, size: Size) -> None:
        super().measure(body, size)
        size.output_tokens, size.reasoning = 0, False


API = Embeddings()
