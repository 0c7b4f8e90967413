"""The audit log."""

from fastapi import APIRouter, Request, Response

from aisoc_cost.admin import audit
from aisoc_cost.server.console.access import WideEditor
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import Cursor

PAGE = 50

router = APIRouter()


@router.get("/admin/audit")
def list_changes(request: Request, who: WideEditor, cursor: Cursor = None) -> Response:
    entries, next_cursor, _ = audit.history(who, PAGE, cursor)
    zone = who.time_zone()
    return render(request, "audit.html", entries=entries, zone=zone, cursor=cursor, next_cursor=next_cursor)
