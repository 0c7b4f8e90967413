"""The forecast's error, back-tested on made-up histories: `python -m benchmarks.forecast`."""

import random
import statistics
from datetime import date, timedelta

from aisoc_cost.cost.period import Period
from aisoc_cost.cost.projection import MOST_DAYS, project

MONTH = Period.month("2026-10")
WEEK = (1, 1.1, 1.1, 1, 0.9, 0.25, 0.2)
# Each day's scatter, the daily drift of the level, its daily growth, and how many days before the month ran away.
HISTORIES = {
    "steady": (0.15, 0, 0, 0),
    "steady, after a runaway": (0.15, 0, 0, 1),
    "noisy": (0.5, 0, 0, 0),
    "drifting": (0.15, 0.03, 0, 0),
    "growing 1% a day": (0.15, 0, 0.01, 0),
}


def history(chance: random.Random, scatter: float, drift: float, growth: float, runaways: int) -> dict[date, int]:
    level, days = 1e11, {}
    for day in Period(MONTH.first - timedelta(MOST_DAYS), MONTH.last).dates:
        level *= 1 + growth + chance.gauss(0, drift)
        days[day] = round(level * WEEK[day.weekday()] * chance.lognormvariate(0, scatter))
    for day in chance.sample(list(days)[:MOST_DAYS], runaways):
        days[day] += round(15 * level)
    return days


def main() -> None:
    for name, shape in HISTORIES.items():
        histories = [history(random.Random(seed), *shape) for seed in range(1_000)]
        for today in (MONTH.first.replace(day=day) for day in (1, 10, 20)):
            errors, inside = [], 0
            for days in histories:
                basis = {day: nano for day, nano in days.items() if 0 < (today - day).days <= MOST_DAYS}
                ahead = Period(today, MONTH.last).dates
                found = project(basis, ahead, 0)
                miss = abs(found.nano - sum(days[day] for day in ahead))
                errors.append(miss / sum(days[day] for day in MONTH.dates))
                inside += miss <= found.margin
            print(f"{name}, day {today.day}: mean error {statistics.fmean(errors):.1%}, {inside / 1_000:.0%} in range")


if __name__ == "__main__":
    main()
