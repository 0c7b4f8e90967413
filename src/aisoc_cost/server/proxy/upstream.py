"""The connection to the gateway or a pinned provider, and which headers cross it."""

from functools import lru_cache

import aiohttp
from yarl import URL

from aisoc_cost.server.bodies import Header

CONNECT_SECONDS = 3
SILENCE_SECONDS = 1_200
# Under uvicorn's five, so that the gateway never closes a connection just as a call is sent on it.
IDLE_SECONDS = 4

_RETURNED = (
    "content-type",
    "retry-after",
    "x-should-retry",
    "x-request-id",
    "request-id",
    "x-ratelimit-",
    "anthropic-",
)
# LiteLLM passes a provider's headers on behind this prefix.
_RELAYED = "llm_provider-"

parsed_url = lru_cache(maxsize=256)(URL)


def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def returned_headers(response: aiohttp.ClientResponse) -> list[Header]:
    return [(passed, value) for header, value in response.raw_headers if (passed := _returned(header, response.ok))]


@lru_cache(maxsize=1024)
def _returned(header: bytes, ok: bool) -> bytes | None:
    name = header.decode("latin-1").lower()
    if not ok and name.startswith(f"{_RELAYED}retry-after"):
        name = name.removeprefix(_RELAYED)
    return name.encode("latin-1") if name.startswith(_RETURNED) else None
