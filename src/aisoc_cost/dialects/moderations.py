"""OpenAI's Moderations API."""

from typing import ClassVar

from aisoc_cost.cost.models import is_free
from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects.api import Api
from aisoc_cost.dialects.embeddings import CountedReply
from aisoc_cost.dialects.raw_json import Fields
from aisoc_cost.dialects.size import Size


class ModerationReply(CountedReply):
    def is_billed(self, model: str, usage: Usage | None) -> bool:
        return not is_free(model)


class Moderations(Api):
    name, title = "moderations", "Moderations"
    paths: ClassVar = {"/moderations": True}
    keys = frozenset({"model", "input", "user"})
    reply = ModerationReply
    default_model = "omni-moderation-latest"

    def measure(self, body: Fields, size: Size) -> None:
        size.output_tokens, size.reasoning = 0, False


API = Moderations()
