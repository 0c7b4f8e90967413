"""Reading a request's body within its limits, and sending a whole response, in plain ASGI."""

import asyncio
import io
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from aisoc_cost.errors import BadRequest, Busy, TooLarge, UserError

KIB, MIB = 1024, 1024 * 1024
# The HTTP server buffers this much of any request, so refusing such a body would save nothing.
ALWAYS_READ = 64 * KIB

Header = tuple[bytes, bytes]
JSON = (b"content-type", b"application/json")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# Apart from the default threads, so that large bodies never keep a key's look-up waiting.
_READERS = ThreadPoolExecutor(2, "bodies")


class UnknownEncoding(UserError):
    status = 415


class Bodies:
    """The memory that request bodies take. An owner may have half of what the others leave, so none can take it all."""

    def __init__(self, limit: int) -> None:
        self._free = limit
        self._taken: Counter[Hashable] = Counter()

    def read(
        self, scope: Scope, receive: Receive, limit: int, owner: Hashable, refusal: type[UserError] = Busy
    ) -> "_Body":
        """For `async with`. The body counts against its owner, usually a tenant's id, until the block ends."""
        return _Body(self, scope, receive, limit, owner, refusal)

    def take(self, owner: Hashable, size: int) -> bool:
        if self._taken[owner] + size > self._free - size:
            return False
        self._taken[owner] += size
        self._free -= size
        return True

    def give_back(self, owner: Hashable, size: int) -> None:
        self._taken[owner] -= size
        self._free += size


class _Body:
    def __init__(
        self, bodies: Bodies, scope: Scope, receive: Receive, limit: int, owner: Hashable, refusal: type[UserError]
    ) -> None:
        self._bodies, self._scope, self._receive = bodies, scope, receive
        self._limit, self._owner, self._refusal = limit, owner, refusal
        # It hands its contents over without a copy, so a body is never in memory twice.
        self._buffer = io.BytesIO()
        self._size = self._taken = 0

    async def __aenter__(self) -> bytes:
        try:
            return await self._read()
        except BaseException:
            await self.__aexit__()
            raise
        finally:
            self._buffer.close()

    async def __aexit__(self, *_: object) -> None:
        if self._taken:
            self._bodies.give_back(self._owner, self._taken)

    async def _read(self) -> bytes:
        inflater = None
        for header, value in self._scope["headers"]:
            if header == b"content-length":
                self._make_room(int(value))
            elif header == b"content-encoding":
                inflater = _inflater(value.decode("latin-1").lower())
        more, sent = True, 0
        while more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            part, more = message.get("body", b""), message.get("more_body", False)
            if inflater is None:
                self._add(part)
            else:
                self._make_room(sent := sent + len(part))
                await self._inflate(inflater, part, last=not more)
        return self._buffer.getvalue()

    async def _inflate(self, inflater: "zlib._Decompress", part: bytes, *, last: bool) -> None:
        try:
            while inflated := inflater.decompress(part, MIB):
                self._add(inflated)
                part = inflater.unconsumed_tail
                await asyncio.sleep(0)
        except zlib.error as error:
            raise BadRequest(f"The body is not compressed as its Content-Encoding says: {error}.") from None
        if inflater.unused_data or (last and not inflater.eof):
            raise BadRequest("The compressed body is cut short, or has more after its end.")

    def _add(self, part: bytes) -> None:
        self._size += len(part)
        self._make_room(self._size)
        self._buffer.write(part)

    def _make_room(self, size: int) -> None:
        if size > self._limit:
            limit = f"{self._limit // MIB} MiB" if self._limit >= MIB else f"{self._limit // KIB} KiB"
            raise TooLarge(f"The body is over this route's limit of {limit}.")
        if size > ALWAYS_READ and size > self._taken:
            if not self._bodies.take(self._owner, size - self._taken):
                raise self._refusal(
                    "Requests in progress have taken this tenant's share of the memory for bodies"
                    " (AISOC_BODY_MEMORY_MIB). Try again shortly."
                )
            self._taken = size


def _inflater(encoding: str) -> "zlib._Decompress | None":
    if encoding in ("gzip", "x-gzip", "deflate"):
        # The 32 makes it take either gzip's header or deflate's.
        return zlib.decompressobj(zlib.MAX_WBITS + 32)
    if encoding not in ("", "identity"):
        raise UnknownEncoding(f"Content-Encoding {encoding[:50]!r} is not read. Send the body as it is, or as gzip.")
    return None


async def off_loop(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Work on a large body in a thread, so that other calls go on meanwhile."""
    return await asyncio.get_running_loop().run_in_executor(_READERS, work, *arguments)


async def respond(send: Send, status: int, headers: Iterable[Header], body: bytes) -> None:
    length = (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
    await send({"type": "http.response.body", "body": body})
