"""Carrying a request upstream. A failure says whether the request can have arrived, since then it may be billed.

It uses aiohttp's connector, writer and parser. A `ClientSession` on top of them would nearly treble their CPU.
"""

import asyncio
import os
import socket
import ssl
import time
import urllib.request
from collections.abc import AsyncIterable, Sized
from contextlib import closing, suppress
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import aiohttp
import certifi
import msgspec
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from yarl import URL

from aisoc_cost.dialects.usage import Json
from aisoc_cost.errors import BadGateway

CONNECT_SECONDS, SILENCE_SECONDS, KEEP_ALIVE_SECONDS = 6, 1_200, 60
# Under the time for which servers keep an idle connection (uvicorn's is five seconds, and a cloud's a minute or more),
# so that none is closed just as a call is sent on it.
IDLE_SECONDS = {"http": 4, "https": 30}
MOST_REDIRECTS = 3

Body = bytes | AsyncIterable[bytes]

# A larger body is sent apart from its headers, since aiohttp would copy it to join the two.
_ONE_WRITE_BYTES = 64 * 1024
_TIMEOUT = aiohttp.ClientTimeout(connect=CONNECT_SECONDS)
_CONNECTION_ERRORS = (aiohttp.ClientError, HttpProcessingError, aiohttp.EofStream, OSError)


class Broken(Exception):
    """The message goes after the name of whoever was called. Only a `broken` request can have been acted on."""

    def __init__(self, message: str, fault: Literal["unreachable", "refused", "broken"] = "broken") -> None:
        super().__init__(message)
        self.fault = fault


class Answer(NamedTuple):
    """A reply that has been read whole."""

    status: int
    headers: dict[str, str]
    body: bytes

    def json(self) -> Json:
        try:
            return msgspec.json.decode(self.body, type=Json)
        except ValueError:
            raise BadGateway("The provider's answer is not a JSON object.") from None


class Reply:
    """Read its body, and then `close` it."""

    status: int
    headers: dict[str, str]
    _body: aiohttp.StreamReader = aiohttp.EMPTY_PAYLOAD

    def __init__(self, connection: Connection, unfinished: set["Reply"]) -> None:
        self._connection, self._unfinished = connection, unfinished
        self._waiting_since: float | None = None
        unfinished.add(self)

    async def request(self, method: str, template: aiohttp.ClientRequest, headers: dict[str, str], body: Body) -> None:
        """Send the request, and wait for the reply's headers."""
        protocol, head = self._connection.protocol, template.headers.copy()
        assert protocol is not None
        protocol.set_response_params(read_until_eof=True)
        writer = StreamWriter(protocol, template.loop)
        head.update(headers)
        if isinstance(body, Sized):
            head["content-length"] = str(len(body))
        else:
            head["transfer-encoding"] = "chunked"
            writer.enable_chunking()
        target = template.url if template.proxy and not template.is_ssl() else template.url.raw_path_qs
        try:
            await writer.write_headers(f"{method} {target} HTTP/1.1", head)
        except ValueError:
            raise Broken("has a key or header that HTTP cannot carry", "refused") from None
        try:
            if isinstance(body, bytes) and len(body) > _ONE_WRITE_BYTES:
                writer.send_headers()
            await (writer.write(body, drain=False) if isinstance(body, bytes) else _write_parts(writer, body))
            writer.set_eof()
        except (ConnectionError, aiohttp.ClientConnectionError):
            pass  # A server that refuses a request may answer and hang up before it has read all of it.
        self._waiting_since = time.monotonic()
        try:
            message, self._body = await protocol.read()
            while message.code < 200:
                message, self._body = await protocol.read()
        except _CONNECTION_ERRORS:
            raise Broken("broke off its reply") from None
        self._waiting_since = None
        self.status, self.headers = message.code, {name.lower(): value for name, value in message.headers.items()}

    @property
    def received(self) -> int:
        """The bytes of its body so far."""
        return self._body.total_bytes

    def close(self) -> None:
        """The connection is kept for another call if the whole reply has come."""
        self._unfinished.discard(self)
        self._connection.release()

    def abort(self) -> None:
        self._unfinished.discard(self)
        self._body.set_exception(aiohttp.ClientConnectionError())
        if (protocol := self._connection.protocol) is not None:
            protocol.set_exception(aiohttp.ClientConnectionError())
        self._connection.close()

    def abort_if_silent(self) -> None:
        if self._waiting_since and time.monotonic() - self._waiting_since > SILENCE_SECONDS:
            self.abort()

    async def next_part(self) -> bytes:
        """All that has come since the last part. Empty at the end."""
        self._waiting_since = time.monotonic()
        try:
            return await self._body.readany()
        except _CONNECTION_ERRORS:
            raise Broken("broke off its reply") from None
        finally:
            self._waiting_since = None

    async def read(self) -> bytes:
        parts = [await self.next_part()]
        while not self._body.at_eof():
            parts.append(await self.next_part())
        return b"".join(parts)

    async def pause(self, seconds: float) -> None:
        """Let the next parts gather in the kernel, where they cost nothing."""
        if not self._body.is_eof() and (transport := self._connection.transport):
            transport.pause_reading()
            try:
                await asyncio.sleep(seconds)
            finally:
                if not transport.is_closing():
                    transport.resume_reading()


class Client:
    def __init__(self) -> None:
        self._connectors = {
            scheme: aiohttp.TCPConnector(limit=0, keepalive_timeout=idle, ssl=_tls(), socket_factory=_socket)
            for scheme, idle in IDLE_SECONDS.items()
        }
        self._unfinished: set[Reply] = set()
        self._abort_silent_replies()

    async def send(self, method: str, address: str, headers: dict[str, str], body: Body, *, outside: bool) -> Reply:
        """Returns once the reply's headers have come. Only what is `outside` is reached through a corporate proxy."""
        for _ in range(MOST_REDIRECTS + 1):
            template = _request_template(address, outside)
            try:
                connection = await self._connectors[template.url.scheme].connect(template, [], _TIMEOUT)
            except (*_CONNECTION_ERRORS, ValueError) as error:
                raise _never_sent(error, template.proxy) from None
            reply = Reply(connection, self._unfinished)
            try:
                await reply.request(method, template, headers, body)
            except BaseException:
                reply.abort()
                raise
            if reply.status not in (307, 308) or not isinstance(body, Sized):
                return reply
            reply.close()
            address = _redirected(address, reply.headers.get("location", ""))
        raise Broken("redirected the call too many times", "refused")

    async def ask(self, method: str, address: str, headers: dict[str, str], body: Body, *, outside: bool) -> Answer:
        with closing(await self.send(method, address, headers, body, outside=outside)) as reply:
            return Answer(reply.status, reply.headers, await reply.read())

    async def close(self) -> None:
        self._timer.cancel()
        for connector in self._connectors.values():
            await connector.close()

    def _abort_silent_replies(self) -> None:
        """aiohttp's own timeout would set a new timer for every packet."""
        for reply in list(self._unfinished):
            reply.abort_if_silent()
        self._timer = asyncio.get_running_loop().call_later(SILENCE_SECONDS / 100, self._abort_silent_replies)


async def _write_parts(writer: StreamWriter, body: AsyncIterable[bytes]) -> None:
    async for part in body:
        try:
            await asyncio.wait_for(writer.write(part), SILENCE_SECONDS)
        except TimeoutError:
            raise Broken("stopped reading the request") from None


def _redirected(address: str, location: str) -> str:
    """Any header may be a credential, so a redirect is followed only on the same host, and never out of TLS."""
    url, onward = URL(address, encoded=True), location[:200]
    with suppress(ValueError):
        if (joined := url.join(URL(location))).origin() in (url.origin(), url.origin().with_scheme("https")):
            return str(joined)
        onward = str(joined.origin())
    raise Broken(f"redirected the call to {onward}. If that is right, use it as its address", "refused")


def _never_sent(error: Exception, proxy: URL | None) -> Broken:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Broken(
            f"has a certificate that failed verification ({getattr(error.certificate_error, 'verify_message', '')})."
            " If your network has its own certificate authority, name its file in SSL_CERT_FILE",
            "refused",
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Broken(f"could not be reached: the proxy in HTTPS_PROXY answered {error.status}", "refused")
    return Broken(f"could not be reached{' through the proxy' * bool(proxy)}", "unreachable")


@lru_cache(maxsize=1024)
def _request_template(address: str, outside: bool) -> aiohttp.ClientRequest:
    """It is never sent. It tells the connector where to connect, and has the headers that every request gets."""
    url, proxies = URL(address, encoded=True), urllib.request.getproxies_environment()
    if url.scheme not in IDLE_SECONDS or not url.host:
        raise Broken("has an address that does not start with http:// or https://", "refused")
    is_local = url.scheme == "http" and url.host in ("localhost", "127.0.0.1", "::1")
    is_exempt = urllib.request.proxy_bypass_environment(url.host_port_subcomponent or "", proxies)  # type: ignore[attr-defined]
    proxy = None if is_local or is_exempt or not outside else proxies.get(url.scheme) or proxies.get("all")
    through = URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
    template = aiohttp.ClientRequest("GET", url, proxy=through, loop=asyncio.get_running_loop())
    template.headers.update({"accept-encoding": "identity", "user-agent": "aisoc-cost"})
    return template


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A firewall forgets a connection that is silent for a few minutes, as one is while a model thinks."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # macOS has its own name for it.
    idle = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009
    made.setsockopt(socket.IPPROTO_TCP, idle, KEEP_ALIVE_SECONDS)
    return made


@cache
def _tls() -> ssl.SSLContext:
    """The system's authorities and those that the gateway trusts, or only the ones in SSL_CERT_FILE."""
    context = ssl.create_default_context()
    if not os.environ.get("SSL_CERT_FILE"):
        context.load_verify_locations(certifi.where())
    return context
