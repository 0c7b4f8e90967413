"""Calls summed in lots. One card of rates applies to all of a lot, so its sums can be priced as one call's would be."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct

from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.cost.totals import Totals
from aisoc_cost.cost.usage import Usage
from aisoc_cost.ledger.columns.scan import Scan

_TOTALS = (
    *("measured_nano", "measured_count", "estimated_nano", "estimated_count", "unpriced_count", "own_priced_count"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
)
# The call has the provider's counts, all for one model, and is not part of a sum.
COUNTED = """(NOT pruned AND counted_calls = 1 AND stepped IS NOT TRUE
    AND basis NOT IN ('no_usage', 'failed', 'outcome_unknown', 'cache_hit'))"""
COLUMNS = f"resolved_model, service_tier, listed_count, cache_write_1h_tokens, {', '.join(_TOTALS)}, {COUNTED}"


class Cuts(Struct, frozen=True):
    """Where a rate may change."""

    times: Collection[Micros] = ()
    times_of_day: Collection[Micros] = ()
    sizes: Collection[int] = ()
    """A prompt of more tokens than this may have other rates."""

    @property
    def band(self) -> str:
        """SQL for a number that calls share only if no cut lies between them."""
        hours = [f"started_at % {DAY} >= {at}" for at in self.times_of_day]
        axes = (
            [f"started_at >= {at}" for at in self.times],
            [f"input_tokens > {size}" for size in self.sizes],
            ["cache_write_1h_tokens IS NOT NULL"],
            hours,
            # Rates that go by the hour may be off at weekends. Day 0 was a Thursday.
            [f"(started_at // {DAY} + 3) % 7 >= 5"] if hours else [],
        )
        band = "0::BIGINT"
        for tests in filter(None, axes):
            band = f"({band}) * {len(tests) + 1} + {' + '.join(f'({test})::INTEGER' for test in tests)}"
        return band


class Lot(Struct, frozen=True):
    model: str | None
    service_tier: str | None
    is_counted: bool
    is_listed: bool
    """A list or the operator has priced these calls, so `model` is not merely the name of a deployment."""
    started_at: Micros
    """Of one of its calls."""
    longest_prompt: int
    totals: Totals
    other: dict[str, int]

    @classmethod
    def of(cls, row: Sequence[Any], other: dict[str, int] | None = None) -> "Lot":
        """From the values of `select_list`."""
        model, tier, is_counted, is_listed, _has_no_cost, _band, started_at, longest_prompt, hour_writes, *sums = row
        other = (other or {}) | ({"cache_write_1h": hour_writes} if hour_writes else {})
        totals = Totals(**dict(zip(_TOTALS, sums, strict=True)))
        return cls(model, tier, is_counted, is_listed, started_at, longest_prompt, totals, other)

    @property
    def usage(self) -> Usage:
        sums = self.totals
        return Usage(sums.input_tokens, sums.output_tokens, sums.cache_read_tokens, sums.cache_write_tokens, self.other)


def _key(cuts: Cuts, counted: str = COUNTED) -> list[str]:
    # A subscription's calls have a list price and no cost, and must not share a lot with calls that were paid for.
    is_listed, has_no_cost = "listed_count + estimated_count > 0", "unpriced_count > 0"
    return ["resolved_model", "service_tier", counted, is_listed, has_no_cost, cuts.band]


def select_list(cuts: Cuts, counted: str = COUNTED) -> str:
    """The columns of a lot, for a statement that ends in GROUP BY ALL."""
    sums = [f"sum({name})::BIGINT" for name in ("coalesce(cache_write_1h_tokens, 0)", *_TOTALS)]
    return ", ".join([*_key(cuts, counted), "min(started_at)", "max(input_tokens)", *sums])


def models(calls: Scan) -> list[str]:
    return [model for (model,) in calls.select("SELECT DISTINCT resolved_model FROM calls") if model]


def read(calls: Scan, cuts: Cuts) -> list[Lot]:
    """The calls of a lot also have the same kinds of other usage, such as audio or searches."""
    kinds, key = "json_keys(other_usage)::VARCHAR", _key(cuts)
    others: dict[tuple[Any, ...], dict[str, int]] = defaultdict(dict)
    for *lot, kind, count in calls.select(f"""
        SELECT {kinds}, {", ".join(key)}, entry.key, sum(entry.value)::BIGINT
        FROM (
            SELECT *, unnest(map_entries(other_usage::JSON::MAP(VARCHAR, BIGINT))) AS entry
            FROM calls WHERE other_usage IS NOT NULL
        ) GROUP BY ALL"""):
        others[tuple(lot)][kind] = count
    rows = calls.select(f"SELECT {kinds}, {select_list(cuts)} FROM calls GROUP BY ALL")
    return [Lot.of(row[1:], others.get(row[: len(key) + 1])) for row in rows]
