"""A reply's body, passed on to the client as it comes and read on the way."""

import sys
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from aisoc_cost.cost.evidence import Outcome
from aisoc_cost.sdk.call import Call

if TYPE_CHECKING:
    from httpx2 import Response


class _Tap:
    def __init__(self, response: "Response", call: Call) -> None:
        self._call = call
        self._stream: Any = response.stream
        self._decoder: Response | None = None
        if "content-encoding" in response.headers:
            # The reader needs plain bytes, so they are decoded here instead of by the client's own response.
            self._decoder = type(response)(200, headers=response.headers.raw, stream=self._stream)
            del response.headers["content-encoding"]
            response.headers.pop("content-length", None)

    @property
    def elapsed(self) -> object:
        """httpx2 looks for it on a response's stream."""
        return getattr(self._stream, "elapsed", None)

    def __del__(self) -> None:
        self._call.settle(Outcome.CANCELLED)


class SyncTap(_Tap):
    BASE = "SyncByteStream"

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._decoder.iter_bytes() if self._decoder else self._stream:
                if passed := self._call.feed(chunk):
                    yield passed
        except BaseException as error:
            self._call.broke(error)
            raise
        if rest := self._call.settle():
            yield rest

    def close(self) -> None:
        self._call.settle(Outcome.CANCELLED)
        (self._decoder or self._stream).close()


class AsyncTap(_Tap):
    BASE = "AsyncByteStream"

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = self._decoder.aiter_bytes() if self._decoder else aiter(self._stream)
        try:
            async for chunk in chunks:
                if passed := self._call.feed(chunk):
                    yield passed
        except BaseException as error:
            self._call.broke(error)
            raise
        finally:
            if isinstance(chunks, AsyncGenerator):
                await chunks.aclose()
        if rest := self._call.settle():
            yield rest

    async def aclose(self) -> None:
        self._call.settle(Outcome.CANCELLED)
        await (self._decoder or self._stream).aclose()


def watch(response: "Response", call: Call, tap: type) -> None:
    if not call.answered(response):
        return
    if response.is_closed:
        call.feed(response.content)
        call.settle()
    else:
        response.stream = _as_stream(tap, type(response).__mro__[-2].__module__)(response, call)


@cache
def _as_stream(tap: Any, module: str) -> Any:
    """httpx and httpx2 each insist on a stream of their own type."""
    library = sys.modules[module.partition(".")[0]]
    return type(tap.__name__, (tap, getattr(library, tap.BASE)), {})
