"""The funnel of the runs that started in the last hours or days, or in any period."""

from typing import Literal, NamedTuple

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, HOUR, Micros
from aisoc_cost.cost.period import Period, PeriodRequest
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read import funnel

Recent = Literal["1h", "24h", "7d", "30d"]
LENGTHS: dict[Recent, int] = {"1h": HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}


class FunnelReport(NamedTuple):
    funnel: funnel.Funnel
    recent: Recent | None
    period: Period | None
    """Set in place of `recent` if days were named."""


def of(who: Principal, recent: Recent | None, asked: PeriodRequest) -> FunnelReport:
    if period := asked.given(who.time_zone()):
        if recent:
            raise UserError("Give either `period` or the days, and not both.")
        return FunnelReport(between(who, period.start, period.end), None, period)
    recent, now = recent or "24h", clock.now()
    # A sender's clock may run ahead, and its runs must not go missing.
    return FunnelReport(between(who, now - LENGTHS[recent], now + DAY), recent, None)


def between(who: Principal, since: Micros | None, until: Micros | None, **only: str | None) -> funnel.Funnel:
    """`only` has the filters of `ledger.runs.page`."""
    with who.read() as db:
        return funnel.read(db, who.tenant_id, since, until, **only)
