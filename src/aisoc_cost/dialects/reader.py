"""The one reader of replies. Fed bytes in any split, it gives the same evidence, and keeps one line of a stream."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from aisoc_cost.cost.evidence import Evidence, Outcome
from aisoc_cost.cost.models import concrete
from aisoc_cost.cost.money import NanoUsd, reported_nano
from aisoc_cost.dialects import protocol
from aisoc_cost.dialects.usage import Json, Usage, name, objects, part, read_cost, read_usage

MAX_LINE_BYTES = 64 * 1024 * 1024
# In order of preference. Other headers share their prefix, and none of those is a total.
COST_HEADERS = ("x-litellm-response-cost", "x-litellm-response-cost-original")

# Tools that the provider runs and bills by use.
_BILLED_TOOLS = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_sessions",
    "image_generation_call": "generated_images",
}
_NOT_TEXT = frozenset({"type", "role", "model", "data", "signature"})
_LAST_EVENTS = ("message_delta", "response.completed", "response.incomplete", "response.failed")


class _Event(msgspec.Struct):
    """The parts of a body or stream event that bear on cost. Providers disagree on their types."""

    type: Any = None
    model: Any = None
    modelVersion: Any = None
    usage: Any = None
    usageMetadata: Any = None
    x_groq: Any = None
    service_tier: Any = None
    error: Any = None
    choices: Any = None
    candidates: Any = None
    delta: Any = None
    output: Any = None
    message: Any = None
    response: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class ReplyReader:
    def __init__(
        self, status: int, headers: Mapping[str, str], *, hide_usage: bool = False, whole_lines: bool = False
    ) -> None:
        """`hide_usage` keeps a chat stream's usage chunk out of what `feed` returns, and `whole_lines` a part line."""
        self.streamed = headers.get("content-type", "").startswith("text/event-stream")
        self.model: str | None = None
        self.characters = 0
        """How much text the stream has carried."""
        self.receipt: Evidence | None = None
        self._headers = headers
        self._by_line = self.streamed and (hide_usage or whole_lines)
        self._failed = status >= 300
        self._hide_usage = hide_usage
        self._hid_last_line = False
        self._buffer = bytearray()
        self._block: Json = {}
        self._tier: object = None
        self._tools: Mapping[str, int] = {}
        self._answered = False
        self.counted = not self.streamed
        """The token counts, if any have come, are final."""

    def feed(self, chunk: bytes) -> bytes:
        """Read the next bytes, and return those that the caller should get."""
        end = chunk.rfind(b"\n") + 1 if self.streamed else 0
        if not end:
            self._buffer += chunk
            if self.streamed and len(self._buffer) > MAX_LINE_BYTES:
                chunk, self._buffer = bytes(self._buffer) if self._by_line else chunk, bytearray()
                return chunk
            return b"" if self._by_line else chunk
        lines = (bytes(self._buffer) + chunk[:end]).splitlines(keepends=True)
        self._buffer = bytearray(chunk[end:])
        shown = [line for line in lines if self._read_line(line)]
        return b"".join(shown) if self._by_line else chunk

    def finish(self) -> bytes:
        """Mark the end of the input, and return any bytes that were held back."""
        rest, self._buffer = bytes(self._buffer), bytearray()
        if not self.streamed:
            self._read_event(rest)
            return b""
        return rest if self._read_line(rest) and self._by_line else b""

    @property
    def usage(self) -> Usage | None:
        """None until the counts are final: a stream's running counts would price only part of the call."""
        usage = read_usage(self._block, self._tier) if self.counted and self._block else None
        if usage and self._tools:
            usage.other |= self._tools
        return usage

    @property
    def reported(self) -> NanoUsd | None:
        # A stream's headers are sent before it has run.
        for header in () if self.streamed else COST_HEADERS:
            if nano := reported_nano(self._headers.get(header)):
                return nano
        return read_cost(self._block) if self.counted else None

    def evidence(
        self, call: Evidence, latency_ms: int, *, provider: str | None = None, cut: Outcome | None = None
    ) -> Evidence:
        """`call` with what its reply showed. `provider` names whoever was called, if that was no gateway.

        `cut` is the outcome to give a reply that was broken off before its counts came.
        """
        usage = self.usage
        if self._failed:
            outcome = Outcome.FAILED
        elif self.streamed and usage is None and (cut or not self._answered):
            outcome = cut or Outcome.UNKNOWN
        else:
            outcome = cut if cut and usage is None else Outcome.SUCCESS
        if provider is None:
            resolved, named = concrete(name(self._headers.get("x-litellm-model-name"))), False
        else:
            resolved = concrete(self.model, provider)
            resolved, named = resolved or call.resolved_model, resolved is not None
        return replace(
            call,
            outcome=outcome,
            latency_ms=latency_ms,
            resolved_model=resolved,
            via_gateway=provider is None,
            named_by_reply=named,
            cache_hit=(provider is None and "x-litellm-cache-key" in self._headers) or None,
            reported_nano=self.reported or None,
            **(usage.fields() if usage else {}),
        )

    def _read_line(self, line: bytes) -> bool:
        """False for the lines of a chunk that holds usage and nothing else."""
        if not line.startswith(b"data:"):
            if line.startswith(protocol.RECEIPT_COMMENT):
                self.receipt = protocol.read_receipt(line[len(protocol.RECEIPT_COMMENT) :])
            hidden, self._hid_last_line = self._hid_last_line and line.isspace(), False
            return not hidden
        if line[5:12].lstrip().startswith(b"[DONE]"):
            self._answered = self.counted = True
            return True
        self._hid_last_line = self._read_event(line[5:]) and self._hide_usage
        return not self._hid_last_line

    def _read_event(self, data: bytes) -> bool:
        """True if the event holds usage and nothing else."""
        try:
            event = _decode(data)
        except (ValueError, RecursionError):
            return False
        if event.type in _LAST_EVENTS:
            self._answered = self.counted = True
        if isinstance(inner := event.response or event.message, dict):
            event = msgspec.convert(inner, _Event)
        self._failed = self._failed or bool(event.error) or event.type == "error"
        self.model = name(event.model or event.modelVersion) or self.model
        self._tier = event.service_tier or self._tier
        if event.output:
            tools = (_BILLED_TOOLS.get(str(item.get("type"))) for item in objects(event.output))
            self._tools = Counter(filter(None, tools))
        if event.candidates and any(part(one, "groundingMetadata") for one in objects(event.candidates)):
            self._tools = {"grounded_prompts": 1}
        spoke = self.streamed and self._read_text(event)
        block = event.usage or event.usageMetadata or (isinstance(event.x_groq, dict) and event.x_groq.get("usage"))
        if not isinstance(block, dict):
            return False
        if event.type == "message_delta":
            block = self._block | {key: value for key, value in block.items() if value is not None}
        self._block = block
        self.counted = self.counted or self._answered or event.choices == []
        return event.choices is not None and not spoke and not event.error

    def _read_text(self, event: _Event) -> bool:
        """True if the event carries a part of the answer, or its end."""
        characters, ended = text_length(event.delta) if event.delta else 0, False
        for choice in objects(event.choices or event.candidates):
            characters += text_length(choice.get("delta") or choice.get("content") or choice.get("text"))
            ended = ended or bool(choice.get("finish_reason") or choice.get("finishReason"))
        self.characters += characters
        self._answered = self._answered or ended
        return ended or characters > 0


def text_length(value: object, depth: int = 0) -> int:
    """The characters of text in a part of a request or reply, leaving out its labels and embedded files."""
    if isinstance(value, str):
        return 0 if value.startswith("data:") else len(value)
    length = 0
    if isinstance(value, dict) and depth < 12:
        for key, item in value.items():
            if item and key not in _NOT_TEXT:
                length += text_length(item, depth + 1)
    elif isinstance(value, list) and depth < 12:
        length = sum(text_length(item, depth + 1) for item in value)
    return length
