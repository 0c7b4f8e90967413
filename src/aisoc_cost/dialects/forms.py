"""A multipart form. Its files stay where they were read, and it goes upstream written anew, with a boundary of our own.

So the provider sees the fields that we checked and no others, however its parser differs from ours.
"""

import os
import re
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct
from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from aisoc_cost.dialects.raw_json import SMALL, Fields

MAX_PARTS = 1_000

_NAME = re.compile(rb"([\w.-]{1,100})(?:\[([\w.-]{0,100})\](?:\[[\w.-]{0,100}\]){0,4})?")
# A form has only text, and these fields' text is JSON.
_TYPED = frozenset({"stream", "n", "frame_count", "svg"})
_UNSAFE_IN_HEADER = re.compile(rb'["\\\r\n]')
_PIECE_BYTES = 256 * 1024


class Part(Struct):
    headers: dict[bytes, bytes] = {}
    data: list[memoryview] = []
    name: bytes = b""
    filename: bytes | None = None


class Upload:
    """A body in pieces, which can be sent more than once."""

    def __init__(self, pieces: list[bytes | memoryview]) -> None:
        self._pieces = pieces

    def __len__(self) -> int:
        return sum(map(len, self._pieces))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self._pieces:
            for start in range(0, len(piece), _PIECE_BYTES):
                yield bytes(piece[start : start + _PIECE_BYTES])


class Form:
    def __init__(self, body: bytes, content_type: bytes) -> None:
        """Raises ValueError if it is malformed."""
        (reader := FormReader(content_type)).write(body)
        self._parts = reader.finish()
        self._boundary, self.content_type = new_boundary()
        self.files = [sum(map(len, part.data)) for part in self._parts if part.filename is not None]
        """The size of each."""
        self.fields = _fields(self._parts)
        """As a JSON body would have them, with null for a file."""

    def upload(self, changes: Mapping[str, Any], without: Collection[str]) -> Upload:
        kept = [part for part in self._parts if part.name.partition(b"[")[0].decode() not in (*changes, *without)]
        added = [Part(data=[memoryview(_text(value))], name=name.encode()) for name, value in changes.items()]
        pieces: list[bytes | memoryview] = []
        for part in (*added, *kept):
            pieces += [opening(self._boundary, part), *part.data, b"\r\n"]
        return Upload([*pieces, b"--%s--\r\n" % self._boundary])


def is_form(content_type: bytes) -> bool:
    return content_type.lower().startswith(b"multipart/form-data")


def new_boundary() -> tuple[bytes, str]:
    """With the content type that names it."""
    boundary = os.urandom(16).hex()
    return boundary.encode(), f"multipart/form-data; boundary={boundary}"


class FormReader:
    """Reads a form in any number of pieces. Each method raises ValueError if it is malformed."""

    def __init__(self, content_type: bytes) -> None:
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise ValueError("its Content-Type names no boundary")
        # The parser's callbacks must not refer to this object, or a large body would wait for the garbage collector.
        parts, ended, field, value = list[Part](), list[bool](), bytearray(), bytearray()
        self.parts, self._ended = parts, ended

        def begin_part() -> None:
            if len(parts) == MAX_PARTS:
                raise ValueError(f"it has more than {MAX_PARTS:,} parts")
            parts.append(Part())

        def end_header() -> None:
            part = parts[-1]
            part.headers[bytes(field).lower()] = bytes(value)
            options = parse_options_header(part.headers.get(b"content-disposition"))[1]
            part.name, part.filename = options.get(b"name", b""), options.get(b"filename")
            field.clear()
            value.clear()

        self.write = MultipartParser(
            boundary,
            {
                "on_part_begin": begin_part,
                "on_header_field": lambda data, start, end: field.extend(data[start:end]),
                "on_header_value": lambda data, start, end: value.extend(data[start:end]),
                "on_header_end": end_header,
                "on_part_data": lambda data, start, end: parts[-1].data.append(memoryview(data)[start:end]),
                "on_end": lambda: ended.append(True),
            },
        ).write

    def finish(self) -> list[Part]:
        if not self._ended:
            raise ValueError("the form is cut short")
        return self.parts


def _fields(parts: list[Part]) -> Fields:
    """`svg[model]` is a member of an object, and `image[]` an item of a list."""
    found: dict[str, Any] = {}
    for part in parts:
        if (name := _NAME.fullmatch(part.name)) is None:
            raise ValueError("a part has no name, or one with other characters than letters, digits and _ . - [ ]")
        key, member, value = name[1].decode(), name[2], _value(name[1].decode(), part)
        holder = found.setdefault(key, {}) if member else found
        if member == b"" or key == "image":
            holder = found.setdefault(key, [])
        if isinstance(holder, list) and not member:
            holder.append(value)
        elif isinstance(holder, dict) and member != b"" and (member or name[1]).decode() not in holder:
            holder[(member or name[1]).decode()] = value
        else:
            raise ValueError(f"it gives `{key}` twice")
    return {key: Raw(msgspec.json.encode(value)) for key, value in found.items()}


def _value(key: str, part: Part) -> Any:
    if part.filename is not None:
        return None
    if sum(map(len, part.data)) > SMALL:
        return ""  # It is a file in text, such as a speaker's voice, and is passed on unread.
    text = b"".join(part.data)
    if key in _TYPED and part.name == key.encode():
        with suppress(ValueError):
            return msgspec.json.decode(text if key == "svg" else text.lower())
    return text.decode(errors="replace")


def _text(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else msgspec.json.encode(value)


def opening(boundary: bytes, part: Part) -> bytes:
    """What goes before a part's data."""
    head = b'--%s\r\nContent-Disposition: form-data; name="%s"' % (boundary, part.name)
    if part.filename is not None:
        head += b'; filename="%s"' % _UNSAFE_IN_HEADER.sub(b"_", part.filename)
    if content_type := part.headers.get(b"content-type"):
        head += b"\r\nContent-Type: %s" % content_type.translate(None, b"\r\n")
    return head + b"\r\n\r\n"
