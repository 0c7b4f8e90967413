"""The calls behind any sum, and why each has the figure that it has."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from aisoc_cost.cost.fixes import fix
from aisoc_cost.cost.states import NotMeasured, Reason, State
from aisoc_cost.ledger.read import calls
from aisoc_cost.reports.calls import page, select
from aisoc_cost.reports.exports.calls import as_csv
from aisoc_cost.reports.shapes.calls import Call
from aisoc_cost.server.console.access import Viewer
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp, Cursor, PathId
from aisoc_cost.server.downloads import attachment
from aisoc_cost.server.parameters import FilterParameters, OneDay, PeriodParameters

PAGE = 50
_FILTERS = ("day", "window_days", "model", "resolved_model", "state", "reason", "run_id", "case_id")

router = APIRouter()


@router.get("/calls")
def list_calls(
    request: Request,
    key: Viewer,
    app: CurrentApp,
    asked: PeriodParameters,
    filters: FilterParameters,
    day: OneDay = None,
    cursor: Cursor = None,
) -> Response:
    with app.database.read() as db:
        found, next_cursor = page(db, select(db, key.tenant_id, asked, filters, day)[1], PAGE, cursor)
    return render(
        request,
        "calls.html",
        calls=found,
        filters={name: request.query_params.get(name, "") for name in _FILTERS},
        cursor=cursor,
        next_cursor=next_cursor,
        states=list(State),
        reasons=list(Reason),
    )


@router.get("/calls.csv")
def download_calls(
    key: Viewer, app: CurrentApp, asked: PeriodParameters, filters: FilterParameters, day: OneDay = None
) -> Response:
    with app.database.read() as db:
        _, query = select(db, key.tenant_id, asked, filters, day)
    return StreamingResponse(as_csv(app.database, query), media_type="text/csv", headers=attachment("calls.csv"))


@router.get("/calls/{call_id}")
def show_call(request: Request, key: Viewer, app: CurrentApp, call_id: PathId) -> Response:
    with app.database.read() as db:
        call = calls.get(db, key.tenant_id, call_id)
    known, cost = call.evidence, call.cost
    cure = None
    if isinstance(cost, NotMeasured):
        cure = fix(cost.reason, known.model, known.resolved_model, key.tenant_name, cost.missing)
    return render(request, "call.html", call=call, told=Call.of(call), cure=cure)
