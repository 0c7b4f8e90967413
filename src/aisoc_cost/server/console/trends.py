"""Why spend changed, the month's forecast, and alerts."""

from fastapi import APIRouter, Response
from msgspec.structs import replace

from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.reports import change
from aisoc_cost.reports.breakdown import key_names
from aisoc_cost.server.console import chart
from aisoc_cost.server.console.access import Member, Reader
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import view_of
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import AgainstParameters, FilterParameters, PeriodParameters
from aisoc_cost.trends import alerts, forecast

router = APIRouter()


@router.get("/costs/change")
def show_change(
    who: Member, app: CurrentApp, asked: PeriodParameters, against: AgainstParameters, filters: FilterParameters
) -> Response:
    view = view_of(who, asked, filters)
    found = change.of(who, view.asked, against, view.filters, app.filer.books)
    days = PeriodRequest(first=found.against.first, last=found.against.last, time_zone=asked.time_zone)
    earlier = replace(view, asked=days)
    return render("change.html", view=view, earlier=earlier, change=found, key_names=key_names(who))


@router.get("/costs/forecast")
def show_forecast(who: Member) -> Response:
    found = forecast.of(who)
    return render("forecast.html", forecast=found, chart=chart.running_totals(found))


@router.get("/alerts")
def list_alerts(who: Reader) -> Response:
    return render("alerts.html", alerts=alerts.listed(who), kinds=alerts.KINDS, zone=who.time_zone())
