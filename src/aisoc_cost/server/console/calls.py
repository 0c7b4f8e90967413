"""The calls behind any sum, and why each has the figure that it has."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from msgspec.structs import replace

from aisoc_cost.cost import fixes
from aisoc_cost.cost.states import Estimated, NotMeasured, State
from aisoc_cost.ledger.keys import key_names
from aisoc_cost.ledger.read import calls
from aisoc_cost.ledger.tenants import time_zone_of
from aisoc_cost.prices.card import Card, itemised
from aisoc_cost.reports.calls import page
from aisoc_cost.reports.calls import total as total_of
from aisoc_cost.reports.exports.calls import as_csv
from aisoc_cost.reports.shapes.calls import Call
from aisoc_cost.server.console.access import Viewer
from aisoc_cost.server.console.chart import StateSum
from aisoc_cost.server.console.filters import filtered, suggestions
from aisoc_cost.server.console.links import SegmentId
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import View, view_of
from aisoc_cost.server.dependencies import CurrentApp, Cursor
from aisoc_cost.server.downloads import attachment
from aisoc_cost.server.parameters import FilterParameters, OneDay, PeriodParameters

PAGE = 50

router = APIRouter()


def _view(
    request: Request, _: Viewer, app: CurrentApp, asked: PeriodParameters, typed: FilterParameters, day: OneDay = None
) -> View:
    asked = replace(asked, window_days=None, month=None, first=day, last=day) if day else asked
    with app.database.read() as db:
        return filtered(db, view_of(request, db, asked, default_days=None), typed)


CallsView = Annotated[View, Depends(_view)]


@router.get("/calls")
def list_calls(
    request: Request, app: CurrentApp, view: CallsView, sort: calls.Sort = "time", cursor: Cursor = None
) -> Response:
    states = [state for state in State if state in view.filters.get("state", State)]
    # A sum keeps its states apart anyway, and without that filter it can be read from the totals by label.
    in_any_state = replace(view, filters={name: values for name, values in view.filters.items() if name != "state"})
    with app.database.read() as db:
        found = page(db, view.query, PAGE, cursor, sort)
        known, names = suggestions(db, view), key_names(db, view.tenant_id)
        total = total_of(db, in_any_state.query)
    return render(
        request,
        "calls.html",
        view=view,
        keep={"sort": None if sort == "time" else sort},
        total=total,
        states=states,
        count=sum(StateSum.of(total, state).calls for state in states) if total else None,
        page=found,
        known=known,
        key_names=names,
    )


@router.get("/calls.csv")
def download_calls(app: CurrentApp, view: CallsView) -> Response:
    return StreamingResponse(as_csv(app.database, view.query), media_type="text/csv", headers=attachment("calls.csv"))


@router.get("/calls/{call_id}")
def show_call(request: Request, key: Viewer, app: CurrentApp, call_id: SegmentId) -> Response:
    with app.database.read() as db:
        call = calls.get(db, key.tenant_id, call_id)
        zone, names = time_zone_of(db, key.tenant_id), key_names(db, key.tenant_id)
    known, cost = call.evidence, call.cost
    remedy, lines = None, []
    if isinstance(cost, NotMeasured):
        remedy = fixes.for_call(known, cost, key.tenant_name)
    elif isinstance(cost, Estimated) and cost.price and known.usage:
        lines = [
            (model, kind, count, usd, Card(cost.price.source, model, {kind: usd}).charge({kind: count}))
            for model, kind, count, usd in itemised(known.usage, cost.price)
        ]
    return render(
        request,
        "call.html",
        call=call,
        told=Call.of(call, key.tenant_name),
        remedy=remedy,
        lines=lines,
        zone=zone,
        key_names=names,
    )
