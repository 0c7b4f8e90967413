"""The audit log."""

from fastapi import APIRouter, Request, Response

from aisoc_cost.ledger import audit
from aisoc_cost.reports.breakdown import time_zone_of
from aisoc_cost.reports.cursors import Place, from_cursor, to_cursor
from aisoc_cost.server.console.access import WideEditor
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp, Cursor

PAGE = 50

router = APIRouter()


@router.get("/admin/audit")
def list_changes(request: Request, key: WideEditor, app: CurrentApp, cursor: Cursor = None) -> Response:
    with app.database.read() as db:
        entries, older = audit.page(db, key.covers, PAGE, from_cursor(cursor, Place))
        zone = time_zone_of(db, key.covers)
    next_cursor = None if older is None else to_cursor(older)
    return render(request, "audit.html", entries=entries, zone=zone, cursor=cursor, next_cursor=next_cursor)
