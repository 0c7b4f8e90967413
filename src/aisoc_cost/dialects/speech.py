"""OpenAI's API for speech. Audio states no usage, so the characters that are billed are those of the request."""

import re
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects.api import Api
from aisoc_cost.dialects.embeddings import CountedReply
from aisoc_cost.dialects.framing import Framing
from aisoc_cost.dialects.raw_json import SMALL, Fields, starts
from aisoc_cost.dialects.size import Size, word
from aisoc_cost.dialects.usage import checked

_KEYS = "model input voice instructions response_format speed stream_format user"
_BILLED_BY_TOKEN = re.compile("gpt-|gemini-")
# Of audio, at the slowest speed.
MOST_TOKENS_A_CHARACTER = 16


class SpeechReply(CountedReply):
    def __init__(self, asked: Fields, *, streamed: bool) -> None:
        super().__init__(asked, streamed=streamed)
        # The provider bills all of the input once it has begun to answer.
        self.counted = True

    def usage(self, model: str | None) -> Usage | None:
        text = self.asked.get("input")
        if self.block:
            usage = super().usage(None)
            return (
                replace(usage, other={"output_audio": usage.output} | usage.other) if usage and usage.output else None
            )
        if _BILLED_BY_TOKEN.search(model or word(self.asked.get("model"))):
            return None
        characters = len(msgspec.json.decode(text)) if text and starts(text, b'"') and len(text) <= SMALL else 0
        return checked(Usage(0, 0, other={"input_characters": characters})) if characters else None


class Speech(Api):
    name, title = "speech", "speech"
    paths: ClassVar = {"/audio/speech": True}
    keys = frozenset(_KEYS.split())
    reply = SpeechReply
    framing = Framing

    def survives_gateway(self, path: str, body: Fields) -> bool:
        """LiteLLM leaves out spaces, guesses at tokens, and labels a stream of events as audio."""
        return False

    def measure(self, body: Fields, size: Size) -> None:
        characters = len(body.get("input") or b"")
        size.units, size.output_tokens = {"input_characters": characters}, characters * MOST_TOKENS_A_CHARACTER


API = Speech()
