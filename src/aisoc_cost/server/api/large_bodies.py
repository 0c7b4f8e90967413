"""Taking in large bodies, so that no tenant's batches, callbacks or traces hold up another's."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from fastapi import Request
from starlette.types import Message

from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.server.state import AppState

BATCHES_AT_ONCE, BATCHES_WAITING = 4, 256
SILENCE_SECONDS = 5
# A callback or an export of traces need not be stored whole, so proxied calls are written between its parts.
RECORDS_AT_ONCE = 1_000


class BatchQueue:
    """A tenant has only a few batches before the writer at once, so that its flood waits in a queue of its own."""

    def __init__(self) -> None:
        self._slots: dict[int, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(BATCHES_AT_ONCE))
        self._waiting: Counter[int] = Counter()

    @asynccontextmanager
    async def take(self, tenant_id: int, refusal: type[UserError]) -> AsyncIterator[None]:
        if self._waiting[tenant_id] >= BATCHES_WAITING:
            raise refusal(f"This tenant has {BATCHES_WAITING} batches waiting. Send this one again shortly.")
        self._waiting[tenant_id] += 1
        try:
            async with self._slots[tenant_id]:
                yield
        finally:
            self._waiting[tenant_id] -= 1


def posted_body(
    request: Request, limit: int, owner: Hashable, refusal: type[UserError]
) -> AbstractAsyncContextManager[bytes]:
    """A sender that falls silent must not keep its tenant's turn."""

    async def receive() -> Message:
        try:
            return await asyncio.wait_for(request.receive(), SILENCE_SECONDS)
        except TimeoutError:
            raise Unavailable(f"No more of the body came for {SILENCE_SECONDS} seconds. Send it again.") from None

    app: AppState = request.app.state.app
    return app.bodies.read(request.scope, receive, limit, owner, refusal)
