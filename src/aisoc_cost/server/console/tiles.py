"""How a sum differs from that of the period before, in the words of a tile."""

from msgspec import Struct

from aisoc_cost.cost import wording
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.states import State
from aisoc_cost.cost.totals import Average, Totals
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports import breakdown
from aisoc_cost.server.console.chart import StateSum

# A state's share of the calls must move by this many percentage points before a tile remarks on it.
COVERAGE_POINTS = 2


class Trend(Struct, frozen=True):
    period: Period
    before: Totals
    """No calls, if the ledger began too late for a comparison."""
    now: Totals
    lacks_history: bool

    @property
    def sentence(self) -> str:
        earlier = self.period.comparable
        if self.lacks_history:
            return "The calls do not go back far enough to compare with the period before."
        if not self.before.calls:
            return f"There were no calls in {earlier.label} to compare with."
        is_cut = self.period.comparable_end < earlier.end and earlier.days < 7
        days = earlier.label + (", up to this time of day" if is_cut else "")
        state = State.ESTIMATED if self.now.estimated_nano > self.now.measured_nano else State.MEASURED
        now, before = StateSum.of(self.now, state), StateSum.of(self.before, state)
        if not (now.calls and before.size):
            return f"The changes below are from {days}."
        change = "the same as in" if now.size == before.size else f"{_size(now.size, before.size).lower()} on"
        return f"{state.capitalize()} spend is {change} {days}."

    def of_calls(self) -> str:
        return _change(self.now.calls, self.before.calls, f"{self.before.calls:,}") if self.before.calls else ""

    def of_state(self, state: State) -> str:
        now, before = StateSum.of(self.now, state), StateSum.of(self.before, state)
        if not now.calls or not self.before.calls:
            return ""
        shown = wording.counted(before.calls) if state == State.NOT_MEASURED else before.display.amount
        words = _change(now.size, before.size, shown) if before.calls else "Up from none"
        share, earlier_share = 100 * now.calls / self.now.calls, 100 * before.calls / self.before.calls
        if abs(share - earlier_share) >= COVERAGE_POINTS:
            words += f". It has {share:.0f}% of the calls, and had {earlier_share:.0f}%"
        return words


def read(who: Principal, period: Period, filters: Filters, now: Totals) -> Trend:
    before = breakdown.total_before(who, period, filters)
    return Trend(period, before or Totals(), now, before is None)


def of_average(now: Average, before: Average) -> str:
    if now.nano is None or before.nano is None:
        return ""
    return _change(now.nano, before.nano, wording.per_run(before).amount)


def _change(now: int, before: int, shown: str) -> str:
    return "No change" if now == before else f"{_size(now, before)} from {shown}"


def _size(now: int, before: int) -> str:
    return ("Up" if now > before else "Down") + (f" {wording.percent(abs(now - before) / before)}" if before else "")
