"""What someone who asks about a tenant's budgets is told."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.budgets import standing
from aisoc_cost.budgets.policy import RUN, TENANT, Budget, Policy, name_of
from aisoc_cost.budgets.standing import STATES, BudgetState, Standing
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import HOUR, Micros
from aisoc_cost.ledger import budgets, tenants
from aisoc_cost.ledger.read import holds

# These caps have no state that lasts, so only their refusals show that they are at work.
_PASSING_CAUSES = {"run_cap": "by the cap for one run", "unpriced_model": "for a model with no price"}
_MOST_NAMED = 3


class Summary(Struct, frozen=True):
    """One budget, with its allowances."""

    budget: Budget
    since: Micros
    standings: list[Standing]
    """The fullest first."""
    refusals: Counter[str]
    """The calls that it refused in its window, by cause."""
    refused_lately: bool
    """In the last hour, by its cap for one run or for an unpriced model. Neither shows in its state."""

    @property
    def state(self) -> BudgetState:
        states: list[BudgetState] = ["ok", *(one.state for one in self.standings)]
        return max(states, key=STATES.index)


class BudgetCheck(Struct, frozen=True):
    """Whether a call with certain labels would be admitted, and why."""

    state: BudgetState
    message: str
    lifts_at: Micros | None
    covering: list[Summary]
    """The tenant's own budget comes first."""
    open_holds: int
    refused_calls: int
    """By all of the tenant's budgets, in the window of its own."""


def ask(
    db: Connection,
    tenant_id: int,
    key_id: str | None = None,
    user: str | None = None,
    tags: Mapping[str, str] | None = None,
    run_id: str | None = None,
) -> BudgetCheck:
    """Without a key, the answer is that of the tenant's own budget."""
    allowances = Policy.read(db, tenants.get(db, tenant_id)).covering(key_id, user, tags, run_id)
    standings = standing.read(db, allowances if key_id else allowances[:1], now := clock.now())
    worst = max(standings, key=lambda one: STATES.index(one.state))
    lifts_at = worst.lifts_at(db)
    shown = [one for one in standings if one.allowance.budget.dimension != RUN]
    covering = _summarised(db, [one.allowance.budget for one in shown], shown, now)
    refused = sum(counts.total() for counts in budgets.refusals(db, tenant_id, covering[0].since).values())
    return BudgetCheck(worst.state, worst.sentence(lifts_at), lifts_at, covering, holds.count(db, tenant_id), refused)


def overview(db: Connection, tenant_id: int, covers: str | None = None) -> list[Summary]:
    """Every budget with the tenant's own first, or the one that is named."""
    policy, now = Policy.read(db, tenants.get(db, tenant_id)), clock.now()
    wanted = [policy.get(covers)] if covers else list(policy.budgets.values())
    return _summarised(db, wanted, standing.of_budgets(db, wanted, now), now)


def _summarised(
    db: Connection, wanted: Collection[Budget], standings: Iterable[Standing], now: Micros
) -> list[Summary]:
    by_budget, refusals = defaultdict(list), cache(budgets.refusals)
    for one in sorted(standings, key=lambda one: (-one.share_used, one.allowance.id)):
        by_budget[one.allowance.budget].append(one)
    summaries = []
    for budget in wanted:
        since = budget.caps.span(now)[0]
        in_window, lately = (refusals(db, budget.tenant_id, start)[budget.covers] for start in (since, now - HOUR))
        summaries.append(Summary(budget, since, by_budget[budget], in_window, any(map(lately.get, _PASSING_CAUSES))))
    return summaries


def refusing(db: Connection, tenant_id: int) -> str | None:
    """Words for a banner, if calls are being refused. It reads no spend, so any page can afford it."""
    tripped = sorted(one for one, state in budgets.states(db, tenant_id).items() if state == "deterministic_only")
    if (TENANT, "") in tripped:
        return "Every hosted call is being refused, because the tenant's budget has reached its cap."
    sentences = []
    if names := list(dict.fromkeys(_whose(*one) for one in tripped)):
        sentences.append(f"Hosted calls are being refused for {wording.first_few(names, _MOST_NAMED)}.")
    recent = sum(budgets.refusals(db, tenant_id, clock.now() - HOUR).values(), Counter[str]())
    for cause, why in _PASSING_CAUSES.items():
        if recent[cause]:
            sentences.append(f"Refused {why} in the last hour: {wording.counted(recent[cause])}.")
    return " ".join(sentences) or None


def _whose(covers: str, value: str) -> str:
    kind, _, dimension = covers.partition(":")
    if kind != "each":
        return name_of(covers)
    return f"{dimension} {value}" if value else f"callers with no {dimension}"
