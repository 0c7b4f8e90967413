"""What someone who asks about a tenant's budgets is told."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.budgets import policy, standing
from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.policy import RUN, TENANT, Allowance, Budget, Policy
from aisoc_cost.budgets.standing import STATES, BudgetState, Standing
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import HOUR, NEVER, Micros
from aisoc_cost.ledger import budgets, tenants
from aisoc_cost.ledger.budgets import BudgetId
from aisoc_cost.ledger.read import holds

# These have no state that lasts, so only their refusals show that they are at work.
_STATELESS_CAUSES = {
    "run_cap": "by the cap for one run",
    "unpriced_model": "for a model with no price",
    "large_batch": "as too large a batch",
    "call_rate": "by a limit on calls a minute",
    "token_rate": "by a limit on tokens a minute",
}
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
    """In the last hour, for a cause that does not show in its state."""

    @property
    def state(self) -> BudgetState:
        states: list[BudgetState] = ["ok", *(one.state for one in self.standings)]
        return max(states, key=STATES.index)

    @property
    def share_used(self) -> float:
        return self.standings[0].share_used if self.standings else 0


class Labels(Struct, frozen=True):
    """Those that a call would have."""

    key_id: str | None = None
    user: str | None = None
    tags: Mapping[str, str] = {}
    run_id: str | None = None


class BudgetCheck(Struct, frozen=True):
    """Whether a call with certain labels would be admitted, and why."""

    state: BudgetState
    use_llm: bool
    message: str
    lifts_at: Micros | None
    lifts: Mapping[Allowance, Micros | None]
    covering: list[Summary]
    """The fullest of the tenant's own budgets comes first."""
    may_see: Callable[[Allowance], bool]
    open_holds: int
    refused_calls: int
    """By all of the tenant's budgets, in the window of the first."""


def ask(
    db: Connection,
    tenant_id: int,
    labels: Labels | None = None,
    may_see: Callable[[Allowance], bool] = lambda _: True,
    wait: Micros = 0,
    window: str | None = None,
) -> BudgetCheck:
    """Without labels, the answer is that of the tenant's own budgets. `window` puts one of those first.

    `wait` is how long a call waits for others' holds. Holds that are older than that are likely to outlast it too.
    """
    found, now = Policy.read(db, tenants.get(db, tenant_id)), clock.now()
    allowances = [budget.allowance() for budget in found.of(TENANT)]
    if labels:
        allowances = found.covering(labels.key_id, labels.user, labels.tags)
        allowances += policy.for_run(allowances, labels.run_id)
    standings = standing.read(db, allowances, now)
    lifts = {one.allowance: one.lifts_at(db) for one in standings}
    worst = max(standings, key=lambda one: (STATES.index(one.state), lifts[one.allowance] or NEVER))
    use_llm = worst.state != "deterministic_only"
    message = worst.sentence(lifts[worst.allowance], with_amounts=may_see(worst.allowance))
    if labels and use_llm and (full := _held_full(db, standings, now, NEVER)):
        use_llm = not _held_full(db, full, now, now - wait)
        outlook = "would wait for them" if use_llm else "is likely to get a 503 until they end"
        message = f"{full[0].allowance.title} is held by calls in flight, so a hosted call {outlook}."
    shown = [one for one in standings if one.allowance.budget.dimension != RUN]
    covering = _summarised(db, [one.allowance.budget for one in shown], shown, now)
    own = (one for one in covering if one.budget.covers == TENANT)
    first = max(own, key=lambda one: (one.budget.caps.window == window, one.share_used))
    covering.sort(key=lambda one: one is not first)
    refused = sum(counts.total() for counts in budgets.refusals(db, tenant_id, first.since).values())
    lifts_at, open_holds = lifts[worst.allowance], holds.count(db, tenant_id)
    return BudgetCheck(worst.state, use_llm, message, lifts_at, lifts, covering, may_see, open_holds, refused)


def _held_full(db: Connection, standings: list[Standing], now: Micros, until: Micros) -> list[Standing]:
    capped = [one for one in standings if one.allowance.caps.has_hard_cap]
    held = standing.held(db, [one.allowance for one in capped], now, until)
    return [one for one in capped if one.used.plus(held[one.allowance]).reaches(one.allowance.caps)]


def of_users(db: Connection, tenant_id: int, users: Collection[str]) -> dict[str, list[Standing]]:
    """Each user's own budgets and allowances, that of the keys which they have made included. The fullest first."""
    found, users_of = Policy.read(db, tenants.get(db, tenant_id)), dict[Allowance, str]()
    for user in users:
        own = [one for one in found.covering(None, user, None) if one.budget.dimension == "user"]
        own += [budget.allowance_of(policy.PERSON + user) for budget in found.of(policy.EACH_KEY)]
        users_of |= dict.fromkeys(own, user)
    standings: dict[str, list[Standing]] = {user: [] for user in users}
    for one in sorted(standing.read(db, users_of, clock.now()), key=lambda one: -one.share_used):
        standings[users_of[one.allowance]].append(one)
    return standings


def overview(db: Connection, tenant_id: int, only: BudgetId | None = None) -> list[Summary]:
    """Every budget with the tenant's own first, or the one that is named."""
    found, now = Policy.read(db, tenants.get(db, tenant_id)), clock.now()
    wanted = [found.get(*only)] if only else list(found.budgets.values())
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
        in_window, lately = (refusals(db, budget.tenant_id, start)[budget.id] for start in (since, now - HOUR))
        summaries.append(Summary(budget, since, by_budget[budget], in_window, any(map(lately.get, _STATELESS_CAUSES))))
    return summaries


def refusing(db: Connection, tenant_id: int) -> str | None:
    """Words for a banner, if calls are being refused. It reads no spend, so any page can afford it."""
    tripped = sorted(one for one, state in budgets.states(db, tenant_id).items() if state == "deterministic_only")
    if any(one.covers == TENANT for one in tripped):
        return "Every hosted call is being refused, because the tenant's budget has reached its cap."
    sentences = []
    if names := list(dict.fromkeys(_whose(one.covers, one.value) for one in tripped)):
        sentences.append(f"Hosted calls are being refused for {wording.first_few(names, _MOST_NAMED)}.")
    recent = sum(budgets.refusals(db, tenant_id, clock.now() - HOUR).values(), Counter[str]())
    for cause, why in _STATELESS_CAUSES.items():
        if recent[cause]:
            sentences.append(f"Refused {why} in the last hour: {wording.counted(recent[cause])}.")
    return " ".join(sentences) or None


def _whose(covers: str, value: str) -> str:
    return Allowance(Budget.of(0, covers, Caps()), value or None).whose
