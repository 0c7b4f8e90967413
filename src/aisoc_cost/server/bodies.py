"""Reading a request's body within its limits, and sending a whole response, in plain ASGI."""

from array import array
from collections.abc import Iterable
from itertools import accumulate

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from aisoc_cost.errors import TooLarge, UserError

MIB = 1024 * 1024
MAX_NESTING = 200

Header = tuple[bytes, bytes]

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_NOT_OPENING = bytes(set(range(256)) - set(b"[{"))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


async def read_body(scope: Scope, receive: Receive, limit: int) -> bytes:
    message = None
    declared = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
    parts, size = [], 0
    while max(declared, size) <= limit:
        if message and not message.get("more_body"):
            return _within_nesting(b"".join(parts))
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        parts.append(message.get("body", b""))
        size += len(parts[-1])
    raise TooLarge(f"The body is over this route's limit of {limit // MIB} MiB.")


def _within_nesting(body: bytes) -> bytes:
    if len(body.translate(None, _NOT_OPENING)) > MAX_NESTING:
        unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in body else body
        outside_strings = unescaped.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')[::2]
        if max(accumulate(array("b", b"".join(outside_strings))), default=0) > MAX_NESTING:
            raise UserError(f"The body is nested more than {MAX_NESTING} levels deep.")
    return body


async def respond(send: Send, status: int, headers: Iterable[Header], body: bytes) -> None:
    length = (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
    await send({"type": "http.response.body", "body": body})
