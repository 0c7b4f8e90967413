"""The audit log."""

from functools import partial

from fastapi import APIRouter, Request, Response

from aisoc_cost.ledger import audit
from aisoc_cost.ledger.tenants import time_zone_of
from aisoc_cost.reports.cursors import newest_first
from aisoc_cost.server.console.access import WideEditor
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp, Cursor

PAGE = 50

router = APIRouter()


@router.get("/admin/audit")
def list_changes(request: Request, key: WideEditor, app: CurrentApp, cursor: Cursor = None) -> Response:
    with app.database.read() as db:
        entries, next_cursor, _ = newest_first(partial(audit.history, db, key.covers), PAGE, cursor)
        zone = time_zone_of(db, key.covers)
    return render(request, "audit.html", entries=entries, zone=zone, cursor=cursor, next_cursor=next_cursor)
