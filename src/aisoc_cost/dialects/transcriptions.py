"""OpenAI's API for transcribing and translating audio. A model is billed by the second, or by the token."""

import math
from typing import Any, ClassVar

from aisoc_cost.cost.models import SHORTEST_AUDIO_AT_GROQ, billed_seconds
from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects.api import Api
from aisoc_cost.dialects.embeddings import Counted, CountedReply
from aisoc_cost.dialects.raw_json import Fields
from aisoc_cost.dialects.size import Size
from aisoc_cost.dialects.usage import checked, count, kinds, read_by_name

_KEYS = """model file chunking_strategy include keywords known_speaker_names known_speaker_references language
    languages prompt response_format stream temperature timestamp_granularities user"""
# Opus, at its lowest rate, is the densest format that providers take.
FEWEST_BYTES_A_SECOND = 750
LARGEST_UPLOAD = 25 * 2**20
MOST_INPUT_TOKENS_A_SECOND, MOST_OUTPUT_TOKENS_A_SECOND = 32, 10

# Mistral counts tokens too, and bills only the seconds.
_BESIDE_SECONDS = read_by_name(
    """seconds prompt_audio_seconds prompt_tokens completion_tokens total_tokens prompt_tokens_details request_count"""
)


class _Transcript(Counted):
    duration: Any = None


class TranscriptReply(CountedReply):
    event = _Transcript
    _duration: Any = None

    def read(self, event: _Transcript) -> None:
        super().read(event)
        self._duration = event.duration or self._duration

    def usage(self, model: str | None) -> Usage | None:
        """Only `verbose_json` has the duration, which stands in where there is no usage block."""
        seconds = self.block.get("seconds", self.block.get("prompt_audio_seconds")) if self.block else self._duration
        if not isinstance(seconds, int | float):
            return super().usage(None)
        whole = billed_seconds(model, count({"seconds": math.ceil(seconds)}, "seconds"))
        other = {"audio_seconds": whole} | kinds(self.block, _BESIDE_SECONDS)
        return checked(Usage(0, 0, other=other)) if whole else None


class Transcriptions(Api):
    name, title = "transcriptions", "transcription"
    paths: ClassVar = {"/audio/transcriptions": True, "/audio/translations": True}
    keys = frozenset(_KEYS.split())
    reply = TranscriptReply
    takes_forms = True

    def survives_gateway(self, path: str, body: Fields) -> bool:
        """LiteLLM changes the reply's format, and prices some calls by its own measure of the file."""
        return False

    def measure(self, body: Fields, size: Size) -> None:
        """Audio that is named by its address is taken to be as large as an upload may be."""
        seconds = math.ceil((sum(size.uploads) or LARGEST_UPLOAD) / FEWEST_BYTES_A_SECOND)
        size.units = {"audio_seconds": max(seconds, SHORTEST_AUDIO_AT_GROQ)}
        size.text_bytes += seconds * MOST_INPUT_TOKENS_A_SECOND
        size.output_tokens = seconds * MOST_OUTPUT_TOKENS_A_SECOND


API = Transcriptions()
