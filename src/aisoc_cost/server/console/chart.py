"""The geometry of a chart over time. Each state has its own row, so that no bar adds measured money to estimated."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import date

from msgspec import Struct

from aisoc_cost.cost import wording
from aisoc_cost.cost.period import Period, local_today
from aisoc_cost.cost.states import State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.trends.forecast import CostForecast, Outlook

# So that a measured zero, which is a value, shows as a mark where a day without one shows nothing.
_LOWEST_BAR = 2.5
_MOST_LABELS = 7
_WIDEST_BAR, _RANGE_WIDTH = 7, 0.4
_TICKS: dict[State, Callable[[int], str]] = {
    State.MEASURED: wording.dollars,
    State.ESTIMATED: wording.roughly,
    State.NOT_MEASURED: wording.counted,
}


class StateSum(Struct, frozen=True):
    """What a sum has in one state."""

    size: int
    """Its money, or its calls if they were not measured."""
    calls: int
    display: wording.Display

    @classmethod
    def of(cls, sums: Totals, state: State) -> "StateSum":
        if state == State.MEASURED:
            return cls(sums.measured_nano, sums.measured_count, wording.measured(sums))
        if state == State.ESTIMATED:
            return cls(sums.estimated_nano, sums.estimated_count, wording.estimated(sums))
        return cls(sums.unpriced_count, sums.unpriced_count, wording.unpriced(sums))


class Series(Struct, frozen=True):
    """One layer of the stack."""

    name: str
    sums: Mapping[Period, Totals]
    """By day, or by month."""
    href: Callable[[Period, State], str] | None = None
    colour: str = ""
    """A class of the style sheet: `series-0` to `series-5`, or `series-rest`. With none, bars have their state's."""


class Bar(Struct, frozen=True):
    """Lengths are percentages of the plot."""

    left: float
    top: float
    width: float
    height: float
    colour: str
    title: str
    href: str | None


class Row(Struct, frozen=True):
    state: State
    bars: list[Bar]
    ticks: list[tuple[float, str]]


class Chart(Struct, frozen=True):
    rows: list[Row]
    days: list[tuple[float, str]]
    legend: list[Series]


def stacked(period: Period, layers: Sequence[Series]) -> Chart:
    rows = [_row(period, layers, state) for state in State]
    return Chart(rows, _dates(period), [one for one in layers if one.colour])


def running_totals(forecast: CostForecast) -> Chart:
    rows = [
        _running_row(forecast, state, outlook) for state, outlook in sorted(forecast.outlooks.items(), reverse=True)
    ]
    return Chart(rows, _dates(forecast.period), [])


def _running_row(forecast: CostForecast, state: State, outlook: Outlook) -> Row:
    month, top = forecast.period, _round_up(outlook.high_nano)
    today = local_today(month.time_zone)

    def bar(day: date, low: int, high: int, style: str, words: str) -> Bar:
        left, width = _place(month, Period(day, day))
        left, width = (left + width / 2 - _RANGE_WIDTH / 2, _RANGE_WIDTH) if style == "range" else (left, width)
        upper, lower = (round(100 * nano / (top or 1), 2) for nano in (high, low))
        return Bar(
            left, 100 - upper, width, upper - lower, style, f"By {wording.day(day)}, {state} calls: {words}", None
        )

    bars = [
        bar(day, 0, nano, "", _TICKS[state](nano)) if day < today else bar(day, 0, nano, "ahead", wording.roughly(nano))
        for day, nano in outlook.running.items()
    ]
    bars.append(bar(month.last, outlook.low_nano, outlook.high_nano, "range", outlook.display.note))
    return Row(state, bars, _ticks(state, top))


def _ticks(state: State, top: int) -> list[tuple[float, str]]:
    steps = (top, top // 2) if state is State.MEASURED else (top,)
    return [(100 - 100 * step / top, _TICKS[state](step)) for step in steps] if top else [(100, _TICKS[state](0))]


def _dates(period: Period) -> list[tuple[float, str]]:
    """Labels for the axis, at the finest of days, Mondays, months and years that needs only a few."""
    days = period.dates
    scales = (
        ("{0:%a} {0.day}", days),
        ("{0:%b} {0.day}", [day for day in days if day.weekday() == 0]),
        ("{0:%b} {0.year}", [day for day in days if day.day == 1]),
        ("{0.year}", [day for day in days if day.day == day.month == 1]),
    )
    form, marked = next((scale for scale in scales if len(scale[1]) <= 2 * _MOST_LABELS), scales[-1])
    shown = marked[:: math.ceil(len(marked) / _MOST_LABELS)]
    return [(round(100 * ((day - period.first).days + 0.5) / period.days, 2), form.format(day)) for day in shown]


def _row(period: Period, layers: Sequence[Series], state: State) -> Row:
    parts = []
    heights: Counter[Period] = Counter()
    for layer in layers:
        for days, totals in layer.sums.items():
            if (part := StateSum.of(totals, state)).calls:
                parts.append((layer, days, heights[days], part.size, part))
                heights[days] += part.size
    top = _round_up(max(heights.values(), default=0))
    bars = []
    for layer, days, below, size, part in parts:
        whole = max(_LOWEST_BAR, 100 * heights[days] / (top or 1))
        start, share = (below / heights[days], size / heights[days]) if heights[days] else (0, 1)
        left, width = _place(period, days)
        when = wording.day(days.first) if days.days == 1 else f"{days.first:%B %Y}"
        words = f"{part.display.amount} ({wording.counted(part.calls)} {state.replace('_', ' ')})"
        bars.append(
            Bar(
                left=left,
                top=round(100 - whole * (start + share), 2),
                width=width,
                height=round(whole * share, 2),
                colour=layer.colour,
                title=f"{when}{layer.name and ', '}{layer.name}: {words}",
                href=layer.href(days, state) if layer.href else None,
            )
        )
    return Row(state, bars, _ticks(state, top))


def _place(period: Period, days: Period) -> tuple[float, float]:
    """A bar's left edge and its width. A month at the period's edge is narrower."""
    first, last = max(days.first, period.first), min(days.last, period.last)
    slot = 100 * ((last - first).days + 1) / period.days
    width = min(slot * (0.72 if slot > 1 else 0.9), _WIDEST_BAR)
    return round(100 * (first - period.first).days / period.days + (slot - width) / 2, 3), round(width, 3)


def _round_up(value: int) -> int:
    """The top of an axis: a round number whose half is one too."""
    unit: int = 10 ** max(0, len(str(value)) - 2)
    steps = (0, 2, 4, 6, 8, 10, 12, 16, 20, 24, 30, 40, 50, 60, 80, 100)
    return next(unit * step for step in steps if unit * step >= value)
