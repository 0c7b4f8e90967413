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
    earlier: Period
    before: Totals
    now: Totals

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
            words += f". Coverage changed too: {share:.0f}% of the calls, against {earlier_share:.0f}%"
        return words


def read(who: Principal, period: Period, filters: Filters, now: Totals) -> Trend:
    earlier = period.comparable
    return Trend(earlier, breakdown.total(who, earlier, filters), now)


def of_average(now: Average, before: Average) -> str:
    if now.nano is None or before.nano is None:
        return ""
    return _change(now.nano, before.nano, wording.per_run(before).amount)


def _change(now: int, before: int, shown: str) -> str:
    if now == before:
        return "No change"
    percent = 100 * abs(now - before) / before if before else None
    size = "" if percent is None else " under 1%" if percent < 1 else f" {percent:,.0f}%"
    return f"{'Up' if now > before else 'Down'}{size} from {shown}"
