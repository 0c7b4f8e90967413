"""What a reply has shown so far. Each API has a subclass, which knows its body and the events of its stream."""

import re
from collections import defaultdict
from typing import Any, ClassVar

import msgspec

from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects import openai_usage, raw_json
from aisoc_cost.dialects.raw_json import Fields
from aisoc_cost.dialects.usage import Json, part

_NOT_TEXT = frozenset(
    {"type", "role", "model", "data", "file_data", "url", "image_url", "metadata", "client_metadata"}
    | {"signature", "thoughtSignature", "thought_signature", "encrypted_content"}
)
_DEEPEST_TEXT = 12
_STATUS = re.compile(r"[345]\d\d", re.ASCII)
_ERROR_CODE = re.compile(r"(?!None$|error$)[A-Za-z][\w.-]{0,63}", re.ASCII)


class Event(msgspec.Struct):
    """The parts of a body, or of a stream's event, that bear on cost. Providers disagree on their types."""

    error: Any = None


class Reply:
    event: ClassVar[type[Event]]

    model: str | None = None
    response_id: str | None = None
    tier: object = None
    """As the reply states it, even if that is the standard one."""
    characters = 0
    """How much text a stream has carried."""
    content: object = None
    """The answer in a plain reply."""
    answered = False
    """A stream has come to the end of its answer."""
    truncated = False
    error: str | None = None
    """The code of an error that came after a status of 200."""

    def __init__(self, asked: Fields, *, streamed: bool) -> None:
        """`asked` is the body of the request, where that is known."""
        self.asked, self.streamed = asked, streamed
        self.counted = not streamed
        """The counts, if any have come, are final."""
        self.block: Json = {}
        """The usage as the provider wrote it."""
        self.tools: dict[str, int] = defaultdict(int)
        """The uses of the provider's tools that the usage block does not count."""
        self.stores: set[str] = set()
        """The ids of what the provider keeps for the caller: containers, conversations, items and files."""

    def read(self, event: Any) -> bool | None:
        """Take in the body, or the next event. True if it holds usage and nothing else."""
        raise NotImplementedError

    def usage(self, model: str | None) -> Usage | None:
        """Raises ValueError for counts that cannot be true."""
        return openai_usage.read_usage(self.block, model)

    def is_billed(self, model: str, usage: Usage | None) -> bool | None:
        """False for what the provider documents as free, and None if the reply does not tell."""
        return None if may_be_a_refusal(model, usage) else True

    @property
    def has_text(self) -> bool:
        return bool(self.characters or text_length(self.content))


def may_be_a_refusal(model: str, usage: Usage | None) -> bool:
    """Claude counts the input of a call that it declines, though most of those are not billed."""
    return usage is not None and usage.output == 0 and "claude" in model


def error_code(body: Json) -> str | None:
    """The provider's name for an error. A message could quote the prompt, so anything like one is left out."""
    inner = part(body, "error") or body
    codes = (inner.get(key) for key in ("code", "status", "type", "__type"))
    return next((code for code in codes if isinstance(code, str) and _ERROR_CODE.fullmatch(code)), None)


def error_name(status: object, code: object) -> str | None:
    """As the ledger has it, from whichever of the two is in its proper form."""
    parts = (_STATUS.fullmatch(str(status)) or _STATUS.fullmatch(str(code)), _ERROR_CODE.fullmatch(str(code)))
    return " ".join(found[0] for found in parts if found) or None


def text_length(value: object, depth: int = 0) -> int:
    """The characters of text in a part of a request or reply, leaving out its labels and embedded files."""
    if isinstance(value, msgspec.Raw):
        if len(value) <= raw_json.MAX_SETTING_BYTES:
            value = msgspec.json.decode(value)
        elif raw_json.starts(value, b'"'):
            return raw_json.characters(value)
        elif raw_json.starts(value, b"["):
            return sum(text_length(item, depth + 1) for item in raw_json.items(value)) if depth < _DEEPEST_TEXT else 0
        else:
            value = raw_json.fields(value)
    if isinstance(value, str):
        return len(value)
    length = 0
    if isinstance(value, dict) and depth < _DEEPEST_TEXT:
        for key, item in value.items():
            if item and key not in _NOT_TEXT:
                length += text_length(item, depth + 1)
    elif isinstance(value, list) and depth < _DEEPEST_TEXT:
        length = sum(text_length(item, depth + 1) for item in value)
    return length
