"""Projecting a daily amount: each day to come is expected to be like the same weekday in recent weeks."""

import math
import statistics
from collections.abc import Mapping, Sequence
from datetime import date

from msgspec import Struct

from aisoc_cost.cost.money import NanoUsd

FEWEST_DAYS, MOST_DAYS = 7, 28
# A team's level of spend drifts as well as scattering, so the range allows for this share of what is to come.
DRIFT = 0.1
STANDARD_DEVIATIONS = 2
# A spike is more than this many times the usual day.
SPIKE_TIMES = 3
# With spikes on more than this share of the days, they are a habit, and are expected to go on.
RARE = 0.1


class Projection(Struct, frozen=True):
    expected: dict[date, NanoUsd]
    """What each day to come has still to spend."""
    margin: NanoUsd
    spikes: list[date]
    """The days of the history that were taken to be one-offs, and so count as usual days."""

    @property
    def nano(self) -> NanoUsd:
        return sum(self.expected.values())


def usual_day(spent: Mapping[date, NanoUsd], like: date) -> date | None:
    """Of the other days, the median one, or the median of the same weekdays if that cost more."""
    others = sorted((day for day in spent if day != like), key=spent.__getitem__)
    alike = [day for day in others if day.weekday() == like.weekday()]
    return max((days[len(days) // 2] for days in (others, alike) if days), key=spent.__getitem__, default=None)


def _rare_spikes(history: Mapping[date, NanoUsd]) -> dict[date, NanoUsd]:
    """Each with what a usual day cost."""
    active = {day: nano for day, nano in history.items() if nano}
    usual = {day: active[usual_day(active, day) or day] for day in active}
    spikes = {day: nano for day, nano in usual.items() if history[day] > SPIKE_TIMES * nano}
    return spikes if len(spikes) <= math.ceil(RARE * len(history)) else {}


def project(history: Mapping[date, NanoUsd], ahead: Sequence[date], spent_today: NanoUsd) -> Projection:
    """`history` has every one of at least FEWEST_DAYS whole days in a row. `ahead` begins with today."""
    spikes = _rare_spikes(history)
    history = {**history, **spikes}
    usual = [statistics.fmean(nano for day, nano in history.items() if day.weekday() == index) for index in range(7)]
    expected = {day: round(usual[day.weekday()]) for day in ahead}
    expected[ahead[0]] = max(0, expected[ahead[0]] - spent_today)
    unusual = [nano - usual[day.weekday()] for day, nano in history.items()]
    if len(history) >= 2 * FEWEST_DAYS:
        variance = sum(nano**2 for nano in unusual) / (len(history) - 7)
    else:
        # With one week, the rhythm cannot be told from chance.
        variance = statistics.variance(history.values())
    # The days themselves scatter, and so do the means that stand in for them.
    scatter = STANDARD_DEVIATIONS * math.sqrt(variance * len(ahead) * (1 + len(ahead) / len(history)))
    # A trend is too often chance to be built into the figure, so the range allows for its going on.
    slope = statistics.linear_regression([day.toordinal() for day in history], unusual).slope
    trend = abs(slope) * len(ahead) * (len(history) + len(ahead)) / 2
    return Projection(expected, round(math.hypot(scatter, DRIFT * sum(expected.values()) + trend)), sorted(spikes))
