"""Adding up changes in memory, so that a batch of calls touches each row of totals once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import neg
from typing import Any

from aisoc_cost.cost.clock import Micros
from aisoc_cost.ledger.buckets import Level

Key = tuple[Any, ...]
# The values of a table's columns of sums. Those columns are made from the fields of `Totals`, so `astuple` gives these.
Sums = tuple[int, ...]
# The start of a call or a bucket, the rest of a key, and the sums to add under it.
Delta = tuple[Micros, Key, Sums]


def negated(sums: Sums) -> Sums:
    return tuple(map(neg, sums))


def net(changes: Iterable[Delta], width: Micros = 1) -> list[Delta]:
    """One change for each bucket and key, and none where they cancel out."""
    groups: dict[tuple[Micros, Key], list[Sums]] = defaultdict(list)
    for at, key, sums in changes:
        groups[at - at % width, key].append(sums)
    summed = (
        (start, key, parts[0] if len(parts) == 1 else tuple(map(sum, zip(*parts, strict=True))))
        for (start, key), parts in groups.items()
    )
    return [change for change in summed if any(change[2])]


def bucket_rows(tenant_id: int, changes: list[Delta], levels: Sequence[Level], swept_at: Micros = 0) -> list[Key]:
    """The rows to add to a table that has buckets of several widths."""
    latest, rows = max([at for at, _, _ in changes], default=-1), []
    for level in levels:
        if latest >= (first := level.first(swept_at)):
            changes, width = net(changes, level.width), level.width
            rows += [(tenant_id, width, at, *key, *sums) for at, key, sums in changes if at >= first]
    return rows
