"""Where an allowance stands against its caps, and the words for it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.budgets.policy import RUN, Allowance, Budget
from aisoc_cost.budgets.rule import Amount
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import CLOCK_SKEW, SECOND, Micros
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import budgets
from aisoc_cost.ledger.buckets import QUARTER, floor
from aisoc_cost.ledger.read.query import Query, by_value, totals

BudgetState = Literal["ok", "soft", "deterministic_only"]
STATES: tuple[BudgetState, ...] = get_args(BudgetState)


class Standing(Struct, frozen=True):
    allowance: Allowance
    now: Micros
    spent: Totals

    @property
    def used(self) -> Amount:
        return Amount.of(self.spent)

    @property
    def query(self) -> Query:
        budget = self.allowance.budget
        whole = window(budget, self.now)
        return whole.where(budget.dimension, [self.allowance.value]) if budget.dimension else whole

    @property
    def past_soft_cap(self) -> bool:
        soft = self.allowance.budget.caps.soft_nano
        return soft is not None and self.used.nano >= soft

    @property
    def state(self) -> BudgetState:
        if self.used.reaches(self.allowance.budget.caps):
            return "deterministic_only"
        return "soft" if self.past_soft_cap else "ok"

    @property
    def share_used(self) -> float:
        """Of the cap that it is nearest to. The soft cap stands in where there is no hard cap on money."""
        caps, used = self.allowance.budget.caps, self.used
        money = caps.soft_nano if caps.hard_nano is None else caps.hard_nano
        pairs = ((used.nano, money), (used.tokens, caps.hard_tokens))
        return max((amount / cap if cap else 1 for amount, cap in pairs if cap is not None), default=0)

    def lifts_at(self, db: Connection) -> Micros | None:
        """When a tripped cap will lift if nothing more is spent. None if only a higher cap would lift it."""
        caps = self.allowance.budget.caps
        if self.state != "deterministic_only" or self.allowance.budget.dimension == RUN or Amount().reaches(caps):
            return None
        start, end = caps.span(self.now)
        if end is not None:
            return end
        query, starts = self.query, range(start, horizon(self.now) + 2 * caps.step, caps.step)

        def has_room(since: Micros) -> bool:
            return not Amount.of(totals(db, replace(query, since=since))).reaches(caps)

        return starts[bisect_left(starts, True, key=has_room)] + caps.window_seconds * SECOND

    def sentence(self, lifts_at: Micros | None) -> str:
        caps, used = self.allowance.budget.caps, self.used
        if caps.hard_nano is not None and used.reaches(caps) == "hard_cap":
            where = f"has reached its hard cap of {wording.dollars(caps.hard_nano)}"
        elif used.reaches(caps):
            where = f"has reached its cap of {caps.hard_tokens:,} hosted tokens, with {used.tokens:,} used"
        elif caps.soft_nano is not None and self.past_soft_cap:
            where = f"has reached its soft cap of {wording.dollars(caps.soft_nano)}"
        else:
            where = "is under its caps"
        floors = f", and {wording.floors(self.spent)}" if self.spent.floor_count else ""
        words = f"{self.allowance.title} {where}. Spend: {wording.display(self.spent)}{floors}."
        if self.state != "deterministic_only":
            return words
        if lifts_at:
            return f"{words} It lifts at {clock.to_datetime(lifts_at):%Y-%m-%dT%H:%M:%SZ}."
        when = "for a new run" if self.allowance.budget.dimension == RUN else "when the cap is raised"
        return f"{words} It lifts {when}."


def horizon(now: Micros) -> Micros:
    """Spend that is dated later than this came from a wrong clock. It counts once its time comes, and not before."""
    return floor(now + CLOCK_SKEW, QUARTER) + QUARTER


def window(budget: Budget, now: Micros) -> Query:
    """The tenant's calls in a budget's window. A run has its whole life."""
    if budget.dimension == RUN:
        return Query(budget.tenant_id, budgeted=True)
    return Query(budget.tenant_id, budget.caps.span(now)[0], horizon(now), budgeted=True)


def read(db: Connection, allowances: Iterable[Allowance], now: Micros) -> list[Standing]:
    """In the order given. A tenant's allowances that share a dimension and a window share one query."""
    spent = dict.fromkeys(allowances, Totals())
    together = defaultdict(list)
    for one in spent:
        together[one.budget.dimension, window(one.budget, now).since].append(one)
    for (dimension, _), group in together.items():
        query = window(group[0].budget, now)
        if dimension:
            found = by_value(db, query.where(dimension, {one.value for one in group}), dimension)
        else:
            found = {None: totals(db, query)}
        spent |= {one: found[one.value] for one in group if one.value in found}
    return [Standing(one, now, sums) for one, sums in spent.items()]


def of_budgets(db: Connection, wanted: Collection[Budget], now: Micros) -> list[Standing]:
    """A budget for each user or key has a standing for all who spent in its window or are marked as over a cap."""
    found = read(db, [Allowance(budget, budget.value) for budget in wanted if not budget.is_for_each], now)
    for budget in wanted:
        if budget.is_for_each and budget.dimension:
            marked = [
                value or None for covers, value in budgets.states(db, budget.tenant_id) if covers == budget.covers
            ]
            spent = dict.fromkeys(marked, Totals()) | by_value(db, window(budget, now), budget.dimension)
            found += [Standing(Allowance(budget, value), now, sums) for value, sums in spent.items()]
    return found
