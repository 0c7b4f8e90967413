"""The HTTP/1.1 client that carries calls upstream. A general one would take more CPU than all the rest of a call."""

import asyncio
import base64
import ssl
import time
import urllib.request
from collections import defaultdict
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

import httptools

from aisoc_cost.routing.routes import Destination

CONNECT_SECONDS = 3
SILENCE_SECONDS = 1_200
# Under the time for which servers keep an idle connection (uvicorn's is five seconds, and a cloud's a minute or more),
# so that none is closed just as a call is sent on it.
IDLE_SECONDS = {"http": 4, "https": 30}
BUFFER_BYTES = 256 * 1024


class Broken(Exception):
    """The request may have arrived. The message goes after the name of whoever was called."""


class NeverSent(Broken):
    pass


class Untrusted(NeverSent):
    pass


class _Origin(NamedTuple):
    scheme: str
    host: str
    port: int
    proxy: SplitResult | None


class Connection(asyncio.Protocol):
    """Once `Client.send` has returned it, it is the reply: read its body, then `close` it."""

    def __init__(self, idle: list["Connection"]) -> None:
        self._idle, self._loop = idle, asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._waiter: asyncio.Future[None] | None = None
        self._is_open = self._is_reusable = self._is_done = True
        self._is_paused = False
        self.active_at = time.monotonic()

    async def request(self, head: bytes, body: bytes) -> None:
        self.status = self._buffered = 0
        self.headers: dict[str, str] = {}
        self._parts: list[bytes] = []
        self._is_done = self._is_reusable = False
        self.active_at = time.monotonic()
        self.transport.writelines((head, body))
        try:
            while not self.status:
                await self._more()
        except BaseException:
            self.close()
            raise

    async def next_part(self) -> bytes:
        """All that has come since the last part. Empty at the end."""
        if self._is_paused and self._is_open:
            self._is_paused = False
            self.transport.resume_reading()
        while not self._parts and not self._is_done:
            await self._more()
        part, self._parts, self._buffered = b"".join(self._parts), [], 0
        return part

    async def rest(self, seconds: float) -> None:
        """Let the next parts gather in the kernel, where they cost nothing. `next_part` goes on reading."""
        if self._is_open and not self._is_done and not self._is_paused:
            self._is_paused = True
            self.transport.pause_reading()
            await asyncio.sleep(seconds)

    async def read(self) -> bytes:
        parts = [await self.next_part()]
        while self._parts or not self._is_done:
            parts.append(await self.next_part())
        return b"".join(parts)

    def close(self) -> None:
        """Call it once. The connection is kept for another call if the whole reply was read."""
        if self._is_reusable and self._is_open and not self._is_paused:
            self._parts = []
            self._idle.append(self)
        else:
            self.abort()

    def abort(self) -> None:
        self._is_open = False
        self.transport.abort()

    def _more(self) -> asyncio.Future[None]:
        if not self._is_open:
            raise Broken("broke off its reply")
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def check_time(self, idle_seconds: float) -> None:
        """One timer for the life of the connection, since one for each call or read would cost more."""
        is_idle = self._is_done and self._is_reusable
        if time.monotonic() - self.active_at > (idle_seconds if is_idle else SILENCE_SECONDS):
            self.abort()
        elif self._is_open:
            self._loop.call_later(idle_seconds, self.check_time, idle_seconds)

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        self.active_at = time.monotonic()
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.abort()
        if self._buffered > BUFFER_BYTES and self._is_open and not (self._is_paused or self._is_done):
            self._is_paused = True
            self.transport.pause_reading()
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        # A reply that states no length ends with its connection.
        if self._is_open and not self._is_done and self.status and error is None:
            self._is_done = not self.headers.keys() & {"content-length", "transfer-encoding"}
        self._is_open = False
        if self in self._idle:
            self._idle.remove(self)
        self._wake()

    def on_message_begin(self) -> None:
        if self._is_done:
            raise Broken("answered unasked")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)
        self._buffered += len(part)

    def on_message_complete(self) -> None:
        if self.status:
            self._is_done, self._is_reusable = True, self._parser.should_keep_alive()


class Client:
    def __init__(self) -> None:
        self._idle: dict[_Origin, list[Connection]] = defaultdict(list)
        self.open_streams = 0

    async def send(self, method: str, to: Destination) -> Connection:
        """Returns once the reply's headers have come. Only a provider is reached through a corporate proxy."""
        origin, target = _target(to.url, to.provider is not None)
        idle, connection = self._idle[origin], None
        if idle and time.monotonic() - idle[-1].active_at < IDLE_SECONDS[origin.scheme]:
            connection = idle.pop()
        if connection is None or connection.transport.is_closing():
            connection = await _connect(origin, idle)
        lines = "".join([f"{name}: {value}\r\n" for name, value in to.headers.items()])
        head = f"{method} {target}{lines}content-length: {len(to.body)}\r\n\r\n"
        await connection.request(head.encode("latin-1", "replace"), to.body)
        return connection

    def close(self) -> None:
        for idle in self._idle.values():
            for connection in idle:
                connection.abort()


@lru_cache(maxsize=1024)
def _target(url: str, may_use_proxy: bool) -> tuple[_Origin, str]:
    """Where to connect, and a request's head from after its method to the end of the headers that never change."""
    parts = urlsplit(url)
    host, authority, proxy = parts.hostname or "", parts.netloc.rpartition("@")[2], None
    is_local = parts.scheme == "http" and host in ("localhost", "127.0.0.1", "::1")
    proxies = urllib.request.getproxies_environment()
    if may_use_proxy and not is_local and not urllib.request.proxy_bypass_environment(authority, proxies):  # type: ignore[attr-defined]
        address = proxies.get(parts.scheme) or proxies.get("all")
        proxy = urlsplit(address if "://" in address else f"http://{address}") if address else None
    path = f"{parts.path}?{parts.query}" if parts.query else parts.path
    headers = f"host: {authority}\r\naccept-encoding: identity\r\n{_credentials('authorization', parts)}"
    if proxy and parts.scheme == "http":
        path, headers = f"http://{authority}{path}", headers + _credentials("proxy-authorization", proxy)
    return _Origin(parts.scheme, host, _port(parts), proxy), f"{path} HTTP/1.1\r\n{headers}"


async def _connect(origin: _Origin, idle: list[Connection]) -> Connection:
    loop, connection, proxy = asyncio.get_running_loop(), Connection(idle), origin.proxy
    scheme, host, port = (proxy.scheme, proxy.hostname or "", _port(proxy)) if proxy else origin[:3]
    is_tunnel = proxy is not None and origin.scheme == "https"
    first = Connection([]) if is_tunnel else connection
    try:
        async with asyncio.timeout(CONNECT_SECONDS * (2 if proxy else 1)):
            await loop.create_connection(lambda: first, host, port, ssl=_tls() if scheme == "https" else None)
            if proxy and is_tunnel:
                place = f"{f'[{origin.host}]' if ':' in origin.host else origin.host}:{origin.port}"
                head = f"CONNECT {place} HTTP/1.1\r\nhost: {place}\r\n{_credentials('proxy-authorization', proxy)}\r\n"
                await first.request(head.encode(), b"")
                if first.status != 200:
                    first.abort()
                    raise NeverSent(f"could not be reached: the proxy in HTTPS_PROXY answered {first.status}")
                secured = await loop.start_tls(first.transport, connection, _tls(), server_hostname=origin.host)
                connection.connection_made(secured)
    except ssl.SSLCertVerificationError as error:
        raise Untrusted(
            f"has a certificate that failed verification ({error.verify_message}). If your network has its own"
            " certificate authority, name its file in SSL_CERT_FILE"
        ) from None
    except NeverSent:
        raise
    except (OSError, Broken):
        raise NeverSent(f"could not be reached{' through the proxy' * bool(proxy)}") from None
    connection.check_time(IDLE_SECONDS[origin.scheme])
    return connection


@cache
def _tls() -> ssl.SSLContext:
    """OpenSSL itself reads SSL_CERT_FILE and SSL_CERT_DIR."""
    return ssl.create_default_context()


def _port(parts: SplitResult) -> int:
    return parts.port or (443 if parts.scheme == "https" else 80)


def _credentials(header: str, parts: SplitResult) -> str:
    pair = unquote(f"{parts.username}:{parts.password or ''}")
    return f"{header}: Basic {base64.b64encode(pair.encode()).decode()}\r\n" if parts.username else ""
