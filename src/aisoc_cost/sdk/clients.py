"""Instrumenting a client: finding the HTTP clients inside it, and standing in for their `send`."""

import inspect
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from aisoc_cost.errors import UserError
from aisoc_cost.sdk import outbox
from aisoc_cost.sdk.call import Call, begin
from aisoc_cost.sdk.refusal import refusal_in
from aisoc_cost.sdk.reports import label
from aisoc_cost.sdk.taps import AsyncTap, SyncTap, watch

if TYPE_CHECKING:
    from httpx2 import Request, Response

Client = TypeVar("Client")

# Where each library keeps the next object down.
_INSIDE = (
    *("_client", "_async_client"),  # openai, anthropic, langchain-anthropic
    *("_api_client", "_httpx_client", "_async_httpx_client"),  # google-genai
    *("_client_wrapper", "httpx_client"),  # cohere
    *("root_client", "root_async_client", "client", "async_client", "bound"),  # LangChain
    *("model", "models", "wrapped"),  # pydantic-ai
)
MAX_DEPTH = 6
# How a server that does not know `stream_options` turns them down.
_BAD_REQUEST = (400, 422)
_PAYMENT_REQUIRED = 402

log = logging.getLogger("aisoc_cost")


def instrument(client: Client, *, provider: str | None = None) -> Client:
    """Meter every call that `client` makes from now on, and return it. Doing so again changes nothing.

    `provider` says who is behind a host that the SDK does not know, such as `openai` or `hosted_vllm`.
    """
    found = list(_http_clients(client, MAX_DEPTH))
    if not found:
        raise UserError(
            f"{type(client).__name__} cannot be instrumented. Pass the openai, anthropic, google-genai or cohere client"
            " that it uses, or report its calls with `tracker.record`."
        )
    for http in found:
        if not isinstance(meter := getattr(http.send, "__self__", None), _Meter):
            meter = _Meter(http.send)
            http.send = meter.asend if inspect.iscoroutinefunction(http.send) else meter.send
        meter.provider = label(provider) or meter.provider
    return client


def _http_clients(holder: Any, depth: int) -> Iterator[Any]:
    if holder is None or not depth:
        return
    if hasattr(holder, "build_request") and hasattr(holder, "send"):
        yield holder
        return
    if hasattr(holder, "_use_aiohttp"):
        _keep_off_aiohttp(holder)
    for inner in holder if isinstance(holder, list) else [getattr(holder, name, None) for name in _INSIDE]:
        yield from _http_clients(inner, depth - 1)


def _keep_off_aiohttp(google: Any) -> None:
    """google-genai prefers aiohttp whenever it is installed, as it is beside this package."""
    if google._async_httpx_client is None or google._http_options.aiohttp_client:
        log.warning("This google-genai client has a session of its own, whose calls need `tracker.record`.")
    else:
        google._use_aiohttp = lambda: False


class _Meter:
    def __init__(self, send: Any) -> None:
        self._send = send
        self._outbox = outbox.configured()
        self.provider: str | None = None

    def send(self, request: "Request", **options: Any) -> "Response":
        call = begin(request, self.provider, self._outbox)
        try:
            response: Response = self._send((call and call.asking_for_usage) or request, **options)
            if call and _must_resend(call, response):
                response.close()
                response = self._send(request, **options)
        except BaseException as error:
            if call:
                call.broke(error)
            raise
        if call:
            watch(response, call, SyncTap)
            if response.status_code == _PAYMENT_REQUIRED:
                response.read()
                _raise_refusal(response, call)
        return response

    async def asend(self, request: "Request", **options: Any) -> "Response":
        call = begin(request, self.provider, self._outbox)
        try:
            response: Response = await self._send((call and call.asking_for_usage) or request, **options)
            if call and _must_resend(call, response):
                await response.aclose()
                response = await self._send(request, **options)
        except BaseException as error:
            if call:
                call.broke(error)
            raise
        if call:
            watch(response, call, AsyncTap)
            if response.status_code == _PAYMENT_REQUIRED:
                await response.aread()
                _raise_refusal(response, call)
        return response


def _must_resend(call: Call, response: "Response") -> bool:
    """Asking for usage must never be why a call fails, so a request that is turned down goes again as written."""
    if call.asking_for_usage is None or response.status_code not in _BAD_REQUEST:
        return False
    call.asking_for_usage = None
    return True


def _raise_refusal(response: "Response", call: Call) -> None:
    if refusal := refusal_in(response, call.model):
        raise refusal
