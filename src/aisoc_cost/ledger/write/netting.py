"""Adding up changes in memory, so that a batch of calls touches each row of totals once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import neg
from typing import Any

from aisoc_cost.cost.clock import Micros
from aisoc_cost.ledger.buckets import Level

Key = tuple[Any, ...]
Sums = tuple[int, ...]
# The start of a call or a bucket, the rest of a key, and what is added under it.
Change = tuple[Micros, Key, Sums]


def negated(sums: Sums) -> Sums:
    return tuple(map(neg, sums))


def summed(parts: Sequence[Sums]) -> Sums:
    return parts[0] if len(parts) == 1 else tuple(map(sum, zip(*parts, strict=True)))


def net(changes: Iterable[Change], width: Micros) -> list[Change]:
    """One change for each bucket and key, and none where they cancel out."""
    groups: dict[tuple[Micros, Key], list[Sums]] = defaultdict(list)
    for at, key, sums in changes:
        groups[at - at % width, key].append(sums)
    return [(start, key, sums) for (start, key), parts in groups.items() if any(sums := summed(parts))]


def bucket_rows(tenant_id: int, changes: list[Change], levels: Sequence[Level], swept_at: Micros = 0) -> Iterator[Key]:
    """The rows to add to a table that has buckets of several widths."""
    latest = max((at for at, _, _ in changes), default=-1)
    for level in levels:
        if latest >= (first := level.first(swept_at)):
            changes = net(changes, level.width)
            yield from [(tenant_id, level.width, start, *key, *sums) for start, key, sums in changes if start >= first]
