"""The calls behind any sum, and why each has the figure that it has."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from aisoc_cost.cost.fixes import fix
from aisoc_cost.cost.states import NotMeasured, Reason, State
from aisoc_cost.ledger.read import calls
from aisoc_cost.reports.exports.calls import as_csv
from aisoc_cost.server.api.calls import Call, Only, read_page
from aisoc_cost.server.console.access import Viewer
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp, Cursor, PathId
from aisoc_cost.server.downloads import attachment

PAGE = 50
_FILTERS = ("day", "window_days", "model", "resolved_model", "state", "reason", "run_id", "case_id")

router = APIRouter()


@router.get("/calls")
def list_calls(request: Request, key: Viewer, app: CurrentApp, only: Only, cursor: Cursor = None) -> Response:
    found, next_cursor = read_page(app, key.tenant_id, only, PAGE, cursor)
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
def download_calls(key: Viewer, app: CurrentApp, only: Only) -> Response:
    return StreamingResponse(
        as_csv(app.database, key.tenant_id, only), media_type="text/csv", headers=attachment("calls.csv")
    )


@router.get("/calls/{call_id}")
def show_call(request: Request, key: Viewer, app: CurrentApp, call_id: PathId) -> Response:
    with app.database.read() as db:
        call = calls.get(db, key.tenant_id, call_id)
    known, cost = call.evidence, call.cost
    cure = None
    if isinstance(cost, NotMeasured):
        cure = fix(cost.reason, known.model, known.resolved_model, key.tenant_name, cost.missing)
    return render(request, "call.html", call=call, told=Call.of(call), cure=cure)
