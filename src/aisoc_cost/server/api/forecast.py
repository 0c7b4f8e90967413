"""The month's forecast, and alerts."""

from typing import Annotated

from fastapi import APIRouter, Query

from aisoc_cost.budgets import alerts, forecast
from aisoc_cost.budgets.forecast_shapes import CostForecast
from aisoc_cost.budgets.shapes import TenantEvent
from aisoc_cost.server.api.access import Reader
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import FilterParameters

router = APIRouter(tags=["costs"])


@router.get("/costs/forecast")
def get_forecast(key: Reader, app: CurrentApp, filters: FilterParameters, time_zone: str | None = None) -> CostForecast:
    """This month's cost at its end, and the day on which each cap would be reached."""
    with app.database.read() as db:
        return CostForecast.of(forecast.read(db, key.tenant_id, time_zone, filters))


@router.get("/alerts")
def list_alerts(key: Reader, app: CurrentApp, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> list[TenantEvent]:
    """Spikes, runaway runs and forecasts over a cap. The newest come first."""
    with app.database.read() as db:
        return list(map(TenantEvent.of, alerts.raised(db, key.tenant_id, limit)))
