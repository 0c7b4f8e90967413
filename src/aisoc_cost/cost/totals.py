"""The one type for a sum of calls: measured and estimated money kept apart, each with its count."""

from collections.abc import Iterable
from operator import add, sub

from msgspec import Struct
from msgspec.structs import astuple

from aisoc_cost.cost.evidence import Evidence, Outcome
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.states import Cost, Estimated, Measured, Reason, Rule, basis
from aisoc_cost.cost.usage import Usage

_NO_USAGE = Usage(0, None)


class Totals(Struct, frozen=True, gc=False):
    measured_nano: NanoUsd = 0
    measured_count: int = 0
    estimated_nano: NanoUsd = 0
    estimated_count: int = 0
    unpriced_count: int = 0
    own_priced_count: int = 0
    """Of the estimated calls, those at the operator's own price."""
    input_tokens: int = 0
    output_tokens: int = 0
    latency_ms: int = 0
    timed_count: int = 0
    cache_read_tokens: int = 0
    """Of the input tokens, those that came from the provider's cache."""
    cache_write_tokens: int = 0
    failed_count: int = 0
    """Of the unpriced calls, those that failed."""
    gateway_unpriced_count: int = 0
    """Of the unpriced calls, those that a gateway answered without pricing them."""
    floor_nano: NanoUsd = 0
    """The least that unpriced calls are known to have cost. Budgets count it, and no cost includes it."""
    floor_count: int = 0
    floor_tokens: int = 0

    @classmethod
    def of(cls, cost: Cost, evidence: Evidence) -> "Totals":
        """One call's."""
        calls, latency, usage = evidence.call_count, evidence.latency_ms, evidence.usage or _NO_USAGE
        if isinstance(cost, Measured):
            money = {"measured_nano": cost.reported, "measured_count": calls}
        elif isinstance(cost, Estimated):
            own = calls if basis(cost) is Rule.OWN_PRICE else 0
            money = {"estimated_nano": cost.priced, "estimated_count": calls, "own_priced_count": own}
        else:
            answered = evidence.via_gateway and evidence.outcome == Outcome.SUCCESS and cost.doubt is None
            money = {
                "unpriced_count": calls,
                "failed_count": calls if cost.reason is Reason.FAILED else 0,
                "gateway_unpriced_count": calls if answered else 0,
                "floor_nano": cost.floor or 0,
                "floor_count": 0 if cost.floor is None else calls,
                "floor_tokens": evidence.at_least.tokens if evidence.at_least and not evidence.usage else 0,
            }
        return cls(
            **money,
            input_tokens=usage.input,
            output_tokens=usage.output or 0,
            cache_read_tokens=usage.cache_read or 0,
            cache_write_tokens=usage.cache_write or 0,
            latency_ms=latency or 0,
            timed_count=0 if latency is None else calls,
        )

    @classmethod
    def sum(cls, parts: Iterable["Totals"]) -> "Totals":
        listed = list(parts)
        return listed[0] if len(listed) == 1 else cls(*map(sum, zip(*map(astuple, listed), strict=True)))

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(add, astuple(self), astuple(other)))

    def __sub__(self, other: "Totals") -> "Totals":
        return Totals(*map(sub, astuple(self), astuple(other)))

    @property
    def calls(self) -> int:
        return self.measured_count + self.estimated_count + self.unpriced_count

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def mean_latency_ms(self) -> float | None:
        return self.latency_ms / self.timed_count if self.timed_count else None

    @property
    def cached_share(self) -> float | None:
        return self.cache_read_tokens / self.input_tokens if self.input_tokens else None

    def share_of(self, whole: "Totals") -> float | None:
        """Of the whole's measured money. If it has none, then of its estimated money, or else of its calls."""
        if whole.measured_nano:
            return self.measured_nano / whole.measured_nano if self.measured_count else None
        if whole.estimated_nano:
            return self.estimated_nano / whole.estimated_nano if self.estimated_count else None
        return self.calls / whole.calls if whole.calls else None

    @property
    def rank_nano(self) -> NanoUsd:
        """For ranking and comparing. It adds measured money to estimated, so it is never shown."""
        return self.measured_nano + self.estimated_nano

    @property
    def magnitude(self) -> tuple[NanoUsd, int]:
        """A sort key for differences, whichever way they go."""
        return abs(self.measured_nano) + abs(self.estimated_nano), abs(self.unpriced_count)

    @property
    def rank(self) -> int:
        """One number to sort a list by. What has no price is above what is free, and below anything that costs more."""
        return 2 * self.rank_nano + (self.unpriced_count > 0)

    @property
    def most_expensive_first(self) -> tuple[NanoUsd, int]:
        """A sort key. What has no price comes ahead of what is known to be free, so it never looks cheapest."""
        return -self.rank_nano, -self.unpriced_count


class Comparison(Struct, frozen=True, gc=False):
    """Further sums of the same calls, for the cost of a run and the comparison with list prices."""

    run_measured_nano: NanoUsd = 0
    """The measured money of calls that belong to a run."""
    counted_calls: int = 0
    """Calls that have token counts."""
    list_nano: NanoUsd = 0
    """What the measured calls that have a list price would have cost at it. The rest is about those calls."""
    listed_count: int = 0
    listed_paid_nano: NanoUsd = 0
    listed_tokens: int = 0


class Average(Struct, frozen=True):
    """Measured money per run, over the runs that have a measured call."""

    measured_nano: NanoUsd = 0
    runs: int = 0

    @property
    def nano(self) -> NanoUsd | None:
        # Rounded up, so that a positive sum never averages to a measured zero.
        return -(-self.measured_nano // self.runs) if self.runs else None
