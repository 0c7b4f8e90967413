"""The one type for a sum of calls: measured and estimated money kept apart, each with its count."""

from collections.abc import Iterable
from operator import add, sub

from msgspec import Struct
from msgspec.structs import astuple

from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.states import Cost, Estimated, Measured, Rule, basis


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
        calls, latency = evidence.call_count, evidence.latency_ms
        if isinstance(cost, Measured):
            money = (cost.reported, calls, 0, 0, 0, 0)
        elif isinstance(cost, Estimated):
            money = (0, 0, cost.priced, calls, 0, calls if basis(cost) is Rule.OWN_PRICE else 0)
        else:
            money = (0, 0, 0, 0, calls, 0)
        timing = (0, 0) if latency is None else (latency, calls)
        tokens = (evidence.usage.input, evidence.usage.output or 0) if evidence.usage else (0, 0)
        return cls(*money, *tokens, *timing)

    @classmethod
    def sum(cls, parts: Iterable["Totals"]) -> "Totals":
        return cls(*map(sum, zip(*map(astuple, parts), strict=True)))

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

    @property
    def most_expensive_first(self) -> tuple[NanoUsd, int]:
        """A sort key. What has no price comes ahead of what is known to be free, so it never looks cheapest."""
        return -self.measured_nano - self.estimated_nano, -self.unpriced_count


class Average(Struct, frozen=True):
    """Measured money per run, over the runs that have a measured call."""

    measured_nano: NanoUsd = 0
    runs: int = 0

    @property
    def nano(self) -> NanoUsd | None:
        # Rounded up, so that a positive sum never averages to a measured zero.
        return -(-self.measured_nano // self.runs) if self.runs else None
