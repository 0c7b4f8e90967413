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


class Projection(Struct, frozen=True):
    expected: dict[date, NanoUsd]
    """What each day to come has still to spend."""
    margin: NanoUsd

    @property
    def nano(self) -> NanoUsd:
        return sum(self.expected.values())


def project(history: Mapping[date, NanoUsd], ahead: Sequence[date], spent_today: NanoUsd) -> Projection:
    """`history` has every one of at least FEWEST_DAYS whole days in a row. `ahead` begins with today."""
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
    return Projection(expected, round(math.hypot(scatter, DRIFT * sum(expected.values()) + trend)))
