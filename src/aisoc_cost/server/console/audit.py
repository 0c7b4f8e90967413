"""The audit log."""

from typing import get_args

from fastapi import APIRouter, Response

from aisoc_cost.admin import audit
from aisoc_cost.ledger.audit import Only, Subject
from aisoc_cost.server.console.access import WideAdmin
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import view_of
from aisoc_cost.server.dependencies import Cursor, Id
from aisoc_cost.server.parameters import PeriodParameters

PAGE = 50

router = APIRouter()


@router.get("/admin/audit")
def list_changes(
    who: WideAdmin,
    asked: PeriodParameters,
    actor: Id | None = None,
    text: Id | None = None,
    subject: Subject | None = None,
    cursor: Cursor = None,
) -> Response:
    view, keep = view_of(who, asked, default_days=None), {"actor": actor, "text": text, "subject": subject}
    page = audit.history(who, Only(actor=actor, text=text, subject=subject, period=view.period), PAGE, cursor)
    return render("audit.html", view=view, keep=keep, page=page, cursor=cursor, subjects=get_args(Subject))
