"""What every page shares: who is looking, and rendering with the one formatter."""

import shlex
from collections.abc import Awaitable, Callable
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Depends, Request
from fastapi.responses import HTMLResponse

from aisoc_cost.cost import clock, wording
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.server.api.access import CurrentApp
from aisoc_cost.server.keyring import require


def link(path: str, *ids: str, **query: object) -> str:
    """A URL in which each id is one segment of the path, whatever it holds."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return "/".join([path, *(quote(one, safe="") for one in ids)]) + (f"?{given}" if given else "")


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("aisoc_cost.server.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals |= {"wording": wording, "clock": clock, "link": link}
templates.filters |= {"number": "{:,}".format, "shell": shlex.quote}


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    app = request.app.state.app
    shared = {"path": request.scope["path"], "key": getattr(request.state, "key", None), "demo": app.demo}
    return HTMLResponse(templates.get_template(template).render(shared | values), status)


def viewer_with(scope: Scope) -> Callable[..., Awaitable[Key]]:
    async def authorise(request: Request, app: CurrentApp) -> Key:
        key = await app.keyring.viewer(request)
        request.state.key = key
        require(key, scope)
        await app.writer.caught_up()
        return key

    return authorise


Viewer = Annotated[Key, Depends(viewer_with(Scope.READ))]
Editor = Annotated[Key, Depends(viewer_with(Scope.ADMIN))]
