"""Carrying a request upstream. A failure says whether the request can have arrived, since then it may be billed."""

import asyncio
import os
import socket
import ssl
import urllib.request
from collections.abc import AsyncIterable
from functools import cache, lru_cache
from typing import Literal

import aiohttp
import certifi
from yarl import URL

CONNECT_SECONDS, SILENCE_SECONDS, KEEP_ALIVE_SECONDS = 6, 1_200, 60
# Under the time for which servers keep an idle connection (uvicorn's is five seconds, and a cloud's a minute or more),
# so that none is closed just as a call is sent on it.
IDLE_SECONDS = {"http": 4, "https": 30}
MOST_REDIRECTS = 3

_TIMEOUT = aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS)
_UNREACHABLE = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL)


class Broken(Exception):
    """The message goes after the name of whoever was called. Only a `broken` request can have been acted on."""

    def __init__(self, message: str, fault: Literal["unreachable", "refused", "broken"] = "broken") -> None:
        super().__init__(message)
        self.fault = fault


class Reply:
    """Read its body, and then `close` it."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response, self.status = response, response.status
        self.headers = {name.lower(): value for name, value in response.headers.items()}
        self.close, self.abort = response.release, response.close

    async def next_part(self) -> bytes:
        """All that has come since the last part. Empty at the end."""
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError):
            raise Broken("broke off its reply") from None

    async def read(self) -> bytes:
        parts = []
        while part := await self.next_part():
            parts.append(part)
        return b"".join(parts)

    async def rest(self, seconds: float) -> None:
        """Let the next parts gather in the kernel, where they cost nothing."""
        if (connection := self._response.connection) and (transport := connection.transport):
            transport.pause_reading()
            try:
                await asyncio.sleep(seconds)
            finally:
                transport.resume_reading()


class Client:
    def __init__(self) -> None:
        self._sessions = {
            scheme: aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=idle, ssl=_tls(), socket_factory=_socket),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=_TIMEOUT,
            )
            for scheme, idle in IDLE_SECONDS.items()
        }
        self.open_streams = 0

    async def send(
        self, method: str, address: str, headers: dict[str, str], body: bytes | AsyncIterable[bytes], *, outside: bool
    ) -> Reply:
        """Returns once the reply's headers have come. Only what is `outside` is reached through a corporate proxy."""
        url, proxy = _way_to(address, outside)
        headers["accept-encoding"] = "identity"
        for _ in range(MOST_REDIRECTS + 1):
            try:
                response = await self._sessions[url.scheme].request(
                    method, url, headers=headers, data=body or None, proxy=proxy, allow_redirects=False
                )
            except (aiohttp.ClientError, ValueError, KeyError) as error:
                raise _explained(error, proxy) from None
            if response.status not in (307, 308) or not isinstance(body, bytes):
                return Reply(response)
            response.release()
            # Any header may be a credential, so a redirect is followed only on the same host, and never out of TLS.
            onward = url.join(URL(response.headers.get("location", "")))
            if onward.origin() not in (url.origin(), url.origin().with_scheme("https")):
                raise Broken(
                    f"redirected the call to {onward.origin()}. If that is right, use it as its address", "refused"
                )
            url, proxy = _way_to(str(onward), outside)
        raise Broken("redirected the call too many times", "refused")

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


def _explained(error: Exception, proxy: str | None) -> Broken:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Broken(
            f"has a certificate that failed verification ({getattr(error.certificate_error, 'verify_message', '')})."
            " If your network has its own certificate authority, name its file in SSL_CERT_FILE",
            "refused",
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Broken(f"could not be reached: the proxy in HTTPS_PROXY answered {error.status}", "refused")
    if isinstance(error, _UNREACHABLE):
        return Broken(f"could not be reached{' through the proxy' * bool(proxy)}", "unreachable")
    if isinstance(error, aiohttp.ClientError):
        return Broken("broke off its reply")
    return Broken("has an address, key or header that HTTP cannot carry", "refused")


@lru_cache(maxsize=1024)
def _way_to(address: str, outside: bool) -> tuple[URL, str | None]:
    """aiohttp would look for a proxy again on every call, in a thread, and would send what it finds in .netrc."""
    url, proxies = URL(address, encoded=True), urllib.request.getproxies_environment()
    is_local = url.scheme == "http" and url.host in ("localhost", "127.0.0.1", "::1")
    is_exempt = urllib.request.proxy_bypass_environment(url.host_port_subcomponent or "", proxies)  # type: ignore[attr-defined]
    proxy = None if is_local or is_exempt or not outside else proxies.get(url.scheme) or proxies.get("all")
    return url, proxy if proxy is None or "://" in proxy else f"http://{proxy}"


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
