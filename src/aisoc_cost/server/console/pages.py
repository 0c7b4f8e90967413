"""What every page shares: rendering with the one formatter."""

import json
import secrets
import shlex
from typing import Any

import jinja2
from fastapi.responses import HTMLResponse

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.dimensions import dimension_title
from aisoc_cost.cost.period import local_datetime
from aisoc_cost.errors import UserError
from aisoc_cost.server.console import chart, feedback, names
from aisoc_cost.server.console.commands import command, prose
from aisoc_cost.server.console.gauges import gauges_of
from aisoc_cost.server.console.links import current_request, entered_tenant, link, may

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
templates.globals |= {
    "wording": wording,
    "clock": clock,
    "link": link,
    "may": may,
    "entered_tenant": entered_tenant,
    "title": dimension_title,
    "label": names.label,
    "CHOICES": names.CHOICES,
    "SOURCES": names.SOURCES,
    "state_sum": chart.StateSum.of,
    "gauges_of": gauges_of,
    "new_request_id": secrets.token_hex,
}
templates.filters |= {"number": "{:,}".format, "shell": shlex.quote, "json": json.dumps, "local": local_time}
# Jinja would work out a plain filter of a constant once, when it compiles, and these two depend on the request.
templates.filters["command"] = jinja2.pass_context(lambda _, line: command(line))
templates.filters["prose"] = jinja2.pass_context(lambda _, text: prose(text))


def render(template: str, error: UserError | None = None, **values: Any) -> HTMLResponse:
    """With `error`, the page has its status and shows it as `problem`. `typed` is then what the form had in it."""
    request = current_request.get()
    shared = {
        "path": request.scope["path"],
        "who": getattr(request.state, "who", None),
        "demo": request.app.state.app.demo,
        "config_problem": request.app.state.app.gateway.config_problem,
        "period_parameters": {name: text for name, text in request.query_params.items() if name in _PERIOD},
        "form_outcome": (outcome := feedback.outcome(request)),
        "problem": str(error) if error else None,
        "invalid": error.field if isinstance(error, feedback.FieldError) else None,
        "typed": {},
    }
    response = HTMLResponse(templates.get_template(template).render(shared | values), error.status if error else 200)
    if outcome:
        response.delete_cookie(feedback.OUTCOME_COOKIE)
    return response


def confirm(question: str, consequence: str, verb: str, back: str, **fields: object) -> HTMLResponse:
    """Ask before a destructive step. Agreeing posts `fields` to the same path again, with `confirmed=yes`."""
    return render("confirm.html", question=question, consequence=consequence, verb=verb, back=back, fields=fields)
