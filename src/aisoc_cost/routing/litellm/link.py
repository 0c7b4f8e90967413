"""Asking the bundled gateway's hook for plans and prices, in batches, over a loopback socket."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any, Literal

import msgspec

ANSWER_SECONDS = {"plan": 10, "price": 1}

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(list[tuple[int, Any]]).decode


class Link:
    def __init__(self, key: str) -> None:
        self.port = 0
        self._key = f"{key}\n".encode()
        self._workers: list[asyncio.StreamWriter] = []
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._unsent: dict[str, list[tuple[int, str, tuple[object, ...]]]] = {"plan": [], "price": []}

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """Each of the gateway's workers connects to `port`, and the first one is asked."""
        server = await asyncio.start_server(self._hear, "127.0.0.1", limit=2**24)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield
        finally:
            server.close()
            for worker in self._workers:
                worker.close()

    def ask(self, kind: Literal["plan", "price"], *arguments: object) -> asyncio.Future[Any]:
        """The answer, or None if none comes in time."""
        loop, number = asyncio.get_running_loop(), next(self._numbers)
        answer = self._waiting[number] = loop.create_future()
        if not self._unsent[kind]:
            loop.call_soon(self._send, kind)
        self._unsent[kind].append((number, kind, arguments))
        return answer

    def _send(self, kind: str) -> None:
        batch, self._unsent[kind] = self._unsent[kind], []
        unanswered = [(number, None) for number, _, _ in batch]
        # A stopped gateway reads nothing, so questions must not pile up for it.
        if not self._workers or self._workers[0].transport.get_write_buffer_size() > 2**22:
            return self._answer(unanswered)
        self._workers[0].write(_encode(batch) + b"\n")
        asyncio.get_running_loop().call_later(ANSWER_SECONDS[kind], self._answer, unanswered)

    def _answer(self, answers: list[tuple[int, Any]]) -> None:
        for number, answer in answers:
            if (future := self._waiting.pop(number, None)) and not future.done():
                future.set_result(answer)

    async def _hear(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, asyncio.CancelledError):
            if secrets.compare_digest(await asyncio.wait_for(reader.readexactly(len(self._key)), 10), self._key):
                self._workers.append(writer)
                try:
                    while True:
                        self._answer(_decode(await reader.readuntil()))
                finally:
                    self._workers.remove(writer)
        writer.close()
