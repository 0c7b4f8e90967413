"""The funnel of the runs that started in the last hours or days, or in any period."""

from typing import Literal, NamedTuple

from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, HOUR
from aisoc_cost.cost.period import Period, PeriodRequest
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.read import funnel
from aisoc_cost.ledger.tenants import time_zone_of

Recent = Literal["1h", "24h", "7d", "30d"]
LENGTHS: dict[Recent, int] = {"1h": HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}


class FunnelReport(NamedTuple):
    funnel: funnel.Funnel
    recent: Recent | None
    period: Period | None
    """Set in place of `recent` if days were named."""


def read(db: Connection, tenant_id: int, recent: Recent | None, asked: PeriodRequest) -> FunnelReport:
    if period := asked.given(time_zone_of(db, tenant_id)):
        if recent:
            raise UserError("Give either `period` or the days, and not both.")
        return FunnelReport(funnel.read(db, tenant_id, period.start, period.end), None, period)
    recent, now = recent or "24h", clock.now()
    # A sender's clock may run ahead, and its runs must not go missing.
    return FunnelReport(funnel.read(db, tenant_id, now - LENGTHS[recent], now + DAY), recent, None)
