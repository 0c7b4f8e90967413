"""Instants are microseconds since 1970, and days are whole UTC days since then."""

import time
from datetime import UTC, date, datetime, timedelta

Micros = int
Day = int

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# How far another machine's clock may be from ours.
CLOCK_SKEW = 5 * MINUTE
# Later than any instant.
NEVER = 2**62

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)


def now() -> Micros:
    return time.time_ns() // 1000


def today() -> Day:
    return now() // DAY


def to_micros(moment: datetime) -> Micros:
    """A time with no zone is taken as UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _TICK


def to_datetime(micros: Micros) -> datetime:
    return _EPOCH + micros * _TICK


def to_day(day: date) -> Day:
    return (day - _EPOCH.date()).days


def to_date(day: Day) -> date:
    return _EPOCH.date() + timedelta(days=day)


def written(micros: Micros) -> str:
    return f"{to_datetime(micros):%Y-%m-%d %H:%M:%S} UTC"
