"""Adding up changes in memory, so that a batch of calls touches each row of totals once."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Table

from aisoc_cost.cost.clock import Micros
from aisoc_cost.ledger.buckets import Level
from aisoc_cost.ledger.schema.totals import sum_columns

Key = tuple[Any, ...]
Packed = int
# The start of a call or a bucket, the rest of a key, and the sums to add under it.
Delta = tuple[Micros, Key, Packed]


class Packing:
    """A table's sums as one large integer, 64 bits to each, so that one `+` adds them all and one `-` negates them.

    Packed totals can be added to the sums of any table whose sums begin with those of `Totals`.
    """

    def __init__(self, table: Table) -> None:
        self._names = sum_columns(table)
        self._layout = struct.Struct(f"<{len(self._names)}q")
        self._signs = sum(1 << 64 * place + 63 for place in range(len(self._names)))

    def pack(self, sums: Iterable[int]) -> Packed:
        # A negative sum is packed as if 2**64 had been added to it. Flipping and taking away the sign bits undoes that.
        return (int.from_bytes(self._layout.pack(*sums), "little") ^ self._signs) - self._signs

    def unpack(self, packed: Packed) -> tuple[int, ...]:
        return self._layout.unpack(((packed + self._signs) ^ self._signs).to_bytes(self._layout.size, "little"))

    def one(self, name: str) -> Packed:
        """A 1 in this sum, and 0 in the others."""
        return 1 << 64 * self._names.index(name)

    def mask(self, *names: str) -> Packed:
        """Picks these sums out with `&`, provided that no sum is negative."""
        return sum(self.one(name) * (2**64 - 1) for name in names)


def net(changes: Iterable[Delta], width: Micros) -> list[Delta]:
    """One change for each bucket and key, and none where they cancel out."""
    sums: dict[tuple[Micros, Key], Packed] = defaultdict(int)
    for at, key, packed in changes:
        sums[at - at % width, key] += packed
    return [(start, key, packed) for (start, key), packed in sums.items() if packed]


def bucket_rows(
    tenant_id: int, changes: list[Delta], packing: Packing, levels: Sequence[Level], swept_at: Micros = 0
) -> Iterator[Key]:
    """The rows to add to a table that has buckets of several widths."""
    latest, unpack = max([at for at, _, _ in changes], default=-1), packing.unpack
    for level in levels:
        if latest >= (first := level.first(swept_at)):
            changes, width = net(changes, level.width), level.width
            yield from [(tenant_id, width, at, *key, *unpack(sums)) for at, key, sums in changes if at >= first]
