"""The calls behind any sum, and why each has the figure that it has."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.responses import StreamingResponse
from msgspec.structs import replace

from aisoc_cost.cost import fixes
from aisoc_cost.cost.states import Estimated, NotMeasured, State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.read.calls import Sort
from aisoc_cost.prices.card import itemised
from aisoc_cost.reports import calls
from aisoc_cost.reports.breakdown import key_names
from aisoc_cost.reports.exports.calls import as_csv
from aisoc_cost.reports.filters import suggestions
from aisoc_cost.reports.shapes.calls import Call
from aisoc_cost.server.console.access import Member
from aisoc_cost.server.console.links import SegmentId
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import View, view_of, why_empty
from aisoc_cost.server.dependencies import Cursor
from aisoc_cost.server.downloads import attachment
from aisoc_cost.server.parameters import FilterParameters, OneDay, PeriodParameters

PAGE = 50

router = APIRouter()


def _view(who: Member, asked: PeriodParameters, typed: FilterParameters, day: OneDay = None) -> View:
    asked = replace(asked, window_days=None, month=None, first=day, last=day) if day else asked
    return view_of(who, asked, typed, default_days=None)


CallsView = Annotated[View, Depends(_view)]


@router.get("/calls")
def list_calls(who: Member, view: CallsView, sort: Sort = "time", cursor: Cursor = None) -> Response:
    states = [state for state in State if state in view.filters.get("state", State)]
    # A sum keeps its states apart anyway, and without that filter it can be read from the totals by label.
    in_any_state = {name: values for name, values in view.filters.items() if name != "state"}
    total = calls.total(who, view.period, in_any_state)
    page = calls.page(who, view.asked, view.filters, PAGE, cursor, sort)
    return render(
        "calls.html",
        view=view,
        keep={"sort": None if sort == "time" else sort},
        total=total,
        states=states,
        listed=(listed := total and _in_states(total, states)),
        count=listed and listed.calls,
        page=page,
        why_empty=None if page.items else why_empty(who, view),
        known=suggestions(who, view.days),
        key_names=key_names(who),
    )


def _in_states(total: Totals, states: list[State]) -> Totals:
    """Its money and counts in these states."""
    parts = {
        State.MEASURED: Totals(measured_nano=total.measured_nano, measured_count=total.measured_count),
        State.ESTIMATED: Totals(estimated_nano=total.estimated_nano, estimated_count=total.estimated_count),
        State.NOT_MEASURED: Totals(unpriced_count=total.unpriced_count),
    }
    return Totals.sum(parts[state] for state in states)


@router.get("/calls.csv")
def download_calls(who: Member, view: CallsView) -> Response:
    return StreamingResponse(
        as_csv(who, view.asked, view.filters), media_type="text/csv", headers=attachment("calls.csv")
    )


@router.get("/calls/{call_id}")
def show_call(who: Member, call_id: SegmentId) -> Response:
    call = calls.get(who, call_id)
    known, cost = call.evidence, call.cost
    remedy, lines = None, []
    if isinstance(cost, NotMeasured):
        remedy = fixes.for_call(known, cost, who.tenant_name)
    elif isinstance(cost, Estimated) and cost.price and known.usage:
        lines = itemised(known.usage, cost.price)
    return render(
        "call.html",
        call=call,
        shape=Call.of(call, who.tenant_name),
        remedy=remedy,
        lines=lines,
        zone=who.time_zone(),
        key_names=key_names(who),
    )
