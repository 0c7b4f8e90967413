"""A period: whole days in a time zone. Every route, page and command that has one gets it from here."""

import calendar
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from msgspec import Struct

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import Micros
from aisoc_cost.errors import UserError

DEFAULT_DAYS = 30
MAX_DAYS = 36_500
EARLIEST, LATEST = date(1900, 1, 1), date(2200, 1, 1)


@cache
def zone_names() -> list[str]:
    # Some systems list `localtime`, which would mean another zone on each machine.
    return sorted(available_timezones() - {"localtime"})


@cache
def _zones_by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in zone_names()}


def check_zone(typed: str) -> str:
    """The zone's name as the time zone database spells it."""
    name = "UTC" if typed == "UTC" else _zones_by_lower_case().get(typed.strip().lower().replace(" ", "_"))
    if name is None:
        raise UserError(f"{typed[:60]!r} is not a time zone. Use a name such as Europe/Berlin.")
    return name


def local_datetime(instant: Micros, time_zone: str) -> datetime:
    return clock.to_datetime(instant).astimezone(ZoneInfo(time_zone))


def local_date(instant: Micros, time_zone: str) -> date:
    return local_datetime(instant, time_zone).date()


def local_today(time_zone: str) -> date:
    return local_date(clock.now(), time_zone)


def midnight(day: date, time_zone: str) -> Micros:
    """The first instant of a day, even where the clocks skip or repeat its midnight."""
    return clock.to_micros(datetime.combine(day, time(), ZoneInfo(time_zone)))


def calendar_parts(
    since: Micros, until: Micros, time_zone: str, unit: Literal["day", "month"]
) -> Iterator[tuple[date, Micros, Micros]]:
    """Cut a stretch of time at each local day or month. Gives the first day, the start and the end of each part."""
    day = local_date(since, time_zone)
    day = day.replace(day=1) if unit == "month" else day
    while since < until:
        following = day + timedelta(days=_days_in_month(day) if unit == "month" else 1)
        end = min(until, midnight(following, time_zone))
        if end > since:
            yield day, since, end
            since = end
        day = following


class Period(Struct, frozen=True):
    first: date
    last: date
    """Included."""
    time_zone: str = "UTC"

    @classmethod
    def last_days(cls, days: int, time_zone: str = "UTC") -> "Period":
        today = local_today(time_zone)
        return cls(today - timedelta(days=days - 1), today, time_zone)

    @classmethod
    def month_of(cls, day: date, time_zone: str = "UTC") -> "Period":
        return cls(day.replace(day=1), day.replace(day=_days_in_month(day)), time_zone)

    @classmethod
    def month(cls, name: str, time_zone: str = "UTC") -> "Period":
        try:
            first = date.fromisoformat(f"{name}-01")
        except ValueError:
            raise UserError(f"{name[:20]!r} is not a month. Write it as 2026-12.") from None
        return cls.month_of(_in_range(first), time_zone)

    @property
    def start(self) -> Micros:
        return midnight(self.first, self.time_zone)

    @property
    def end(self) -> Micros:
        """Excluded."""
        return midnight(self.last + timedelta(days=1), self.time_zone)

    @property
    def days(self) -> int:
        return (self.last - self.first).days + 1

    @property
    def dates(self) -> list[date]:
        return [self.first + timedelta(days=offset) for offset in range(self.days)]

    @property
    def is_past(self) -> bool:
        return self.end <= clock.now()

    @property
    def is_month(self) -> bool:
        return self == Period.month_of(self.first, self.time_zone)

    @property
    def previous(self) -> "Period":
        """The month before a month, and otherwise as many days, ending the day before."""
        last = self.first - timedelta(days=1)
        if self.is_month:
            return Period.month_of(last, self.time_zone)
        return Period(last - timedelta(days=self.days - 1), last, self.time_zone)

    @property
    def comparable(self) -> "Period":
        """The period before. If this one has days to come, only as many days of that as this one has had."""
        earlier, today = self.previous, local_today(self.time_zone)
        if not self.first <= today < self.last:
            return earlier
        return Period(earlier.first, min(earlier.last, earlier.first + (today - self.first)), self.time_zone)

    @property
    def comparable_end(self) -> Micros:
        """Where to cut `comparable` off. If this period is under way, that is at the present time of day."""
        earlier, now = self.comparable, local_datetime(clock.now(), self.time_zone)
        if self.is_past or now.date() - self.first != earlier.last - earlier.first:
            return earlier.end
        return clock.to_micros(datetime.combine(earlier.last, now.timetz()))

    @property
    def label(self) -> str:
        first, last = self.first, self.last
        if first == last:
            return f"{last:%b} {last.day}, {last.year}"
        year = f", {first.year}" if first.year != last.year else ""
        month = f"{last:%b} " if year or first.month != last.month else ""
        return f"{first:%b} {first.day}{year} – {month}{last.day}, {last.year}"

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.time_zone})"


class PeriodRequest(Struct, frozen=True):
    """A period as someone asked for it. It needs the tenant's time zone to become one."""

    window_days: int | None = None
    month: str | None = None
    first: date | None = None
    last: date | None = None
    time_zone: str | None = None

    def resolve(self, tenant_zone: str, default_days: int = DEFAULT_DAYS) -> Period:
        return self.given(tenant_zone) or Period.last_days(default_days, self.zone(tenant_zone))

    def zone(self, tenant_zone: str) -> str:
        return tenant_zone if self.time_zone is None else check_zone(self.time_zone)

    def given(self, tenant_zone: str) -> Period | None:
        """None if no days were named. A first day alone runs until today."""
        zone = self.zone(tenant_zone)
        if sum(way is not None for way in (self.window_days, self.month, self.first or self.last)) > 1:
            raise UserError("Give the period in one way: a number of days, a month, or `from` and `to`.")
        if self.window_days is not None:
            return Period.last_days(self.window_days, zone)
        if self.month is not None:
            return Period.month(self.month, zone)
        if self.first is None:
            if self.last is not None:
                raise UserError("`to` needs `from`, the period's first day.")
            return None
        period = Period(_in_range(self.first), _in_range(self.last or local_today(zone)), zone)
        if period.days < 1:
            raise UserError(f"`from` ({period.first}) is after `to` ({period.last}).")
        return period


def _days_in_month(day: date) -> int:
    return calendar.monthrange(day.year, day.month)[1]


def _in_range(day: date) -> date:
    if not EARLIEST <= day < LATEST:
        raise UserError(f"A period must lie between the years {EARLIEST.year} and {LATEST.year}, and {day} does not.")
    return day
