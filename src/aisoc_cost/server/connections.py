"""uvicorn's HTTP protocol, with two limits that it has no setting for: large headers, and stalled requests."""

import asyncio
from http import HTTPStatus

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES, MAX_HEADERS = 64 * 1024, 500
MAX_PIPELINED = 64
# An unfinished request is dropped unless this many bytes of it arrive in each period.
STALL_SECONDS, STALL_BYTES = 10, 10 * 1024

_TOO_LARGE = f"A request may have at most {MAX_HEADERS} headers, of {MAX_HEADER_BYTES // 1024} KiB in all."


class _OneWrite:
    """A transport that sends a reply's head with its body. A second packet costs as much as parsing the request."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.close, self.is_closing = transport, transport.close, transport.is_closing
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None and b"\r\ncontent-length: " in data:
            self._head = data
        else:
            self._transport.writelines((self._head or b"", data))
            self._head = b""


class Connection(HttpToolsProtocol):
    _header_bytes_left = MAX_HEADER_BYTES
    """How many more bytes may come before the headers end. A chunked body's trailers have the same limit."""
    _is_mid_request = True
    """A request has begun and not ended, or the connection's first has yet to come."""
    _received: int | None = 0
    """Bytes of that request since the last check. None if it began after that check."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(STALL_SECONDS, self._check)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._is_mid_request = True
        if self._received is not None:
            self._received += len(data)
        while data and not self.transport.is_closing():
            piece, data = data[: self._header_bytes_left], data[self._header_bytes_left :]
            self._header_bytes_left -= len(piece)
            super().data_received(piece)
            if not self._header_bytes_left or len(self.headers or ()) > MAX_HEADERS:
                self._refuse(431, _TOO_LARGE)
            elif len(self.pipeline) > MAX_PIPELINED:
                self.transport.close()
        if self._is_mid_request and self.cycle and self.cycle.response_complete and not self.transport.is_closing():
            # The rest of a refused body is thrown away, a read at a time, so that other connections get their turn.
            self.flow.pause_reading()
            self.loop.call_soon(self._resume)

    def on_headers_complete(self) -> None:
        if len(self.headers) > MAX_HEADERS:
            raise OverflowError("An error is the only way to stop the parser.")
        self._header_bytes_left = MAX_HEADER_BYTES
        super().on_headers_complete()
        if self.scope["method"] == "POST" and not self.expect_100_continue:
            self.cycle.transport = _OneWrite(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._header_bytes_left = MAX_HEADER_BYTES
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes_left, self._is_mid_request, self._received = MAX_HEADER_BYTES, False, None
        super().on_message_complete()
        if self.cycle.response_complete:
            # It was answered before its end came, and its last bytes stopped the timer of an idle connection.
            self.on_response_complete()

    def send_400_response(self, msg: str) -> None:
        if len(self.headers or ()) <= MAX_HEADERS:
            super().send_400_response(msg)

    def _resume(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _unsupported_upgrade_warning(self) -> None:
        """Some clients try a WebSocket first. The proxy's answer sends them to HTTP, and nothing is wrong."""

    def _check(self) -> None:
        cycle = self.cycle
        answering = cycle is not None and not cycle.response_complete
        waits_for_us = self.flow.read_paused or (answering and (cycle.waiting_for_100_continue or not cycle.more_body))
        if not self._is_mid_request or waits_for_us:
            self._received = None
        elif self._received is None or self._received >= STALL_BYTES:
            self._received = 0
        elif answering:
            return self._refuse(408, f"Under {STALL_BYTES // 1024} KiB of the request came in {STALL_SECONDS} seconds.")
        else:
            return self.transport.abort()
        self._timer = self.loop.call_later(STALL_SECONDS, self._check)

    def _refuse(self, status: int, message: str) -> None:
        cycle = self.cycle
        if not self.transport.is_closing() and (cycle is None or cycle.response_complete or not cycle.response_started):
            # The API's clients look for `detail`, and the proxy's for `error`.
            body = msgspec.json.encode({"detail": message, "error": {"message": message}})
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
            self.transport.write(f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body)
        self.transport.close()
