"""Sending an admitted call, and passing its reply on while reading what it used."""

import asyncio
import logging
import re
import time
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus

from msgspec.structs import replace
from starlette.types import Receive, Send

from aisoc_cost.cost.evidence import MAX_LATENCY_MS, Evidence, Outcome
from aisoc_cost.cost.models import is_moving_alias, runs_on_own_hardware
from aisoc_cost.cost.money import to_wire
from aisoc_cost.cost.states import Measured
from aisoc_cost.dialects import protocol
from aisoc_cost.dialects.reader import ReplyReader
from aisoc_cost.dialects.request import Request
from aisoc_cost.errors import BadGateway
from aisoc_cost.routing.client import Broken, Client, Reply
from aisoc_cost.routing.pricing import Figure, Question, search_context_size
from aisoc_cost.routing.routes import Destination, Failure
from aisoc_cost.server.bodies import Header, off_loop, respond
from aisoc_cost.server.proxy.admitted import AdmittedCall
from aisoc_cost.server.proxy.stall import Stall, abandoned
from aisoc_cost.server.proxy.upstream import returned_headers

# Waking up for an event costs ten times as much as reading it. So on a busy server, the events of a stream that come
# this close together are gathered, and passed on a few at a time. With more streams, the wait is up to twice as long.
BUSY_STREAMS, DENSE_SECONDS, GATHER_SECONDS, GATHERED_BYTES = 50, 0.02, 0.05, 16 * 1024

_CALL_ID, _RECEIPT = protocol.CALL_ID_HEADER.encode(), protocol.RECEIPT_HEADER.encode()
_STREAMED = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
# Clients stop reading at this event, so a receipt has to come before it.
_LAST_EVENT = re.compile(rb"^(data: ?\[DONE\]|event: ?message_stop)", re.MULTILINE)

log = logging.getLogger(__name__)


class Exchange:
    def __init__(
        self, request: Request, admitted: AdmittedCall, to: Destination, client: Client, receive: Receive, send: Send
    ) -> None:
        self._request, self._admitted, self._to, self._client = request, admitted, to, client
        self._receive, self._send = receive, send
        self._began = time.monotonic()
        self._hung_up = False
        self._streaming: tuple[Reply, ReplyReader] | None = None

    async def attempt(self) -> Failure | None:
        """Pass the reply on and settle the call, or else return the failure, with nothing sent to the caller."""
        if not (self._request.stream and self._admitted.hold.capped):
            return await self._attempt()
        watch = asyncio.create_task(self._end_hold_if_abandoned())
        try:
            return await self._attempt()
        finally:
            watch.cancel()

    async def _end_hold_if_abandoned(self) -> None:
        """Other calls should not wait for a stream that nobody wants. It is still read, in case its cost comes."""
        await abandoned(self._receive, lambda: self._streaming[0].received if self._streaming else 0)
        if not (admitted := self._admitted).is_settled:
            admitted.end_hold(self._evidence(self._streaming[1], Outcome.UNKNOWN) if self._streaming else admitted.call)

    async def _attempt(self) -> Failure | None:
        to, request = self._to, self._request
        if to.target is None:
            to.headers["x-litellm-call-id"] = self._admitted.call.call_id
        try:
            response = await self._client.send("POST", to.url, to.headers, to.body, outside=to.target is not None)
            try:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    return Failure(response.status, response.headers, await response.read())
                reader = request.reader(response.status, response.headers)
                headers = returned_headers(response.status, response.headers)
                if reader.streamed:
                    self._admitted.note_stream(reader)
                    self._streaming = response, reader
                    await self._stream(response, reader, headers)
                    return None
                # Read to the end even if the caller has gone: the provider bills it all the same.
                status, reply = response.status, reader.feed(await response.read())
            finally:
                response.close()
        except Broken as error:
            return Failure(fault=error.fault, cause=str(error))
        reader.finish()
        await self._settle(reader)
        await respond(self._send, status, headers + self._own_headers(), reply)
        return None

    def settle_failure(self, failure: Failure) -> None:
        if failure.status is None:
            outcome = Outcome.UNKNOWN if failure.may_be_billed else Outcome.FAILED
            return self._admitted.settle(
                replace(self._admitted.call, outcome=outcome, error=f"connection_{failure.fault}")
            )
        reader = self._request.reader(failure.status, failure.headers)
        reader.feed(failure.body)
        reader.finish()
        self._admitted.settle(self._evidence(reader))

    async def fail(self, failure: Failure, shown: Failure | None = None) -> None:
        """Settle the call, and give the caller the error, or `shown`. Raises BadGateway if there is none to pass on."""
        self.settle_failure(failure)
        failure = shown or failure
        if failure.status is None:
            raise self._broken(failure.cause)
        if failure.status == HTTPStatus.UNAUTHORIZED:
            pinned = self._to.target.provider if self._to.target and self._to.target.pinned_by else None
            _warn_of_key(self._request.model, pinned, int(self._began // 60))
        headers = returned_headers(failure.status, failure.headers) + self._own_headers()
        await respond(self._send, failure.status, headers, failure.body)

    def _own_headers(self) -> list[Header]:
        """AiSOC's own budget check reads the two `x-litellm-` headers."""
        call, cost = self._admitted.call, self._admitted.cost()
        headers = [(_CALL_ID, call.call_id.encode())]
        if call.resolved_model and call.resolved_model.isprintable():
            headers.append((b"x-litellm-model-name", call.resolved_model.encode()))
        if isinstance(cost, Measured):
            headers.append((b"x-litellm-response-cost", b"%r" % to_wire(cost.reported)))
        if self._request.wants_receipt:
            headers.append((_RECEIPT, protocol.write_receipt(call)))
        return headers

    async def _stream(self, response: Reply, reader: ReplyReader, headers: list[Header]) -> None:
        admitted, send = self._admitted, self._send

        def hang_up(_: object = None) -> None:
            # Once the counts are in, the rest is a few bytes, and the gateway should not think the call cancelled.
            if not admitted.is_settled and reader.usage is None:
                self._hung_up = True
                if not admitted.hold.must_finish(input_is_counted=reader.input_is_counted):
                    response.abort()

        headers += [(_CALL_ID, admitted.call.call_id.encode()), *_STREAMED]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        gone = asyncio.ensure_future(self._receive())
        gone.add_done_callback(hang_up)
        cut: Outcome | None = Outcome.UNKNOWN
        stall = Stall()
        try:
            with suppress(Broken):
                with suppress(TimeoutError):
                    await self._relay(response, reader, stall)
                if stall.expired():
                    hang_up()
                    while part := await response.next_part():
                        reader.feed(part)
                cut = None
        finally:
            gone.remove_done_callback(hang_up)
            gone.cancel()
            rest = reader.finish()
            if not admitted.is_settled:
                receipt = await self._end(reader, Outcome.CANCELLED if self._hung_up and cut else cut)
                lost = cut and reader.usage is None
                rest = receipt + (self._request.api.error_event(self._broken("broke off its stream")) if lost else rest)
        # Audio cannot carry an error, so a body that is left unfinished has to show that it was broken off.
        if not stall.expired() and not (cut and not reader.framing.has_events):
            await send({"type": "http.response.body", "body": rest})

    async def _relay(self, response: Reply, reader: ReplyReader, stall: Stall) -> None:
        admitted, send = self._admitted, self._send
        async with stall:
            asked_at = 0.0
            while part := await response.next_part():
                is_dense = (came_at := time.monotonic()) - asked_at < DENSE_SECONDS and len(part) < GATHERED_BYTES
                passed = reader.feed(part)
                is_ending = reader.reply.counted and reader.framing.is_text and not admitted.is_settled
                if is_ending and (last := _LAST_EVENT.search(passed)):
                    passed = passed[: last.start()] + await self._end(reader) + passed[last.start() :]
                if passed:
                    stall.sending_since = came_at
                    await send({"type": "http.response.body", "body": passed, "more_body": True})
                    stall.sending_since = None
                if is_dense and admitted.open_streams > BUSY_STREAMS and not reader.reply.counted:
                    await response.pause(GATHER_SECONDS * min(admitted.open_streams / BUSY_STREAMS, 2))
                asked_at = time.monotonic()

    async def _end(self, reader: ReplyReader, cut: Outcome | None = None) -> bytes:
        """Settle a stream. Returns its receipt, if the caller asked for one."""
        await self._settle(reader, cut)
        if not (self._request.wants_receipt and reader.framing.is_text):
            return b""
        return b"%s%s\n\n" % (protocol.RECEIPT_COMMENT, protocol.write_receipt(self._admitted.call))

    async def _settle(self, reader: ReplyReader, cut: Outcome | None = None) -> None:
        call, admitted = self._evidence(reader, cut), self._admitted
        if call.at_least and not (call.at_least.input or call.miscounted):
            # For all we know, the whole prompt came from the provider's cache.
            asked = await off_loop(self._request.fewest_tokens)
            call = replace(call, at_least=replace(call.at_least, input=asked, cache_read=asked))
        target = self._to.target
        if target is None or target.pinned_by or call.usage is None:
            return admitted.settle(call)
        own_rates = target.pricing["own_rates"]
        if not own_rates and (call.report or runs_on_own_hardware(target.model)):
            return admitted.settle(call)

        def priced(figure: Figure) -> Evidence:
            return reader.priced(call, *figure, own_rates=own_rates)

        size = search_context_size(self._request.keys) if call.usage.other else None
        return await admitted.settle_direct(call, Question(target, reader.reply.model, call.usage, size), priced)

    def _evidence(self, reader: ReplyReader, cut: Outcome | None = None) -> Evidence:
        target, request = self._to.target, self._request
        latency_ms = min(round((time.monotonic() - self._began) * 1000), MAX_LATENCY_MS)
        provider, url = (target.provider, self._to.url) if target else (None, None)
        call = reader.evidence(self._admitted.call, latency_ms, provider=provider, url=url, cut=cut)
        if target is None or target.pinned_by:
            return call
        # A key that the gateway never gets, such as `fallbacks`, can have another model answer. So can an alias.
        if request.unlisted_key is not None or is_moving_alias(target.model):
            return replace(call, via_gateway=True)
        return replace(call, via_gateway=True, resolved_model=target.model, named_by_reply=False)

    def _broken(self, how: str) -> BadGateway:
        provider = self._to.target and self._to.target.provider
        return BadGateway(f"The {f'provider {provider}' if provider else 'gateway'} {how}.")


@lru_cache(maxsize=256)
def _warn_of_key(model: str, pinned_at: str | None, _minute: int) -> None:
    """Once a minute. The caller's 401 does not show whose key is wrong, and only the operator can fix this one."""
    advice = "its api_key in the gateway's config, and LITELLM_MASTER_KEY"
    advice = f"the key variable of {pinned_at}" if pinned_at else advice
    log.warning("The key for %r was refused upstream. Check %s, and restart.", model, advice)
