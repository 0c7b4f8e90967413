"""Cutting a batch into its lines as it streams past, so that only one line is ever held whole."""

import codecs
import re
from typing import Protocol

from aisoc_cost.errors import BadRequest, TooLarge

MIB = 1024 * 1024
LONGEST_REQUEST = 24 * MIB

_START = re.compile(rb'\s*\{\s*"requests"\s*:\s*\[')
_LONGEST_START = 4_096
# Everything up to the next brace that is not inside a string.
_TO_BRACE = re.compile(rb'(?:[^{}"]++|"(?:[^"\\]++|\\.)*+")*+[{}]', re.DOTALL)
_NOT_REQUESTS = 'The body must be {"requests": [...]}, with an object for each request and no other key.'


class Splitter(Protocol):
    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that this chunk completes. An empty chunk marks the end."""


class JsonLines:
    def __init__(self, longest: int = LONGEST_REQUEST) -> None:
        self._rest, self._longest = bytearray(), longest

    def feed(self, chunk: bytes) -> list[bytes]:
        first, *lines = (chunk or b"\n").split(b"\n")
        self._rest += first
        _check_length(self._rest, self._longest)
        if lines:
            # Some editors start a file with a byte order mark.
            lines.insert(0, bytes(self._rest).removeprefix(codecs.BOM_UTF8))
            self._rest = bytearray(lines.pop())
        return [line for line in lines if line and not line.isspace()]


class Requests:
    """The items of Anthropic's `requests`. Whoever reads an item checks that it is well formed."""

    def __init__(self) -> None:
        self._rest = bytearray()
        self._read = self._depth = 0
        self._separator: bytes | None = None
        """What must come before the next item. None until the list has begun."""

    def feed(self, chunk: bytes) -> list[bytes]:
        self._rest += chunk
        if self._separator is None:
            if (start := _START.match(self._rest)) is None:
                if chunk and len(self._rest) < _LONGEST_START:
                    return []
                raise BadRequest(_NOT_REQUESTS)
            self._rest, self._separator = self._rest[start.end() :], b""
        items = self._items()
        _check_length(self._rest, LONGEST_REQUEST)
        if not chunk and not re.fullmatch(rb"\s*]\s*}\s*", self._rest):
            raise BadRequest(_NOT_REQUESTS)
        return items

    def _items(self) -> list[bytes]:
        items, text = [], self._rest
        while self._depth >= 0 and (found := _TO_BRACE.match(text, self._read)):
            self._read = found.end()
            self._depth += 1 if text.startswith(b"{", self._read - 1) else -1
            if self._depth == 0:
                start = text.index(b"{")
                if bytes(text[:start]).strip() != self._separator:
                    raise BadRequest(_NOT_REQUESTS)
                items.append(bytes(memoryview(text)[start : self._read]))
                del text[: self._read]
                self._read, self._separator = 0, b","
        return items


def _check_length(line: bytearray, longest: int) -> None:
    if len(line) > longest:
        raise TooLarge(f"A line of the batch is over {longest // MIB} MiB long.")
