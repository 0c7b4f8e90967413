"""The one reader of replies. Fed bytes in any split, it gives the same evidence, and keeps one line of a stream."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from aisoc_cost.cost.evidence import Evidence, Outcome, Report
from aisoc_cost.cost.models import concrete
from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects import charges, protocol, raw_json, tools
from aisoc_cost.dialects.responses import ledger_id
from aisoc_cost.dialects.usage import Json, name, objects, part, read_usage, region

MAX_LINE_BYTES = 64 * 1024 * 1024
# Ordinary text has about four, so a count made with this is too low.
MOST_CHARACTERS_PER_TOKEN = 6

_NOT_TEXT = frozenset(
    {"type", "role", "model", "data", "file_data", "url", "image_url", "metadata", "client_metadata"}
    | {"signature", "thoughtSignature", "thought_signature", "encrypted_content"}
)
_LAST_EVENTS = ("message_delta", "response.completed", "response.incomplete", "response.failed")


class _Event(msgspec.Struct):
    """The parts of a body or stream event that bear on cost. Providers disagree on their types."""

    id: Any = None
    responseId: Any = None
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
    tools: Any = None
    content: Any = None
    content_block: Any = None
    container: Any = None
    conversation: Any = None
    store: Any = None
    cost: Any = None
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
        self.response_id: str | None = None
        self.stores: set[str] = set()
        """The ids of what the provider keeps for the caller: containers, conversations, items and files."""
        self.characters = 0
        """How much text the stream has carried."""
        self.receipt: Evidence | None = None
        self._headers = headers
        self._by_line = self.streamed and (hide_usage or whole_lines)
        self._failed = status >= 300
        self._hide_usage = hide_usage
        self._hid_last_line = False
        self._buffer = bytearray()
        self.block: Json = {}
        """The usage as the provider wrote it."""
        self.tier: object = None
        self._tools: Counter[str] = Counter()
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
        return self._read_usage() if self.counted else None

    @property
    def input_is_counted(self) -> bool:
        """A gateway that translates a stream opens it with counts of zero, which say nothing."""
        return (so_far := self._read_usage()) is not None and so_far.input > 0

    def evidence(
        self,
        call: Evidence,
        latency_ms: int,
        *,
        provider: str | None = None,
        url: str | None = None,
        cut: Outcome | None = None,
    ) -> Evidence:
        """`call` with what its reply showed. `provider` and `url` name whoever was called, if that was no gateway.

        `cut` is the outcome to give a reply that was broken off before its counts came.
        """
        via_gateway = provider is None
        notes = charges.hook_notes(self._headers, self.block) if via_gateway else {}
        usage = self._read_usage(notes, url) if self.counted else None
        if self._failed:
            outcome = Outcome.FAILED
        elif self.streamed and usage is None and (cut or not self._answered):
            outcome = cut or Outcome.UNKNOWN
        else:
            outcome = cut if cut and usage is None else Outcome.SUCCESS
        if via_gateway:
            resolved, named = concrete(name(self._headers.get("x-litellm-model-name"))), False
        else:
            resolved = concrete(self.model, provider)
            resolved, named = resolved or call.resolved_model, resolved is not None
        report = self._report(notes, via_gateway) if self.counted else None
        if via_gateway and self.streamed:
            charges.mark_unseen_charge(usage, report, resolved)
        # The gateway's record of such a stream says that all went well.
        ended_early = self.streamed and cut is None and usage is None and outcome != Outcome.SUCCESS
        guessed = bool(notes.get("guessed")) or (via_gateway and ended_early)
        uncounted = self.streamed and (guessed or usage is None) and (self.characters or outcome != Outcome.FAILED)
        return replace(
            call,
            outcome=outcome,
            response_id=name(notes.get("response_id")) or self.response_id,
            latency_ms=latency_ms,
            resolved_model=resolved,
            via_gateway=via_gateway,
            named_by_reply=named,
            cache_hit=(via_gateway and "x-litellm-cache-key" in self._headers) or None,
            usage=None if guessed else usage,
            report=report,
            guessed=guessed,
            stores=tuple(sorted(self.stores)),
            at_least=self._at_least() if uncounted else None,
        )

    def _read_usage(self, notes: Json | None = None, url: str | None = None) -> Usage | None:
        tiers = (self.tier, region(url or self._headers.get("x-litellm-model-api-base")))
        usage = read_usage((notes and part(notes, "usage")) or self.block, *tiers) if self.block else None
        if usage and self._tools:
            usage.other = self._tools | Counter(usage.other)
            # Anthropic does not charge for the code that filters what a search or a fetch found.
            if any(count for kind, count in part(self.block, "server_tool_use").items() if kind.startswith("web_")):
                usage.other.pop("code_sessions", None)
            usage.other = dict(usage.other)
        return usage

    def _report(self, notes: Json, via_gateway: bool) -> Report | None:
        # A stream's headers are sent before it has run.
        report = None if self.streamed else charges.header_report(self._headers)
        report = report or charges.gateway_report(None if self.block.get("is_byok") else self.block.get("cost"))
        return charges.best_report(report, self.block, notes, from_provider=not (via_gateway and self.streamed))

    def _at_least(self) -> Usage:
        so_far = (None if self.counted else self._read_usage()) or Usage(0, 0)
        return replace(so_far, output=max(self.characters // MOST_CHARACTERS_PER_TOKEN, so_far.output or 0), steps=())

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
        self.tier = event.service_tier or self.tier
        self.response_id = self.response_id or ledger_id(event.id or event.responseId)
        if event.output or event.container or event.conversation or event.type == "message_delta":
            self.stores |= _stores(event)
        if event.output:
            self._tools = tools.in_responses(event.output, event.tools)
        elif event.content or event.content_block:
            self._tools += tools.in_messages(blocks := objects(event.content or [event.content_block]))
            self.stores |= _files_made(blocks)
        elif event.candidates and any(map(tools.is_grounded, objects(event.candidates))):
            self._tools = Counter(grounded_prompts=1)
        spoke = self.streamed and self._read_text(event)
        block = event.usage or event.usageMetadata or (isinstance(event.x_groq, dict) and event.x_groq.get("usage"))
        if not isinstance(block, dict):
            return False
        if event.type == "message_delta":
            block = self.block | {key: value for key, value in block.items() if value is not None}
        self.block = block | {"cost": event.cost} if isinstance(event.cost, dict) else block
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


def _stores(event: _Event) -> set[str]:
    objects_with_ids = objects(
        [event.container, event.conversation, *(one.get("container") for one in objects([event.delta]))]
    )
    named = [one.get("id") for one in objects_with_ids]
    named += [
        item.get("container_id") or part(item, "environment").get("container_id") for item in objects(event.output)
    ]
    named += [item.get("id") for item in objects(event.output) if event.store]
    return set(filter(None, map(ledger_id, named)))


def _files_made(blocks: list[Json]) -> set[str]:
    """By code that Anthropic ran."""
    outputs = (output for block in blocks for output in objects(part(block, "content").get("content")))
    return {file_id for output in outputs if (file_id := ledger_id(output.get("file_id")))}


def text_length(value: object, depth: int = 0) -> int:
    """The characters of text in a part of a request or reply, leaving out its labels and embedded files."""
    if isinstance(value, msgspec.Raw):
        if len(value) <= raw_json.MAX_SETTING_BYTES:
            value = msgspec.json.decode(value)
        elif raw_json.starts(value, b'"'):
            return raw_json.characters(value)
        elif raw_json.starts(value, b"["):
            return sum(text_length(item, depth + 1) for item in raw_json.items(value)) if depth < 12 else 0
        else:
            value = raw_json.fields(value)
    if isinstance(value, str):
        return len(value)
    length = 0
    if isinstance(value, dict) and depth < 12:
        for key, item in value.items():
            if item and key not in _NOT_TEXT:
                length += text_length(item, depth + 1)
    elif isinstance(value, list) and depth < 12:
        length = sum(text_length(item, depth + 1) for item in value)
    return length
