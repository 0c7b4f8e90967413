"""Taking JSON apart one level at a time, without decoding or copying its values.

Decoded JSON can take thirty times its size, and a decoder keeps every other thread waiting until it is done. So text
over `SMALL` bytes is split here in short steps, and only the small values that matter are decoded.
"""

import re
from array import array
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Raw

from aisoc_cost.errors import TooLarge, UserError

SMALL = 1024 * 1024
MAX_NESTING, MAX_CONTAINERS, MAX_KEYS = 200, 2_000_000, 20_000
MAX_SETTING_BYTES = 64 * 1024

Fields = dict[str, Raw]

_WINDOW = 64 * 1024
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_BRACKET, _BRACKET_OR_COMMA = re.compile(rb"[][{}]"), re.compile(rb"[][{},]")
_SPACE = re.compile(rb"\s{0,4096}")
_KEY = re.compile(rb'("(?:[^"\\]|\\.){0,4096}+")\s{0,4096}:\s{0,4096}(?=\S)')

_decode_fields = msgspec.json.Decoder(Fields).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


def fields(text: bytes | Raw) -> Fields:
    """An object's members. Raises ValueError if the text is anything else."""
    if len(text) <= SMALL:
        return _decode_fields(text)
    found = {}
    for count, member in enumerate(_members(memoryview(text), b"{}")):
        if (key := _KEY.match(member)) is None:
            raise ValueError("JSON is malformed: expected a key and its value")
        if count == MAX_KEYS:
            raise TooLarge(f"An object in the body has more than {MAX_KEYS:,} keys.")
        found[msgspec.json.decode(key[1])] = Raw(member[key.end() :])
    return found


def items(text: bytes | Raw) -> Iterator[Raw]:
    """An array's items. Raises ValueError if the text is anything else."""
    return iter(_decode_items(text)) if len(text) <= SMALL else map(Raw, _members(memoryview(text), b"[]"))


def trimmed(value: Raw, room: int = SMALL) -> Raw:
    """A value that fits the room. An object that is too large loses its largest members, and anything else is null."""
    if len(value) <= room:
        return value
    if not starts(value, b"{") or room < MAX_SETTING_BYTES:
        return Raw(b"null")
    kept = {}
    for key, member in sorted(fields(value).items(), key=lambda item: len(item[1])):
        kept[key] = trimmed(member, room // 2)
        room -= len(key) + len(kept[key])
        if room < 0:
            break
    return Raw(msgspec.json.encode(kept))


def starts(value: Raw | None, prefix: bytes) -> bool:
    return value is not None and memoryview(value)[: len(prefix)] == prefix


def characters(text: Raw) -> int:
    """About how long a string is, and never more."""
    windows = (bytes(memoryview(text)[start : start + _WINDOW]) for start in range(1, len(text), _WINDOW))
    # Each window's edge may cut an escape, of up to twelve bytes.
    return sum(
        max(0, len(one.decode(errors="ignore")) - one.count(b"\\") - 4 * one.count(b"\\u") - 12) for one in windows
    )


def setting(value: Raw | None) -> Any:
    """A value that is short in any real request, decoded. None if it is absent."""
    if value is not None and len(value) > MAX_SETTING_BYTES:
        raise ValueError(f"a name or setting is over {MAX_SETTING_BYTES // 1024} KiB long")
    return None if value is None else msgspec.json.decode(value)


def check_shape(text: bytes, most_values: int) -> None:
    """For text that is about to be decoded whole."""
    values = 0
    for _, window, _, _ in _windows(memoryview(text)):
        values += window.count(b",") + window.count(b"[") + window.count(b"{")
        if values > most_values:
            raise TooLarge(f"The body holds more than {most_values:,} JSON values. Send it in parts.")


def check_nesting(text: bytes) -> None:
    """For text that did not decode, since its depth may be the cause. Large text has been checked as it was split."""
    if len(text) <= SMALL:
        check_shape(text, SMALL)


def too_deep() -> UserError:
    return UserError(f"The body is nested more than {MAX_NESTING} levels deep.")


def _members(text: memoryview, brackets: bytes) -> Iterator[memoryview]:
    """What lies between the commas of the outermost array or object."""
    text = _stripped(text)
    if text[:1] != brackets[:1]:
        raise ValueError(f"Expected `{'object' if brackets == b'{}' else 'array'}`")
    start = 1
    for offset, window, depth, lowest in _windows(text):
        position = 0
        while lowest <= 1 and (mark := (_BRACKET if depth > 1 else _BRACKET_OR_COMMA).search(window, position)):
            position, character = mark.end(), mark[0]
            depth += (character in b"[{") - (character in b"]}")
            if depth and character != b",":
                continue
            member = _stripped(text[start : offset + position - 1])
            if member:
                yield member
            elif depth or start > 1:
                raise ValueError("JSON is malformed: a value is missing")
            start = offset + position
            if not depth:
                if character != brackets[1:] or _stripped(text[start:]):
                    raise ValueError("JSON is malformed: trailing characters")
                return
    raise ValueError("Input data was truncated")


def _windows(text: memoryview) -> Iterator[tuple[int, bytes, int, int]]:
    """Each stretch of the text: its offset, its bytes with strings blanked, its first depth, and its lowest."""
    offset = depth = containers = in_string = 0
    while offset < len(text):
        window = bytes(text[offset : offset + _WINDOW])
        if b"\\" in window:
            window = window.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            # An escape that the window's edge cuts in two is left to the next one.
            window = window.removesuffix(b"\\") or window
        if in_string and b'"' not in window:
            offset += len(window)
            continue
        pieces = window.split(b'"')
        pieces[1 - in_string :: 2] = map(bytes, map(len, pieces[1 - in_string :: 2]))
        window = b'"'.join(pieces)
        steps = window.translate(_STEPS, _NOT_BRACKETS)
        depths = list(accumulate(array("b", steps), initial=depth))
        containers += steps.count(1)
        if max(depths) > MAX_NESTING:
            raise too_deep()
        if containers > MAX_CONTAINERS:
            raise TooLarge(f"The body holds more than {MAX_CONTAINERS:,} arrays and objects.")
        yield offset, window, depth, min(depths)
        offset, depth, in_string = offset + len(window), depths[-1], (in_string + len(pieces) - 1) % 2


def _stripped(text: memoryview) -> memoryview:
    space = _SPACE.match(text)
    text = text[space.end() :] if space else text
    if bytes(text[:1]).isspace():
        raise ValueError("JSON is padded with over 4 KiB of white space")
    return text
