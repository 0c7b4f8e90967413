"""Buckets of time: which widths are kept, and how a stretch of time is read from the fewest of them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from aisoc_cost.cost.clock import DAY, HOUR, MINUTE, SECOND, Micros

# Every time zone's midnight falls on a quarter of an hour.
QUARTER = 15 * MINUTE
TEN_DAYS = 10 * DAY


class Level(NamedTuple):
    width: Micros
    kept: Micros | None = None
    """Fine buckets serve the edge of a budget's window, and are swept away at this age. None keeps them."""

    def first(self, swept_at: Micros) -> Micros:
        """The start of the oldest bucket that is kept."""
        return 0 if self.kept is None else floor(swept_at - self.kept, self.width)


COARSE = (Level(HOUR), Level(DAY), Level(TEN_DAYS))
OF_ALL_CALLS = (Level(SECOND, HOUR + MINUTE), Level(MINUTE, 33 * DAY), Level(QUARTER), *COARSE)
OF_LABELS = (Level(MINUTE, 2 * DAY + HOUR), Level(QUARTER, 33 * DAY), *COARSE)
# A batch of calls can have nearly a user for each, so these have only the widths that a budget's window needs.
OF_USERS = (Level(MINUTE, 33 * DAY), Level(HOUR), Level(DAY))


class Span(NamedTuple):
    width: Micros
    """Of the buckets to read, or 0 to read the calls themselves."""
    since: Micros
    until: Micros
    sign: int


def floor(instant: Micros, width: Micros) -> Micros:
    return instant - instant % width


def cover(since: Micros, until: Micros, levels: Sequence[Level], swept_at: Micros = 0) -> Iterator[Span]:
    """Spans that add up to a stretch of time: coarse buckets inside it, and finer ones at its edges.

    An edge moves to the nearest coarser boundary, even one outside the stretch. What that takes in is subtracted.
    """

    def span(level: Level, start: Micros, end: Micros) -> Iterator[Span]:
        if start != end:
            first, last = sorted((start, end))
            yield Span(level.width if first >= level.first(swept_at) else 0, first, last, 1 if start < end else -1)

    for level, coarser in pairwise((Level(0), *levels)):
        start, end = (floor(edge + coarser.width // 2, coarser.width) for edge in (since, until))
        if abs(start - since) + abs(end - until) >= until - since:
            yield from span(level, since, until)
            return
        yield from span(level, since, start)
        yield from span(level, end, until)
        since, until = start, end
    yield from span(levels[-1] if levels else Level(0), since, until)
