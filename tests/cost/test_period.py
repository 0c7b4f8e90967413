from datetime import date, datetime

import pytest

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import HOUR, MINUTE
from aisoc_cost.cost.period import Period


@pytest.mark.parametrize(
    ("day", "zone", "length"),
    [
        (date(2026, 3, 29), "Europe/Berlin", 23 * HOUR),
        (date(2026, 10, 25), "Europe/Berlin", 25 * HOUR),
        (date(2026, 3, 8), "America/Havana", 23 * HOUR),
        (date(2026, 10, 4), "Australia/Lord_Howe", 23 * HOUR + 30 * MINUTE),
        (date(2011, 12, 30), "Pacific/Apia", 0),
    ],
)
def test_a_day_is_as_long_as_its_clocks_make_it(day, zone, length):
    period = Period(day, day, zone)
    assert period.end - period.start == length


def test_the_period_before_a_month_is_a_month_and_before_other_days_as_many():
    assert Period.month("2027-03").previous == Period.month("2027-02")
    assert Period(date(2027, 3, 2), date(2027, 3, 8)).previous == Period(date(2027, 2, 23), date(2027, 3, 1))


@pytest.mark.parametrize(
    ("period", "end"),
    [
        (Period(date(2027, 3, 3), date(2027, 3, 3), "Asia/Tokyo"), "2027-03-02T17:00+09:00"),
        (Period(date(2027, 2, 25), date(2027, 3, 3)), "2027-02-24T08:00Z"),
        (Period.month("2027-03"), "2027-02-03T08:00Z"),
        (Period.month("2027-02"), "2027-02-01T00:00Z"),
    ],
)
def test_a_period_under_way_is_compared_only_up_to_the_present_time_of_day(monkeypatch, period, end):
    monkeypatch.setattr(clock, "now", lambda: clock.to_micros(datetime.fromisoformat("2027-03-03T08:00Z")))
    assert clock.to_datetime(period.comparable_end) == datetime.fromisoformat(end)
