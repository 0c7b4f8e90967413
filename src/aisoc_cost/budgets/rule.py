"""The rule that admits a call. It is a pure function of the allowances that cover it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.policy import RUN, Allowance
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.write.open_calls import Hold

Cause = Literal["hard_cap", "token_cap", "run_cap", "unpriced_model", "large_batch", "call_rate", "token_rate"]
RATE_CAUSES = ("call_rate", "token_rate")
# A batch's hold lasts for up to a day, so it must leave room for other calls.
BATCH_PERCENT = 90


class Amount(Struct, frozen=True, gc=False):
    """What is set against a cap. Its money mixes measurements, estimates and floors, so it is never shown."""

    nano: NanoUsd = 0
    tokens: int = 0

    @classmethod
    def of(cls, spent: Totals) -> "Amount":
        return cls(spent.rank_nano + spent.floor_nano, spent.tokens + spent.floor_tokens)

    def plus(self, other: "Amount | Hold") -> "Amount":
        return Amount(self.nano + other.nano, self.tokens + other.tokens)

    def reaches(self, caps: Caps) -> Cause | None:
        if caps.hard_nano is not None and self.nano >= caps.hard_nano:
            return "hard_cap"
        return "token_cap" if caps.hard_tokens is not None and self.tokens >= caps.hard_tokens else None

    def passes(self, percent: int, caps: Caps) -> bool:
        pairs = ((self.nano, caps.hard_nano), (self.tokens, caps.hard_tokens))
        return any(cap is not None and 100 * amount > percent * cap for amount, cap in pairs)


class RateLimit(Struct, frozen=True):
    allowance: Allowance
    cause: Cause
    size: int
    account: str

    def weight(self, hold: Hold) -> int:
        """A batch is one request, and its provider paces its tokens."""
        return 1 if self.cause == "call_rate" else 0 if hold.lasting else hold.tokens


class Minute(Struct):
    """What counts against a rate limit."""

    used: int = 0
    held: int = 0
    """The most tokens that the calls in flight could use."""


_IDLE = Minute()


class Coverage(Struct, frozen=True):
    """All that covers a call, sorted for the rule."""

    allowances: Sequence[Allowance]
    capped: Sequence[Allowance]
    rate_limits: Sequence[RateLimit]

    @classmethod
    def of(cls, allowances: Sequence[Allowance]) -> "Coverage":
        limits = []
        for one in allowances:
            sizes: dict[Cause, int | None] = {"call_rate": one.caps.rpm, "token_rate": one.caps.tpm}
            limits += [RateLimit(one, cause, size, cause + one.account) for cause, size in sizes.items() if size]
        return cls(allowances, [one for one in allowances if one.caps.has_hard_cap], limits)


class Refused(Struct, frozen=True):
    allowance: Allowance
    cause: Cause
    must_wait: bool = False
    """Only the holds of other calls are in its way."""


def judge(
    calls: Iterable[tuple[Hold, Coverage]],
    spent: Mapping[Allowance, Amount],
    held: Mapping[Allowance, Amount],
    minutes: Mapping[str, Minute],
) -> Iterator[list[Refused]]:
    """What stands in each call's way. With nothing, it is admitted.

    A call goes ahead while spend plus the other calls' holds is under every cap. Holds alone only make it wait.
    An allowance that is not in `spent` is known to have room.
    """
    admitted: dict[str, Amount] = defaultdict(Amount)
    admitted_rates = defaultdict[str, int](int)
    for hold, coverage in calls:
        capped, found = [one for one in coverage.capped if one in spent] if spent and hold.hosted else (), []
        for one in capped:
            taken = spent[one].plus(held[one]).plus(admitted[one.account])
            if (full := taken.reaches(one.caps)) or hold.lasting:
                found += _by_cap(one, hold, spent[one], taken, full)
        if hold.hosted and not hold.priced:
            found += [Refused(one, "unpriced_model") for one in coverage.allowances if _refuses_unpriced(one, hold)]
        for limit in coverage.rate_limits:
            minute, more = minutes.get(limit.account, _IDLE), admitted_rates[limit.account]
            if minute.used + minute.held + more >= limit.size:
                must_wait = limit.cause == "token_rate" and minute.used < limit.size and not hold.lasting
                found.append(Refused(limit.allowance, limit.cause, must_wait))
        if not found:
            for one in capped:
                admitted[one.account] = admitted[one.account].plus(hold)
            for limit in coverage.rate_limits:
                admitted_rates[limit.account] += limit.weight(hold)
        yield found


def _by_cap(one: Allowance, hold: Hold, spent: Amount, taken: Amount, full: Cause | None) -> list[Refused]:
    if cause := spent.reaches(one.caps):
        return [Refused(one, "run_cap" if one.budget.dimension == RUN else cause)]
    if hold.lasting:
        return [Refused(one, "large_batch")] if taken.plus(hold).passes(BATCH_PERCENT, one.caps) else []
    return [Refused(one, full, must_wait=True)] if full else []


def _refuses_unpriced(allowance: Allowance, hold: Hold) -> bool:
    caps = allowance.caps
    # Behind a wildcard the caller chooses the model, and could choose one whose cost no cap can see.
    by_default = hold.unpriced_wildcard and caps.hard_nano is not None and caps.unpriced is None
    return by_default or caps.unpriced == "refuse"
