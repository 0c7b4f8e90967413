"""OpenAI's Embeddings API."""

from typing import Any, ClassVar

from aisoc_cost.dialects.api import Api
from aisoc_cost.dialects.raw_json import Fields
from aisoc_cost.dialects.reply import Event, Reply
from aisoc_cost.dialects.responses import ledger_id
from aisoc_cost.dialects.size import Size
from aisoc_cost.dialects.usage import name

_KEYS = "model input dimensions encoding_format user input_type truncate truncate_prompt_tokens keep_alive"


class Counted(Event):
    id: Any = None
    model: Any = None
    usage: Any = None


class CountedReply(Reply):
    """A reply of which only the usage block matters."""

    event: ClassVar[type[Event]] = Counted

    def read(self, event: Any) -> None:
        self.model = name(event.model) or self.model
        self.response_id = self.response_id or ledger_id(event.id)
        if isinstance(event.usage, dict):
            self.block, self.counted, self.answered = event.usage, True, True


class Embeddings(Api):
    name, title = "embeddings", "Embeddings"
    paths: ClassVar = {"/embeddings": True}
    keys = frozenset(_KEYS.split())
    reply: type[Reply] = CountedReply

    def measure(self, body: Fields, size: Size) -> None:
        size.output_tokens, size.reasoning = 0, False


API = Embeddings()
