"""The pages for the month's forecast and for alerts."""

from fastapi import APIRouter, Request, Response

from aisoc_cost.server.console import chart
from aisoc_cost.server.console.access import Member, Viewer
from aisoc_cost.server.console.pages import render
from aisoc_cost.trends import alerts, forecast

router = APIRouter()


@router.get("/costs/forecast")
def show_forecast(request: Request, who: Member) -> Response:
    found = forecast.of(who)
    return render(request, "forecast.html", forecast=found, chart=chart.running_totals(found))


@router.get("/alerts")
def list_alerts(request: Request, who: Viewer) -> Response:
    return render(request, "alerts.html", alerts=alerts.listed(who), kinds=alerts.KINDS, zone=who.time_zone())
