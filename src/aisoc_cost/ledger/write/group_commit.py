"""Group commit: whatever is asked for during one transaction shares the next."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from aisoc_cost.errors import Unavailable
from aisoc_cost.ledger.write.write_thread import WriteThread

Item = TypeVar("Item")
Result = TypeVar("Result")

# Filing this many takes a few hundredths of a second, for which proxied calls wait.
GROUP_CALLS = 500


class _Request(NamedTuple, Generic[Item, Result]):
    item: Item
    calls: int
    result: "asyncio.Future[Result]"


class GroupCommit(Generic[Item, Result]):
    def __init__(self, thread: WriteThread, commit: Callable[[list[Item]], Iterable[Result]]) -> None:
        """`commit` writes its items in one transaction, and gives a result for each."""
        self._thread, self._commit = thread, commit
        self._queue: deque[_Request[Item, Result]] = deque()
        self._in_commit: list[_Request[Item, Result]] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: Item, calls: int = 1) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        result: asyncio.Future[Result] = loop.create_future()
        self._queue.append(_Request(item, calls, result))
        if self._task is None or self._task.done():
            self._task = loop.create_task(self._drain())
        return result

    def fail(self, error: Exception) -> None:
        """Stop everyone waiting. A transaction that has begun may still commit."""
        _fail([*self._in_commit, *self._queue], error)

    async def finish(self) -> None:
        if self._task:
            await self._task

    async def _drain(self) -> None:
        while self._queue:
            async with self._thread.turn:
                self._in_commit = self._next_group()
                await self._write(self._in_commit)
                self._in_commit = []

    def _next_group(self) -> list[_Request[Item, Result]]:
        group = [self._queue.popleft()]
        calls = group[0].calls
        while self._queue and (calls := calls + self._queue[0].calls) <= GROUP_CALLS:
            group.append(self._queue.popleft())
        return group

    async def _write(self, group: list[_Request[Item, Result]]) -> None:
        if not (group := [request for request in group if not request.result.done()]):
            return
        try:
            results = await self._thread.call(self._commit, [request.item for request in group])
        except Exception as error:
            if len(group) == 1 or isinstance(error, Unavailable):
                return _fail(group, error)
            # The fault is in an item and not in the database, so let that item fail alone.
            for request in group:
                await self._write([request])
        else:
            for request, result in zip(group, results, strict=True):
                if not request.result.done():
                    request.result.set_result(result)


def _fail(requests: Iterable[_Request[Item, Result]], error: Exception) -> None:
    for request in requests:
        if not request.result.done():
            request.result.set_exception(error)
