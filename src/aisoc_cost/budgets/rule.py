"""The rule that admits a call. It is a pure function of the allowances that cover it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.policy import RUN, Allowance
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.write.open_calls import Hold

Cause = Literal["hard_cap", "token_cap", "run_cap", "unpriced_model"]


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


class Refused(Struct, frozen=True):
    allowance: Allowance
    cause: Cause


def judge(
    calls: Iterable[tuple[Hold, Sequence[Allowance]]],
    spent: Mapping[Allowance, Amount],
    held: Mapping[Allowance, Amount],
) -> Iterator[Literal["admit", "wait"] | Refused]:
    """A call goes ahead while spend plus the other calls' holds is under every cap. Holds alone only make it wait."""
    taken = {allowance: amount.plus(held[allowance]) for allowance, amount in spent.items()}
    for hold, allowances in calls:
        full = [one for one in allowances if one in taken and taken[one].reaches(one.budget.caps)]
        if refused := _spent_out(full, spent) or _unpriced(allowances, hold):
            yield refused
        elif full:
            yield "wait"
        else:
            taken |= {one: taken[one].plus(hold) for one in allowances if one in taken}
            yield "admit"


def _spent_out(allowances: Iterable[Allowance], spent: Mapping[Allowance, Amount]) -> Refused | None:
    for one in allowances:
        if cause := spent[one].reaches(one.budget.caps):
            return Refused(one, "run_cap" if one.budget.dimension == RUN else cause)
    return None


def _unpriced(allowances: Iterable[Allowance], hold: Hold) -> Refused | None:
    for one in () if hold.priced else allowances:
        caps = one.budget.caps
        # Behind a wildcard the caller chooses the model, and could choose one whose cost no cap can see.
        by_default = hold.unpriced_wildcard and caps.hard_nano is not None and caps.unpriced is None
        if by_default or caps.unpriced == "refuse":
            return Refused(one, "unpriced_model")
    return None
