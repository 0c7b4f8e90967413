"""What every page shares: rendering with the one formatter."""

import shlex
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from aisoc_cost.cost import clock, wording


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
