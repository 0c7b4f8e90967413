"""What this month will have cost by its end, and the day on which each cap would be reached."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.budgets import status
from aisoc_cost.budgets.rule import Amount
from aisoc_cost.budgets.standing import Standing
from aisoc_cost.cost import wording
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.period import Period, PeriodRequest, local_today, midnight
from aisoc_cost.cost.projection import FEWEST_DAYS, MOST_DAYS, Projection, project
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import Query, by_value, totals
from aisoc_cost.ledger.tenants import time_zone_of
from aisoc_cost.reports.breakdown import by_key_id

# Under a budget for each user or key, only those who have used most of theirs.
ALLOWANCES = 5
_DAY, _DAY_SECONDS = timedelta(days=1), 86_400


class Outlook(Struct, frozen=True):
    """One kind of money at the month's end."""

    expected_nano: NanoUsd
    low_nano: NanoUsd
    high_nano: NanoUsd

    @classmethod
    def of(cls, spent: NanoUsd, rest: Projection) -> "Outlook":
        return cls(spent + rest.nano, spent + max(0, rest.nano - rest.margin), spent + rest.nano + rest.margin)

    @property
    def display(self) -> wording.Display:
        return wording.forecast(self.expected_nano, self.low_nano, self.high_nano)


class CapDate(Struct, frozen=True):
    standing: Standing
    day: date | None
    """None if it would not be reached this month."""

    @property
    def when(self) -> str:
        if self.standing.state == "deterministic_only":
            return "It has been reached"
        return f"About {Period(self.day, self.day).label}" if self.day else "Not this month"


class Forecast(Struct, frozen=True):
    month: Period
    so_far: Totals
    basis: Period | None = None
    """The days that it goes by. None if there is no forecast."""
    seen: Totals = Totals()
    """The calls of those days."""
    measured: Outlook | None = None
    estimated: Outlook | None = None
    caps: list[CapDate] = []

    @property
    def display(self) -> wording.Display:
        lead = self.measured or self.estimated
        if lead is None:
            return wording.Display(wording.DASH, self.explanation)
        more = f" · {self.estimated.display.amount} more at list price" if self.measured and self.estimated else ""
        return replace(lead.display, note=lead.display.note + more)

    @property
    def explanation(self) -> str:
        if self.basis is None:
            return f"There is no forecast, because it needs {FEWEST_DAYS} whole days of calls to go by."
        if not (self.measured or self.estimated):
            return f"There is no forecast, because no call in {self.basis.label} has a price."
        priced = wording.counted(self.seen.calls - self.seen.unpriced_count, "priced call")
        unseen = f"{wording.counted(self.seen.unpriced_count, 'unpriced call')} in those days"
        return (
            f"This is an estimate from the same weekdays in {self.basis.label}, which had {priced}."
            f" It cannot see {unseen}, nor {self.so_far.unpriced_count:,} so far this month."
        )


def of(who: Principal, time_zone: str | None = None, filters: Filters | None = None, *, caps: bool = True) -> Forecast:
    """Caps cover other people's calls too, so someone who sees only their own gets none."""
    with who.read_own() as db:
        filters = who.query(None, by_key_id(db, who, filters or {})).filters
        return read(db, who.tenant_id, time_zone, filters, caps=caps and who.only_user is None)


def read(db: Connection, tenant_id: int, time_zone: str | None, filters: Filters, *, caps: bool = True) -> Forecast:
    zone = PeriodRequest(time_zone=time_zone).zone(time_zone_of(db, tenant_id))
    today = local_today(zone)
    month = Period.month_of(today, zone)
    query = Query.over(tenant_id, month, filters)
    days = _days(db, query, today)
    so_far = Totals.sum(sums for day, sums in days.items() if day >= month.first)
    if (basis := _basis(db, query, days, today)) is None:
        return Forecast(month, so_far)
    seen, ahead = Totals.sum(days[day] for day in basis.dates), Period(today, month.last).dates

    def outlook(money: str, count: str) -> Outlook | None:
        amounts = {day: getattr(sums, money) for day, sums in days.items()}
        rest = project({day: amounts[day] for day in basis.dates}, ahead, amounts[today])
        return Outlook.of(getattr(so_far, money), rest) if getattr(seen + so_far, count) else None

    if seen.calls == seen.unpriced_count:
        return Forecast(month, so_far, basis, seen)
    outlooks = outlook("measured_nano", "measured_count"), outlook("estimated_nano", "estimated_count")
    return Forecast(
        month, so_far, basis, seen, *outlooks, caps=list(cap_dates(db, tenant_id)) if caps and not filters else []
    )


def cap_dates(db: Connection, tenant_id: int) -> Iterator[CapDate]:
    """For each hard cap on money that has enough days of spend to go by, over a window of a day or longer."""
    for summary in status.overview(db, tenant_id):
        caps = summary.budget.caps
        if caps.hard_nano is None or (caps.window == "rolling" and caps.window_seconds < _DAY_SECONDS):
            continue
        today = local_today(zone := caps.time_zone or "UTC")
        for standing in summary.standings[:ALLOWANCES]:
            query = replace(standing.query, time_zone=zone)
            days = _days(db, query, today, caps.window_seconds // _DAY_SECONDS)
            if basis := _basis(db, query, days, today):
                spent = {day: Amount.of(sums).nano for day, sums in days.items()}
                yield CapDate(standing, _reached_on(standing, caps.hard_nano, spent, basis))


def _reached_on(standing: Standing, cap: NanoUsd, spent: dict[date, NanoUsd], basis: Period) -> date | None:
    today, caps = basis.last + _DAY, standing.allowance.budget.caps
    if standing.used.nano >= cap:
        return today
    ahead = Period(today, Period.month_of(today).last).dates
    for day, nano in project({day: spent[day] for day in basis.dates}, ahead, spent[today]).expected.items():
        spent[day] = spent.get(day, 0) + nano
        length = {"day": 1, "week": day.isoweekday(), "month": day.day}.get(
            caps.window, caps.window_seconds // _DAY_SECONDS
        )
        if sum(spent[day - back * _DAY] for back in range(length)) >= cap:
            return day
    return None


def _days(db: Connection, query: Query, today: date, back: int = 0) -> dict[date, Totals]:
    """Every day that a forecast can need, up to today."""
    period = Period(today - max(back, MOST_DAYS, today.day) * _DAY, today, query.time_zone)
    found = by_value(db, query.during(period), "day")
    return {day: found.get(f"{day}", Totals()) for day in period.dates}


def _basis(db: Connection, query: Query, days: Mapping[date, Totals], today: date) -> Period | None:
    """Up to four weeks, ending yesterday. The days before the first call ever made are no sign of low spend."""
    first = today - MOST_DAYS * _DAY
    if not totals(db, replace(query, since=None, until=midnight(first, query.time_zone))).calls:
        first = min((day for day, sums in days.items() if sums.calls), default=today)
    return Period(first, today - _DAY, query.time_zone) if (today - first).days >= FEWEST_DAYS else None
