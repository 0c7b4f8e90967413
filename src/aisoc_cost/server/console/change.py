"""The page that says why spend changed."""

from fastapi import APIRouter, Request, Response
from msgspec.structs import replace

from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.reports import change
from aisoc_cost.reports.breakdown import key_names
from aisoc_cost.server.console.access import Member
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import view_of
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import AgainstParameters, FilterParameters, PeriodParameters

router = APIRouter()


@router.get("/costs/change")
def show_change(
    request: Request,
    who: Member,
    app: CurrentApp,
    asked: PeriodParameters,
    against: AgainstParameters,
    filters: FilterParameters,
) -> Response:
    view = view_of(request, who, asked, filters)
    found = change.of(who, view.asked, against, view.filters, app.filer.books)
    days = PeriodRequest(first=found.against.first, last=found.against.last, time_zone=asked.time_zone)
    earlier = replace(view, asked=days)
    return render(request, "change.html", view=view, earlier=earlier, change=found, key_names=key_names(who))
