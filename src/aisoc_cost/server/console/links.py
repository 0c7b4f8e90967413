"""Links between pages."""

from contextvars import ContextVar
from typing import Annotated
from urllib.parse import quote, urlencode

from fastapi import Request
from pydantic import BeforeValidator

from aisoc_cost.server.dependencies import PathId

current_request: ContextVar[Request] = ContextVar("current_request")

# A browser reads these ids as steps in the path, however they are encoded, so their segments get a prefix.
_DOT_SEGMENTS = {".": "=.", "..": "=.."}
SegmentId = Annotated[PathId, BeforeValidator(lambda text: text[1:] if text in _DOT_SEGMENTS.values() else text)]


def entered_tenant() -> str | None:
    """The tenant in view. Every link names it, so that an address never shows someone else other figures."""
    request = current_request.get(None)
    who = getattr(request.state, "who", None) if request else None
    return who.tenant_name or None if who else None


def public_url() -> str:
    request = current_request.get()
    return request.app.state.app.settings.public_url or str(request.base_url).rstrip("/")


def may(scope: str) -> bool:
    """Whether whoever is looking has this scope, so that no page offers a link which they would be refused."""
    return scope in current_request.get().state.who.scopes


def link(path: str, /, *ids: str, **query: object) -> str:
    """A URL in which each id is one segment of the path, whatever it holds. A list repeats its parameter."""
    query = {"tenant": entered_tenant(), **query}
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")}, doseq=True)
    segments = (_DOT_SEGMENTS.get(one) or quote(one, safe="") for one in ids)
    return "/".join([path, *segments]) + (f"{'&' if '?' in path else '?'}{given}" if given else "")
