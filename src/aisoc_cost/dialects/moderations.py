"""OpenAI's Moderations API."""

from typing import ClassVar

from aisoc_cost.cost.models import is_free
from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects.embeddings import CountedReply, Embeddings


class ModerationReply(CountedReply):
    def is_billed(self, model: str, usage: Usage | None) -> bool:
        return not is_free(model)


class Moderations(Embeddings):
    """Like an embedding, it has input and no output."""

    name, title = "moderations", "Moderations"
    paths: ClassVar = {"/moderations": True}
    keys = frozenset({"model", "input", "user"})
    reply = ModerationReply
    default_model = "omni-moderation-latest"


API = Moderations()
