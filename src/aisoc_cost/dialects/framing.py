"""How a reply's bytes divide into events. Fed in any split, a framing finds the same events, and keeps one at most."""

import re
import struct
from typing import Protocol
from zlib import crc32

from aisoc_cost.dialects import protocol

MAX_LINE_BYTES = 64 * 1024 * 1024


class Listener(Protocol):
    def event(self, data: bytes) -> bool:
        """Take an event's JSON. False if the caller is not to get it."""

    def done(self) -> None:
        """The stream says that it is complete."""


class Framing:
    """Bytes that hold no events, such as audio. They are passed on as they come."""

    streamed = True
    has_events = False
    is_text = False
    """A comment of our own can be put into it."""
    receipt: bytes | None = None
    """The proxy's receipt, if the stream had one."""

    def __init__(self, *, whole_events: bool) -> None:
        """With `whole_events`, an event's bytes are held back until it has been read."""
        self._whole_events = whole_events
        self._buffer = bytearray()

    def feed(self, chunk: bytes, listener: Listener) -> bytes:
        """Read the next bytes, and return those that the caller should get."""
        return chunk

    def finish(self, listener: Listener) -> bytes:
        """Mark the end of the input, and return any bytes that were held back."""
        listener.done()
        return b""


class Body(Framing):
    """One JSON document."""

    streamed = False

    def feed(self, chunk: bytes, listener: Listener) -> bytes:
        self._buffer += chunk
        return chunk

    def finish(self, listener: Listener) -> bytes:
        body, self._buffer = self._buffer, bytearray()
        listener.event(bytes(body))
        return b""


class ServerSentEvents(Framing):
    has_events = is_text = True
    _hid_last_line = False

    def feed(self, chunk: bytes, listener: Listener) -> bytes:
        if not (end := chunk.rfind(b"\n") + 1):
            self._buffer += chunk
            if len(self._buffer) > MAX_LINE_BYTES:
                chunk, self._buffer = bytes(self._buffer) if self._whole_events else chunk, bytearray()
                return chunk
            return b"" if self._whole_events else chunk
        lines = (bytes(self._buffer) + chunk[:end]).splitlines(keepends=True)
        self._buffer = bytearray(chunk[end:])
        shown = [line for line in lines if self._is_shown(line, listener)]
        return b"".join(shown) if self._whole_events else chunk

    def finish(self, listener: Listener) -> bytes:
        rest, self._buffer = bytes(self._buffer), bytearray()
        return rest if self._is_shown(rest, listener) and self._whole_events else b""

    def _is_shown(self, line: bytes, listener: Listener) -> bool:
        if not line.startswith(b"data:"):
            if line.startswith(protocol.RECEIPT_COMMENT):
                self.receipt = line[len(protocol.RECEIPT_COMMENT) :]
            hidden, self._hid_last_line = self._hid_last_line and line.isspace(), False
            return not hidden
        if line[5:12].lstrip().startswith(b"[DONE]"):
            listener.done()
            return True
        self._hid_last_line = not listener.event(line[5:])
        return not self._hid_last_line


class AwsEventStream(Framing):
    """Binary frames: two lengths and a checksum, headers, a payload and a checksum. Only whole frames are passed on."""

    has_events = True
    _PRELUDE, _CHECKSUM = struct.Struct(">III"), struct.Struct(">I")
    # A header of text has its name, the byte 7, and the length of its value.
    _TYPE = re.compile(rb":(event-type|exception-type|error-code)\x07\x00(.)", re.DOTALL)

    def feed(self, chunk: bytes, listener: Listener) -> bytes:
        self._buffer += chunk
        buffer, start = self._buffer, 0
        while len(buffer) - start >= self._PRELUDE.size:
            length, headers_length, _ = self._PRELUDE.unpack_from(buffer, start)
            if not self._PRELUDE.size < length <= MAX_LINE_BYTES:
                start = len(buffer)  # It is no frame, and the caller's own parser will say so.
            elif start + length <= len(buffer):
                frame = bytes(buffer[start + self._PRELUDE.size : start + length - self._CHECKSUM.size])
                self._read(frame[:headers_length], frame[headers_length:], listener)
                start += length
            else:
                break
        passed, self._buffer = bytes(buffer[:start]), buffer[start:]
        return passed

    def finish(self, listener: Listener) -> bytes:
        return b""

    def _read(self, headers: bytes, payload: bytes, listener: Listener) -> None:
        """The listener gets a payload under the name of its type, as boto3 gives it."""
        if found := self._TYPE.search(headers):
            kind = headers[found.end() : found.end() + ord(found[2])]
            is_event = found[1] == b"event-type"
            listener.event(b'{"%s": %s}' % (kind, payload) if is_event else b'{"error": {"code": "%s"}}' % kind)

    @classmethod
    def exception(cls, kind: str, payload: bytes) -> bytes:
        named = {b":message-type": b"exception", b":exception-type": kind.encode()}
        headers = b"".join(b"%c%s\x07\x00%c%s" % (len(key), key, len(value), value) for key, value in named.items())
        lengths = struct.pack(">II", cls._PRELUDE.size + len(headers + payload) + cls._CHECKSUM.size, len(headers))
        frame = lengths + cls._CHECKSUM.pack(crc32(lengths)) + headers + payload
        return frame + cls._CHECKSUM.pack(crc32(frame))


_BY_CONTENT_TYPE: dict[str, type[Framing]] = {
    "text/event-stream": ServerSentEvents,
    "application/vnd.amazon.eventstream": AwsEventStream,
}


def of(content_type: str, otherwise: type[Framing]) -> type[Framing]:
    return _BY_CONTENT_TYPE.get(content_type.partition(";")[0].strip().lower(), otherwise)
