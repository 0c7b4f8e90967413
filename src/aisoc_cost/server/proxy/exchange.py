"""One recorded call, from sending it to settling it."""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from functools import lru_cache
from http import HTTPStatus

import aiohttp
from msgspec.structs import replace
from starlette.types import Receive, Send

from aisoc_cost.cost.evidence import MAX_LATENCY_MS, Evidence, Outcome
from aisoc_cost.dialects import protocol
from aisoc_cost.dialects.reader import ReplyReader
from aisoc_cost.dialects.request import Request
from aisoc_cost.errors import BadGateway
from aisoc_cost.server.bodies import respond
from aisoc_cost.server.proxy import upstream
from aisoc_cost.server.proxy.stall import Stall

_BROKEN = (aiohttp.ClientError, TimeoutError)
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
# Clients stop reading here.
_LAST_EVENT = re.compile(rb"^(data: ?\[DONE\]|event: ?message_stop)", re.MULTILINE)

log = logging.getLogger(__name__)


class Exchange:
    def __init__(
        self,
        request: Request,
        call: Evidence,
        provider: str | None,
        settle: Callable[[Evidence], Evidence],
    ) -> None:
        """`provider` is a pin's, or None for the gateway. `settle` is called exactly once."""
        self._request, self._call, self._provider, self._on_settled = request, call, provider, settle
        self._began = time.monotonic()
        self._settled = self._hung_up = False

    async def run(
        self,
        session: aiohttp.ClientSession,
        url: str,
        headers: dict[str, str],
        body: bytes,
        receive: Receive,
        send: Send,
    ) -> None:
        """Raises BadGateway, having sent nothing to the caller, if no reply came."""
        outcome, request = Outcome.UNKNOWN, self._request
        self._url = url if self._provider else None
        try:
            async with session.post(
                upstream.parsed_url(url), data=body, headers=headers, allow_redirects=False
            ) as response:
                reader = ReplyReader(
                    response.status, response.headers, hide_usage=request.hides_usage, whole_lines=request.wants_receipt
                )
                returned = [
                    *upstream.returned_headers(response),
                    (protocol.CALL_ID_HEADER.encode(), self._call.call_id.encode()),
                ]
                if response.status == HTTPStatus.UNAUTHORIZED:
                    _warn_of_key(request.model, self._provider, int(self._began // 60))
                if reader.streamed:
                    returned += [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
                    await send({"type": "http.response.start", "status": response.status, "headers": returned})
                    return await self._stream(response, reader, receive, send)
                # Read to the end even if the caller has gone: the provider bills it all the same.
                reply = reader.feed(await response.read())
            reader.finish()
            returned.append((protocol.RECEIPT_HEADER.encode(), protocol.write_receipt(self._settle(reader))))
            await respond(send, response.status, returned, reply)
        except _BROKEN as error:
            outcome = Outcome.FAILED if isinstance(error, _NEVER_SENT) else Outcome.UNKNOWN
            raise self._broken("could not be reached" if outcome == Outcome.FAILED else "broke off its reply") from None
        finally:
            if not self._settled:
                self._on_settled(replace(self._call, outcome=outcome))

    async def _stream(
        self, response: aiohttp.ClientResponse, reader: ReplyReader, receive: Receive, send: Send
    ) -> None:
        def hang_up(_: object) -> None:
            # Once the counts are in, the rest is a few bytes, and the gateway should not think the call cancelled.
            if not self._settled and reader.usage is None:
                self._hung_up = True
                response.close()

        gone = asyncio.ensure_future(receive())
        gone.add_done_callback(hang_up)
        cut: Outcome | None = Outcome.UNKNOWN
        stall = Stall()
        try:
            async with stall:
                async for chunk in response.content.iter_any():
                    passed = reader.feed(chunk)
                    if reader.counted and not self._settled and (last := _LAST_EVENT.search(passed)):
                        passed = passed[: last.start()] + self._end(reader) + passed[last.start() :]
                    if passed:
                        stall.sending_since = time.monotonic()
                        await send({"type": "http.response.body", "body": passed, "more_body": True})
                        stall.sending_since = None
            cut = None
        except _BROKEN:
            self._hung_up = self._hung_up or stall.expired()
        finally:
            gone.cancel()
            rest = reader.finish()
            if not self._settled:
                receipt = self._end(reader, Outcome.CANCELLED if self._hung_up else cut)
                lost = cut and reader.usage is None
                rest = receipt + (self._request.api.error_event(self._broken("broke off its stream")) if lost else rest)
        if not stall.expired():
            await send({"type": "http.response.body", "body": rest})

    def _end(self, reader: ReplyReader, cut: Outcome | None = None) -> bytes:
        """Settle a stream. Returns its receipt, if the caller asked for one."""
        call = self._settle(reader, cut)
        return (
            b"%s%s\n\n" % (protocol.RECEIPT_COMMENT, protocol.write_receipt(call))
            if self._request.wants_receipt
            else b""
        )

    def _settle(self, reader: ReplyReader, cut: Outcome | None = None) -> Evidence:
        latency_ms = min(round((time.monotonic() - self._began) * 1000), MAX_LATENCY_MS)
        call = reader.evidence(
            self._call, latency_ms, provider=self._provider, url=self._url, cut=cut, prompt=self._request.prompt
        )
        self._settled = True
        return self._on_settled(call)

    def _broken(self, how: str) -> BadGateway:
        return BadGateway(f"The {f'provider {self._provider}' if self._provider else 'gateway'} {how}.")


@lru_cache(maxsize=256)
def _warn_of_key(model: str, provider: str | None, _minute: int) -> None:
    """Once a minute. The caller's 401 does not show whose key is wrong, and only the operator can mend this one."""
    cure = (
        f"the key variable of {provider}" if provider else "its api_key in the gateway's config, and LITELLM_MASTER_KEY"
    )
    log.warning("The key for %r was refused upstream. Check %s, and restart.", model, cure)
