"""A change in spend in plain words: whether it rose, by how much, and from what."""

from aisoc_cost.cost import causes, wording
from aisoc_cost.cost.causes import Cause, Cell, Cells
from aisoc_cost.cost.models import split
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.totals import Totals

NAMES = {
    Cause.CALLS: "Number of calls",
    Cause.MODEL_MIX: "Models",
    Cause.SERVICE_TIER: "Service tier",
    Cause.TOKENS_PER_CALL: "Size of calls",
    Cause.CACHING: "Caching",
    Cause.PRICE: "Price",
    Cause.COVERAGE: "How calls are priced",
}
# What a fall came from, and what a rise did.
_SOURCES = {
    Cause.CALLS: ("making fewer calls", "making more calls"),
    Cause.MODEL_MIX: ("using cheaper models", "using more expensive models"),
    Cause.SERVICE_TIER: ("using a cheaper tier", "using a more expensive tier"),
    Cause.TOKENS_PER_CALL: ("using fewer tokens in each call", "using more tokens in each call"),
    Cause.CACHING: ("getting more from caches", "getting less from caches"),
    Cause.PRICE: ("paying less for the same tokens, tools included", "paying more for the same tokens, tools included"),
}
_COVERAGE = "calls moving between measured, estimated and not measured, which is no saving or rise"
_MOST_NAMED = 3


def _model(cell: Cell) -> str:
    return split(cell.model)[1] if cell.model else "an unknown model"


def _tier(cell: Cell) -> str:
    return f"the {cell.service_tier or 'standard'} tier"


class Change:
    def __init__(self, before: Cells, after: Cells, parts: dict[Cause, Totals]) -> None:
        """`parts` has the largest first."""
        self._cells, self.parts = (before, after), parts
        self.before, self.after = Totals.sum(before.values()), Totals.sum(after.values())
        self.difference = self.after - self.before

    def source(self, cause: Cause) -> str:
        """What a part of the change came from, such as "making more calls"."""
        if cause == Cause.COVERAGE:
            return _COVERAGE
        if label := {Cause.MODEL_MIX: _model, Cause.SERVICE_TIER: _tier}.get(cause):
            left, joined = causes.shift(*self._cells, label)
            if left and joined:
                return f"moving calls from {_listed(left)} to {_listed(joined)}"
        return _SOURCES[cause][self.parts[cause].rank_nano > 0]

    def explanation(self, cause: Cause) -> str:
        return f"From {self.source(cause)}." if any(self.parts[cause].magnitude) else "No change."

    @property
    def main_cause(self) -> Cause | None:
        """The largest of those that moved the same way as spend. None if no money moved."""
        if not self.difference.magnitude[0]:
            return None
        direction = (self.difference - self.parts[Cause.COVERAGE]).rank_nano
        return next(one for one, part in self.parts.items() if one == Cause.COVERAGE or part.rank_nano * direction > 0)

    @property
    def headline(self) -> str:
        """Measured and estimated money are never added, so where both moved, each has its own amount."""
        change, coverage = self.difference, self.parts[Cause.COVERAGE]
        measured, estimated = change.measured_nano, change.estimated_nano
        if not (measured or estimated):
            return "No priced spend changed."
        if measured * estimated > 0:
            amounts = f"{_amount(change, 'measured')} and an estimated {_amount(change, 'estimated')}"
            return f"Spend {_verb(measured)} by {amounts}."
        moves = sorted({"measured": measured, "estimated": estimated}.items(), key=lambda move: -abs(move[1]))
        both = ", and ".join(f"{state} spend {_verb(by)} by {_amount(change, state)}" for state, by in moves if by)
        real = change - coverage
        # Where the two went opposite ways, say which won, unless calls mostly just went from one state to the other.
        if measured and estimated and real.rank_nano and real.magnitude >= coverage.magnitude:
            return f"Spend {_verb(real.rank_nano)}: {both}."
        return f"{both}.".capitalize()

    @property
    def reason(self) -> str:
        """With the main cause's amount only where that is a plain share of a change in one state."""
        if (cause := self.main_cause) is None:
            return ""
        change, part = self.difference, self.parts[cause]
        moved = [state for state in ("measured", "estimated") if _amount(change, state) or _amount(part, state)]
        if len(moved) > 1 or not change.rank_nano or not 0 < part.rank_nano / change.rank_nano <= 1:
            return f"The main cause was {self.source(cause)}."
        share = "All" if part.rank_nano == change.rank_nano else _amount(part, moved[0])
        return f"{share} of that came from {self.source(cause)}."

    @property
    def unseen(self) -> str:
        now, then = self.after.unpriced_count, self.before.unpriced_count
        return (
            f"This cannot see {wording.counted(now, 'unpriced call')} now, and {then:,} before." if now + then else ""
        )


def _verb(difference: NanoUsd) -> str:
    return "rose" if difference > 0 else "fell"


def _amount(change: Totals, state: str) -> str:
    measured, estimated, _ = wording.changes(change)
    return (measured if state == "measured" else estimated).amount.lstrip("▲▼ ")


def _listed(names: list[str]) -> str:
    return " and ".join(names) if len(names) < _MOST_NAMED else wording.first_few(names, _MOST_NAMED - 1)
