"""Splitting the change in spend between two periods into its causes. The parts add up exactly."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple

from aisoc_cost.cost.states import State
from aisoc_cost.cost.totals import Totals


class Cause(StrEnum):
    CALLS = "calls"
    MODEL_MIX = "model_mix"
    TOKENS_PER_CALL = "tokens_per_call"
    CACHING = "caching"
    PRICE = "price"
    COVERAGE = "coverage"


class Cell(NamedTuple):
    """The calls that share a model and a state."""

    model: str | None
    state: State
    from_cache: bool = False
    """The gateway's own cache answered them, for nothing."""


class Weights(NamedTuple):
    """What a token of each kind costs, against an input token. They apportion a change, and price nothing."""

    output: Fraction = Fraction(4)
    cache_read: Fraction = Fraction(1, 10)
    cache_write: Fraction = Fraction(5, 4)


Cells = Mapping[Cell, Totals]
# The exact difference that each cause makes to each field of `Totals`.
_Shares = dict[str, dict[Cause, Fraction]]

_MONEY = {State.MEASURED: "measured_nano", State.ESTIMATED: "estimated_nano"}
_COUNT = {State.MEASURED: "measured_count", State.ESTIMATED: "estimated_count", State.NOT_MEASURED: "unpriced_count"}
# Calls that went from one cell to another are matched in this order, each time among the cells that are alike.
_MOVES: tuple[tuple[Cause, Callable[[Cell], Hashable]], ...] = (
    (Cause.CACHING, lambda cell: (cell.model, cell.state)),
    (Cause.COVERAGE, lambda cell: cell.model),
    (Cause.MODEL_MIX, lambda cell: cell.state),
    (Cause.COVERAGE, lambda cell: None),
)


def split(before: Cells, after: Cells, weights: Callable[[str | None], Weights]) -> dict[Cause, Totals]:
    """Each cause's differences in money and counts, the largest first."""
    shares: _Shares = defaultdict(lambda: dict.fromkeys(Cause, Fraction()))

    def book(cause: Cause, cell: Cell, calls: Fraction) -> None:
        """More or fewer calls are valued at what one cost before, or if there were none, at what one costs now."""
        shares[_COUNT[cell.state]][cause] += calls
        if cell.state in _MONEY:
            shares[_MONEY[cell.state]][cause] += calls * _per_call(before.get(cell) or after[cell])

    moved = {
        cell: Fraction(after.get(cell, Totals()).calls - before.get(cell, Totals()).calls) for cell in {*before, *after}
    }
    for cause, kind_of in _MOVES:
        for cell, calls in _offsetting(moved, kind_of).items():
            book(cause, cell, calls)
            moved[cell] -= calls
    usual = {state: Totals.sum(sums for cell, sums in before.items() if cell.state == state) for state in _MONEY}
    for cell, calls in moved.items():
        book(Cause.CALLS, cell, calls)
        if cell.state not in _MONEY or cell not in after:
            continue
        money = shares[_MONEY[cell.state]]
        if cell in before:
            for cause, nano in _within_calls(before[cell], after[cell], weights(cell.model)).items():
                money[cause] += nano * after[cell].calls
        elif usual[cell.state].calls:
            # What calls to a new model cost beyond the usual call is down to the choice of model.
            beyond = calls * (_per_call(after[cell]) - _per_call(usual[cell.state]))
            money[Cause.CALLS] -= beyond
            money[Cause.CACHING if cell.from_cache else Cause.MODEL_MIX] += beyond
    whole = {field: _rounded(by_cause) for field, by_cause in shares.items()}
    parts = {cause: Totals(**{field: by_cause[cause] for field, by_cause in whole.items()}) for cause in Cause}
    return dict(sorted(parts.items(), key=lambda part: part[1].magnitude, reverse=True))


def _offsetting(moved: dict[Cell, Fraction], kind_of: Callable[[Cell], Hashable]) -> dict[Cell, Fraction]:
    """The part of each cell's gain or loss that other cells of its kind make up for."""
    gained: dict[tuple[Hashable, bool], Fraction] = defaultdict(Fraction)
    for cell, calls in moved.items():
        gained[kind_of(cell), calls > 0] += abs(calls)
    return {
        cell: calls * min(Fraction(1), gained[kind_of(cell), calls < 0] / gained[kind_of(cell), calls > 0])
        for cell, calls in moved.items()
        if calls
    }


def _per_call(sums: Totals) -> Fraction:
    return Fraction(sums.rank_nano, sums.calls)


def _within_calls(before: Totals, after: Totals, weights: Weights) -> dict[Cause, Fraction]:
    """Why one call costs more: first its tokens change, then how many were cached, and what is left is price."""

    def weighed(tokens: Totals, cached: Totals) -> Fraction:
        saved = (1 - weights.cache_read) * cached.cache_read_tokens + (
            1 - weights.cache_write
        ) * cached.cache_write_tokens
        asked = tokens.input_tokens * (1 - saved / (cached.input_tokens or 1))
        return (asked + weights.output * tokens.output_tokens) / tokens.calls

    was = weighed(before, before)
    rate = _per_call(before) / was if was and after.tokens else Fraction()
    tokens, caching = (weighed(after, before) - was) * rate, (weighed(after, after) - weighed(after, before)) * rate
    price = _per_call(after) - _per_call(before) - tokens - caching
    return {Cause.TOKENS_PER_CALL: tokens, Cause.CACHING: caching, Cause.PRICE: price}


def _rounded(exact: dict[Cause, Fraction]) -> dict[Cause, int]:
    """Whole numbers with the same sum. The largest takes up what rounding leaves over."""
    whole = {cause: round(value) for cause, value in exact.items()}
    whole[max(exact, key=lambda cause: abs(exact[cause]))] += int(sum(exact.values())) - sum(whole.values())
    return whole
