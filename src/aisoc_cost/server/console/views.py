"""The period and filters that a page was asked for."""

from fastapi import Request
from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.cost.period import DEFAULT_DAYS, PeriodRequest
from aisoc_cost.reports.breakdown import time_zone_of
from aisoc_cost.server.console.links import View


def view_of(request: Request, db: Connection, asked: PeriodRequest, default_days: int | None = DEFAULT_DAYS) -> View:
    """With no `default_days`, a page for which no period was chosen covers all time."""
    tenant_id = request.state.key.covers
    view = View(tenant_id, time_zone_of(db, tenant_id), asked)
    if view.period is None:
        return replace(view, asked=replace(asked, window_days=default_days))
    # The navigation keeps a period only if someone chose it.
    request.state.period_parameters = view.period_parameters
    return view
