"""The pages for the month's forecast and for alerts."""

from fastapi import APIRouter, Request, Response

from aisoc_cost.ledger.tenants import time_zone_of
from aisoc_cost.server.console.access import Viewer
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.trends import alerts, forecast

router = APIRouter()


@router.get("/costs/forecast")
def show_forecast(request: Request, key: Viewer, app: CurrentApp) -> Response:
    with app.database.read() as db:
        return render(request, "forecast.html", forecast=forecast.read(db, key.tenant_id, None, {}))


@router.get("/alerts")
def list_alerts(request: Request, key: Viewer, app: CurrentApp) -> Response:
    with app.database.read() as db:
        found, zone = alerts.raised(db, key.tenant_id), time_zone_of(db, key.tenant_id)
    return render(request, "alerts.html", alerts=found, kinds=alerts.KINDS, zone=zone)
