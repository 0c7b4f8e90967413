"""What a refused caller is told: whose limit it is, what was spent, when it lifts and whom to ask."""

import math
from collections.abc import Collection, Mapping

from aisoc_cost.budgets.policy import Allowance
from aisoc_cost.budgets.rule import BATCH_PERCENT, RATE_CAUSES, RateLimit, Refused
from aisoc_cost.budgets.standing import Standing
from aisoc_cost.cost import wording
from aisoc_cost.cost.clock import SECOND, Micros, to_datetime
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.write.open_calls import Hold


def may_see(allowance: Allowance, scopes: Collection[Scope], user: str | None) -> bool:
    """Whether a caller whom it covers may know its amounts. `user` is the one that their key fixes."""
    return Scope.READ in scopes or Scope.ADMIN in scopes or allowance.belongs_to(user)


class Refusal(UserError):
    """Its message leaves the budget's amounts out. `with_amounts` puts them in, for a caller who may see them."""

    def __init__(
        self, refused: Refused, why: str, contact: str, lifts_at: Micros | None = None, full: str = ""
    ) -> None:
        is_rate = refused.cause in RATE_CAUSES
        # Some clients give a program only an error's text, so the code is in it too.
        ending = contact if is_rate else f"Self-hosted models still answer. {contact} [deterministic_only]"
        super().__init__(f"{why} {ending}")
        self.allowance, self._full = refused.allowance, f"{full or why} {ending}"
        self.cause, self.lifts_at = str(refused.cause), lifts_at
        self.status = 429 if is_rate else 402
        self.headers: Mapping[str, str] = {"x-should-retry": "false"}
        self.details = {
            "code": "rate_limit_exceeded" if is_rate else "deterministic_only",
            "budget": refused.cause,
            "covers": refused.allowance.budget.covers,
            "window": refused.allowance.budget.caps.window,
            "lifts_at": lifts_at and to_datetime(lifts_at),
        }

    def with_amounts(self) -> None:
        self.args = (self._full,)


def by_cap(refused: Refused, standing: Standing, lifts_at: Micros | None, contact: str) -> Refusal:
    why = standing.sentence(lifts_at, with_amounts=False)
    return Refusal(refused, why, contact, lifts_at, standing.sentence(lifts_at))


def by_rate(refused: Refused, limit: RateLimit, lifts_at: Micros, now: Micros, contact: str) -> Refusal:
    seconds = max(1, math.ceil((lifts_at - now) / SECOND))
    size = wording.counted(limit.size, "call" if limit.cause == "call_rate" else "token")
    name, again = f"The rate limit for {limit.allowance.whose}", f"Try again in {wording.counted(seconds, 'second')}."
    refusal = Refusal(refused, f"{name} is reached. {again}", contact, lifts_at, f"{name} is {size} a minute. {again}")
    refusal.headers = {"retry-after": str(seconds)}
    return refusal


def of_batch(refused: Refused, hold: Hold, contact: str) -> Refusal:
    why = f"{refused.allowance.title} has no room for this batch, which could take it past {BATCH_PERCENT}% of its cap."
    advice = f"It could cost up to {wording.roughly(hold.nano)}. Send fewer lines, or lower their limits on output."
    return Refusal(refused, f"{why} {advice}", contact)


def of_unpriced(refused: Refused, model: str) -> str:
    return f"{refused.allowance.title} refuses hosted models with no price, and none is known for {model}."
