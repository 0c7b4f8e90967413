"""The daily chart's geometry: a row for each state, so that no bar adds measured money to estimated."""

from collections.abc import Callable
from datetime import date

from msgspec import Struct

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.states import State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.read.dashboard import Dashboard

# So that a measured zero, which is a value, shows as a mark where a day without one shows nothing.
_LOWEST_BAR = 2.5
_LABELS = 4


class Bar(Struct, frozen=True):
    """Lengths are percentages of the plot."""

    day: date
    left: float
    height: float
    display: wording.Display


class Row(Struct, frozen=True):
    state: State
    bars: list[Bar]
    ticks: list[tuple[float, str]]


class Chart(Struct, frozen=True):
    rows: list[Row]
    bar_width: float
    days: list[tuple[float, date]]


def daily(board: Dashboard) -> Chart:
    first = board.window.first_day
    count = max(board.window.days, board.days[-1][0] - first + 1)
    slot = 100 / count
    width = min(slot * (0.72 if count <= 90 else 0.9), 7)

    def row(
        state: State,
        size: Callable[[Totals], tuple[int, int]],
        describe: Callable[[Totals], wording.Display],
        tick: Callable[[int], str],
    ) -> Row:
        days = [(day, size(totals)[0], totals) for day, totals in board.days if size(totals)[1]]
        top = _round_up(max((value for _, value, _ in days), default=0))
        bars = [
            Bar(
                clock.to_date(day),
                round((day - first + 0.5) * slot - width / 2, 3),
                round(max(_LOWEST_BAR, 100 * value / (top or 1)), 2),
                describe(totals),
            )
            for day, value, totals in days
        ]
        steps = (top, top // 2) if state is State.MEASURED else (top,)
        return Row(state, bars, [(100 - 100 * step / top, tick(step)) for step in steps] if top else [(100, tick(0))])

    rows = [
        row(State.MEASURED, lambda t: (t.measured_nano, t.measured_count), wording.measured, wording.dollars),
        row(State.ESTIMATED, lambda t: (t.estimated_nano, t.estimated_count), wording.estimated, wording.roughly),
        row(State.NOT_MEASURED, lambda t: (t.unpriced_count,) * 2, wording.unpriced, wording.counted),
    ]
    labelled = sorted({round(index * (count - 1) / _LABELS) for index in range(_LABELS + 1)})
    return Chart(rows, round(width, 3), [(round((i + 0.5) * slot, 2), clock.to_date(first + i)) for i in labelled])


def _round_up(value: int) -> int:
    """The top of an axis: a round number whose half is one too."""
    unit: int = 10 ** max(0, len(str(value)) - 2)
    steps = (0, 2, 4, 6, 8, 10, 12, 16, 20, 24, 30, 40, 50, 60, 80, 100)
    return next(unit * step for step in steps if unit * step >= value)
