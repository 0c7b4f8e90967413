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
    SERVICE_TIER = "service_tier"
    TOKENS_PER_CALL = "tokens_per_call"
    CACHING = "caching"
    PRICE = "price"
    COVERAGE = "coverage"


class Cell(NamedTuple):
    """The calls that share a model, a state and a tier."""

    model: str | None
    state: State
    from_cache: bool = False
    """The gateway's own cache answered them, for nothing."""
    service_tier: str | None = None

    @property
    def is_priced(self) -> bool:
        return self.state != State.NOT_MEASURED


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
    (Cause.CACHING, lambda cell: (cell.model, cell.state, cell.service_tier)),
    (Cause.COVERAGE, lambda cell: (cell.model, cell.service_tier)),
    (Cause.SERVICE_TIER, lambda cell: (cell.model, cell.is_priced)),
    (Cause.COVERAGE, lambda cell: cell.model),
    (Cause.MODEL_MIX, lambda cell: cell.state),
    (Cause.MODEL_MIX, lambda cell: cell.is_priced),
    (Cause.COVERAGE, lambda cell: None),
)


def split(before: Cells, after: Cells, weights: Callable[[str | None], Weights]) -> dict[Cause, Totals]:
    """Each cause's differences in money and counts, the largest first."""
    shares: _Shares = defaultdict(lambda: dict.fromkeys(Cause, Fraction()))
    # More or fewer calls are valued at what one cost before. A new cell's are valued at what one costs now, less
    # what its size and its caching explain.
    value = {cell: _per_call(sums) for cell, sums in {**after, **before}.items()}
    for cell, sums in after.items():
        if cell.is_priced and (earlier := before.get(cell) or _same_model(before, cell)):
            for cause, nano in _within_calls(earlier, sums, weights(cell.model)).items():
                if cell in before or cause != Cause.PRICE:
                    shares[_MONEY[cell.state]][cause] += nano * sums.calls
                    value[cell] -= 0 if cell in before else nano

    def book(cause: Cause, cell: Cell, calls: Fraction) -> None:
        shares[_COUNT[cell.state]][cause] += calls
        if cell.is_priced:
            shares[_MONEY[cell.state]][cause] += calls * value[cell]

    moved = {cell: Fraction(after.get(cell, Totals()).calls - before.get(cell, Totals()).calls) for cell in value}
    for cause, kind_of in _MOVES:
        for cell, calls in _offsetting(moved, kind_of).items():
            book(cause, cell, calls)
            moved[cell] -= calls
    for cell, calls in moved.items():
        book(Cause.CALLS, cell, calls)
        if cell.is_priced and cell not in before:
            cause, usual = _cause_of_new_cell(before, cell)
            # What a new kind of call costs beyond the usual one is down to what is new about it.
            beyond = calls * (value[cell] - _per_call(usual)) if usual else 0
            shares[_MONEY[cell.state]][Cause.CALLS] -= beyond
            shares[_MONEY[cell.state]][cause] += beyond
    whole = {field: _rounded(by_cause) for field, by_cause in shares.items()}
    parts = {cause: Totals(**{field: by_cause[cause] for field, by_cause in whole.items()}) for cause in Cause}
    return dict(sorted(parts.items(), key=lambda part: part[1].magnitude, reverse=True))


def shift(before: Cells, after: Cells, label: Callable[[Cell], str]) -> tuple[list[str], list[str]]:
    """The labels that lost their share of the priced calls and those that gained it, each with the largest first."""
    gains: dict[str, Fraction] = defaultdict(Fraction)
    for sign, cells in ((-1, before), (1, after)):
        priced = {cell: sums.calls for cell, sums in cells.items() if cell.is_priced}
        for cell, calls in priced.items():
            gains[label(cell)] += Fraction(sign * calls, sum(priced.values()))

    def largest(sign: int) -> list[str]:
        ranked = sorted((name for name in gains if sign * gains[name] > 0), key=lambda name: (-abs(gains[name]), name))
        return [name for name in ranked if 3 * abs(gains[name]) >= abs(gains[ranked[0]])]

    return largest(-1), largest(1)


def _priced(cells: Cells, matches: Callable[[Cell], bool]) -> Totals | None:
    found = [sums for cell, sums in cells.items() if cell.is_priced and matches(cell)]
    return Totals.sum(found) if found else None


def _same_model(before: Cells, new: Cell) -> Totals | None:
    """The earlier calls that a provider answered with this cell's model, in any state and at any tier."""
    return None if new.from_cache else _priced(before, lambda cell: cell.model == new.model and not cell.from_cache)


def _cause_of_new_cell(before: Cells, new: Cell) -> tuple[Cause, Totals | None]:
    """What sets a new cell apart, and the earlier calls to compare it with."""
    if not (same_model := _same_model(before, new)):
        return Cause.CACHING if new.from_cache else Cause.MODEL_MIX, _priced(before, lambda _: True)
    is_new_tier = all((cell.model, cell.service_tier) != (new.model, new.service_tier) for cell in before)
    return Cause.SERVICE_TIER, same_model if is_new_tier else None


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
        saved = (1 - weights.cache_read) * cached.cache_read_tokens
        saved += (1 - weights.cache_write) * cached.cache_write_tokens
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
