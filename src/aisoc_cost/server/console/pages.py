"""What every page shares: rendering with the one formatter."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.dimensions import dimension_title
from aisoc_cost.cost.period import local_datetime
from aisoc_cost.server.console import chart, feedback, names
from aisoc_cost.server.console.commands import command, prose
from aisoc_cost.server.console.gauges import gauges_of
from aisoc_cost.server.console.links import entered_tenant, link, may

# A period that someone chose goes with them from page to page.
_PERIOD = ("window_days", "month", "from", "to", "time_zone")


def local_time(instant: clock.Micros, time_zone: str, seconds: bool = True) -> str:
    return local_datetime(instant, time_zone).strftime("%F %T" if seconds else "%F %H:%M")


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("aisoc_cost.server.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals |= {"wording": wording, "clock": clock, "link": link, "may": may, "entered_tenant": entered_tenant}
templates.globals |= {
    "title": dimension_title,
    "label": names.label,
    "CHOICES": names.CHOICES,
    "SOURCES": names.SOURCES,
}
templates.globals["state_sum"] = chart.StateSum.of
# Jinja would work out a plain filter of a constant once, when it compiles, and these two depend on the request.
templates.filters |= {
    "command": jinja2.pass_context(lambda _, line: command(line)),
    "prose": jinja2.pass_context(lambda _, text: prose(text)),
}
templates.globals["gauges_of"] = gauges_of
templates.filters |= {"number": "{:,}".format, "shell": shlex.quote, "json": json.dumps, "local": local_time}


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    shared = {
        "path": request.scope["path"],
        "who": getattr(request.state, "who", None),
        "demo": request.app.state.app.demo,
        "config_problem": request.app.state.app.gateway.config_problem,
        "period_parameters": {name: text for name, text in request.query_params.items() if name in _PERIOD},
        "form_outcome": (outcome := feedback.outcome(request)),
    }
    response = HTMLResponse(templates.get_template(template).render(shared | values), status)
    if outcome:
        response.delete_cookie(feedback.OUTCOME_COOKIE)
    return response


def confirm(
    request: Request, question: str, consequence: str, verb: str, back: str, fields: Mapping[str, object]
) -> HTMLResponse:
    """Ask before a destructive step. Agreeing posts `fields` to the same path again, with `confirmed=yes`."""
    return render(
        request, "confirm.html", question=question, consequence=consequence, verb=verb, back=back, fields=fields
    )
