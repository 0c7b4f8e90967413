"""Where an allowance stands against its caps, and the words for it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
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
from aisoc_cost.ledger.read import holds
from aisoc_cost.ledger.read.query import Query, by_value, totals

BudgetState = Literal["ok", "soft", "deterministic_only"]
STATES: tuple[BudgetState, ...] = get_args(BudgetState)


class Standing(Struct, frozen=True):
    allowance: Allowance
    now: Micros
    spent: Totals
    used: Amount

    @classmethod
    def of(cls, allowance: Allowance, now: Micros, parts: Mapping[str | None, Totals]) -> "Standing":
        """`parts` has its calls, by the value that `Allowance.counts` takes."""
        if not allowance.is_summed_by_key:
            spent = Totals.sum(parts.values())
            return cls(allowance, now, spent, Amount.of(spent))
        money_cap = "soft_usd" if allowance.budget.caps.hard_usd is None else "hard_usd"
        spent, tokens = (
            Totals.sum(part for key_id, part in parts.items() if allowance.counts(key_id, cap))
            for cap in (money_cap, "hard_tokens")
        )
        return cls(allowance, now, spent, Amount(Amount.of(spent).nano, Amount.of(tokens).tokens))

    @property
    def query(self) -> Query:
        budget = self.allowance.budget
        whole = window(budget, self.now)
        return whole.where(budget.dimension, self.allowance.values) if budget.dimension else whole

    @property
    def past_soft_cap(self) -> bool:
        soft = self.allowance.caps.soft_nano
        return soft is not None and self.used.nano >= soft

    @property
    def state(self) -> BudgetState:
        if self.used.reaches(self.allowance.caps):
            return "deterministic_only"
        return "soft" if self.past_soft_cap else "ok"

    @property
    def _against_caps(self) -> list[tuple[int, int]]:
        """What is used, beside each cap. The soft cap stands in where there is no hard cap on money."""
        caps = self.allowance.caps
        money = caps.soft_nano if self.allowance.budget.caps.hard_nano is None else caps.hard_nano
        pairs = ((self.used.nano, money), (self.used.tokens, caps.hard_tokens))
        return [(amount, cap) for amount, cap in pairs if cap is not None]

    @property
    def has_a_share(self) -> bool:
        return bool(self._against_caps)

    @property
    def share_used(self) -> float:
        """Of the cap that it is nearest to."""
        return max((amount / cap if cap else 1 for amount, cap in self._against_caps), default=0)

    def lifts_at(self, db: Connection) -> Micros | None:
        """When a tripped cap will lift if nothing more is spent. None if only a higher cap would lift it."""
        if self.state != "deterministic_only":
            return None
        return min(filter(None, (self._window_lifts_at(db), self.allowance.caps.ends_at)), default=None)

    def _window_lifts_at(self, db: Connection) -> Micros | None:
        caps = self.allowance.caps
        if self.allowance.budget.dimension == RUN or Amount().reaches(caps):
            return None
        start, end = caps.span(self.now)
        if end is not None:
            return end

        def has_room(since: Micros) -> bool:
            return not read(db, [self.allowance], self.now, since)[0].used.reaches(caps)

        starts = range(start, horizon(self.now) + 2 * caps.step, caps.step)
        return starts[bisect_left(starts, True, key=has_room)] + caps.window_seconds * SECOND

    def headline(self, *, with_amounts: bool = True) -> str:
        caps, title = self.allowance.caps, self.allowance.title
        if caps.hard_nano is not None and self.used.reaches(caps) == "hard_cap":
            cap, size = "hard cap", wording.dollars(caps.hard_nano)
        elif self.used.reaches(caps):
            cap, size = "cap on tokens", f"{caps.hard_tokens:,}"
        elif caps.soft_nano is not None and self.past_soft_cap:
            cap, size = "soft cap", wording.dollars(caps.soft_nano)
        else:
            return f"{title} is under its caps."
        return f"{title} has reached its {cap}{f' of {size}' if with_amounts else ''}."

    @property
    def spending(self) -> str:
        spent = self.spent
        floors = f" Calls with no price cost {wording.floors(spent).amount} more." if spent.floor_count else ""
        counts = f" {wording.counts(spent)}." if spent.calls else ""
        tokens = "" if self.allowance.caps.hard_tokens is None else f" Hosted tokens used: {self.used.tokens:,}."
        return f"Spent: {wording.spent(spent)}.{floors}{counts}{tokens}"

    def lifting(self, lifts_at: Micros | None, *, stored: bool = False) -> str:
        """Words that are `stored` cannot say "tomorrow"."""
        if self.state != "deterministic_only":
            return ""
        if lifts_at is None:
            return (
                f"It lifts {'for a new run' if self.allowance.budget.dimension == RUN else 'when the cap is raised'}."
            )
        # Rounded up, so that nobody who comes back at that minute is too early.
        minute, zone = -floor(-lifts_at, clock.MINUTE), self.allowance.caps.time_zone or "UTC"
        return f"It lifts {f'at {clock.written(lifts_at)}' if stored else wording.moment(minute, zone)}."

    def sentence(self, lifts_at: Micros | None, *, with_amounts: bool = True, stored: bool = False) -> str:
        parts = (self.headline(with_amounts=with_amounts), with_amounts and self.spending)
        return " ".join(part for part in (*parts, self.lifting(lifts_at, stored=stored)) if part)


def horizon(now: Micros) -> Micros:
    """Spend that is dated later than this came from a wrong clock. It counts once its time comes, and not before."""
    return floor(now + CLOCK_SKEW, QUARTER) + QUARTER


def window(budget: Budget, now: Micros) -> Query:
    """The tenant's calls in a budget's window. A run has its whole life."""
    if budget.dimension == RUN:
        return Query(budget.tenant_id, budgeted=True)
    return Query(budget.tenant_id, budget.caps.span(now)[0], horizon(now), budgeted=True)


def _grouped(allowances: Iterable[Allowance], now: Micros) -> Iterable[tuple[Query, str | None, list[Allowance]]]:
    """The fewest queries for these allowances. Each comes with the dimension to group it by, and its allowances."""
    by_budget = defaultdict(list)
    for one in allowances:
        by_budget[one.budget].append(one)
    together, queries = defaultdict(list), {}
    for budget, covered in by_budget.items():
        query = window(budget, now)
        for one in covered:
            without_user = one.is_summed_by_key
            together[budget.dimension, query.since, without_user].append(one)
            queries[budget.dimension, query.since] = query
    for (dimension, since, without_user), group in together.items():
        query = queries[dimension, since]
        if dimension:
            query = query.where(dimension, {value for one in group for value in one.values})
        yield query, "key" if without_user else dimension, group


def _own_groups(allowance: Allowance, dimension: str | None, found: Collection[str | None]) -> list[str | None]:
    """The groups of a query's result that belong to an allowance."""
    if dimension != allowance.budget.dimension:
        return list(found)
    return [value for value in allowance.values if value in found]


def read(db: Connection, allowances: Iterable[Allowance], now: Micros, since: Micros | None = None) -> list[Standing]:
    """In the order given. `since` takes the place of the start of their windows."""
    found: dict[Allowance, Standing] = {}
    for query, dimension, group in _grouped(wanted := dict.fromkeys(allowances), now):
        query = query if since is None else replace(query, since=since)
        sums: dict[str | None, Totals] = by_value(db, query, dimension) if dimension else {None: totals(db, query)}
        for one in group:
            found[one] = Standing.of(one, now, {value: sums[value] for value in _own_groups(one, dimension, sums)})
    return [found[one] for one in wanted]


def held(db: Connection, allowances: Iterable[Allowance], now: Micros, until: Micros) -> dict[Allowance, Amount]:
    """What is held by the calls that began before `until`, and that will be booked in each one's window."""
    found = {}
    for query, dimension, group in _grouped(allowances, now):
        sums = holds.by_value(db, query, dimension, until)
        for one in group:
            values = _own_groups(one, dimension, sums)
            found[one] = Amount(
                sum(sums[value].nano for value in values if one.counts(value, "hard_usd")),
                sum(sums[value].tokens for value in values if one.counts(value, "hard_tokens")),
            )
    return found


def of_budgets(db: Connection, wanted: Collection[Budget], now: Micros) -> list[Standing]:
    """A budget for each user or key has a standing for all who spent in its window or are marked as over a cap."""
    allowances, found = [budget.allowance() for budget in wanted if not budget.is_for_each], []
    for budget in wanted:
        if budget.is_for_each and budget.dimension:
            marked = [one.value or None for one in budgets.states(db, budget.tenant_id) if one.budget == budget.id]
            spent = by_value(db, window(budget, now), budget.dimension)
            for one in dict.fromkeys(map(budget.allowance_of, (*spent, *marked))):
                if one.is_summed_by_key:
                    allowances.append(one)
                else:
                    found.append(Standing.of(one, now, {value: spent[value] for value in one.values if value in spent}))
    return read(db, allowances, now) + found
