"""Choosing the findings. The largest waste takes its calls first, so that no call counts in two."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.read.waste.tallies import Owner
from aisoc_cost.savings.arithmetic import Bound, Kind, Line, Lines, PricedTally, Waste

# A saving is proven if its range lies within this many percent of it. A bill this close to the list is the list's.
_CLOSE_PERCENT = 1


class Finding:
    """One waste, on one model, by one owner or by all who are too small to be named."""

    def __init__(
        self, waste: Waste, model: str, owner: Owner, parts: dict[PricedTally, Lines], whole: "Finding | None" = None
    ) -> None:
        self.waste, self.model, self.owner, self.parts, self._whole = waste, model, owner, parts, whole

    def among(self, free: set[PricedTally]) -> "Finding":
        """What is left of it once other findings have taken their calls."""
        parts = {calls: lines for calls, lines in self.parts.items() if calls in free}
        return self if len(parts) == len(self.parts) else Finding(self.waste, self.model, self.owner, parts, self)

    @cached_property
    def owners(self) -> set[Owner]:
        return {calls.tally.owner for calls in self.parts}

    @cached_property
    def totals(self) -> Totals:
        return Totals.sum(calls.lot.totals for calls in self.parts)

    @cached_property
    def lines(self) -> list[Line]:
        """The arithmetic, which adds up to the saving."""
        alike: dict[str, list[Line]] = defaultdict(list)
        for lines in self.parts.values():
            for line in lines(Bound.LIKELY):
                alike[line.words].append(line)
        summed = (
            Line(words, sum(line.tokens for line in lines), sum(line.nano for line in lines))
            for words, lines in alike.items()
        )
        found = sorted((line for line in summed if line.nano), key=lambda line: -line.nano)
        at_list = sum(line.nano for line in found)
        billed = self._as_billed(at_list)
        # The fix also applies to the calls that other findings took, so what it would cost them still counts.
        net = min(billed, self._whole.nano) if self._whole else billed
        deductions = (
            Line("These calls were billed below the list's rates", 0, billed - at_list),
            Line("What the fix would cost on calls that are in another finding", 0, net - billed),
        )
        return [*found, *(line for line in deductions if line.nano)]

    @cached_property
    def nano(self) -> NanoUsd:
        return sum(line.nano for line in self.lines)

    @cached_property
    def range(self) -> tuple[NanoUsd, NanoUsd]:
        least, most = (self.saved_on(self.parts, bound) for bound in (Bound.LEAST, Bound.MOST))
        return max(0, min(least, self.nano)), max(most, self.nano)

    @property
    def is_proven(self) -> bool:
        """Nothing of a request's messages is kept, and no prefix's tokens are counted, so two kinds never are."""
        is_close = all(100 * abs(end - self.nano) <= _CLOSE_PERCENT * self.nano for end in self.range)
        return is_close and self.waste.kind not in (Kind.BROKEN_CACHE, Kind.UNCACHED_PREFIX)

    def saved_on(self, some: Iterable[PricedTally], bound: Bound = Bound.LIKELY) -> NanoUsd:
        return self._as_billed(sum(line.nano for calls in some for line in self.parts[calls](bound)))

    def _as_billed(self, at_list: NanoUsd) -> NanoUsd:
        """A discount on the bill is a discount on the saving."""
        paid, listed = self.totals.rank_nano, self._list_nano
        return at_list * paid // listed if 100 * paid < (100 - _CLOSE_PERCENT) * listed else at_list

    @cached_property
    def _list_nano(self) -> NanoUsd:
        """Zero if the saving does not rest on the list's rates."""
        return 0 if self.waste.kind == Kind.WASTED_CALLS else sum(calls.list_nano or 0 for calls in self.parts)


def choose(priced: Iterable[PricedTally], least: NanoUsd, is_valid: Callable[[Finding], bool]) -> list[Finding]:
    """The largest first. Owners with no finding of their own are then pooled, model by model."""
    wastes = {calls: list(calls.wastes()) for calls in priced}

    def largest(among: set[PricedTally], owner_of: Callable[[PricedTally], Owner]) -> Iterator[Finding]:
        groups: dict[tuple[Waste, str, Owner], dict[PricedTally, Lines]] = defaultdict(dict)
        for calls in among:
            for waste, lines in wastes[calls]:
                groups[waste, calls.lot.model or "", owner_of(calls)][calls] = lines
        candidates = [Finding(*subject, parts) for subject, parts in groups.items()]
        candidates = [one for one in candidates if one.nano >= least and is_valid(one)]
        while candidates:
            yield (best := min(candidates, key=_largest_first))
            among = among - best.parts.keys()
            candidates = [rest for one in candidates if (rest := one.among(among)).nano >= least]

    named = list(largest({calls for calls in wastes if calls.tally.owner}, lambda calls: calls.tally.owner))
    taken = {(one.model, one.owner) for one in named}
    others = {calls for calls in wastes if (calls.lot.model or "", calls.tally.owner) not in taken}
    return sorted((*named, *largest(others, lambda _: None)), key=_largest_first)


def _largest_first(finding: Finding) -> tuple[NanoUsd, Waste, str, tuple[str, ...]]:
    return -finding.nano, finding.waste, finding.model, finding.owner or ()
