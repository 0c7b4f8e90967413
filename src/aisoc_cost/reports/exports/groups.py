"""A breakdown's groups as CSV. Money that no call stands behind is an empty cell, and never a zero."""

from collections.abc import Iterable, Sequence

from aisoc_cost.reports.breakdown import GroupSum
from aisoc_cost.reports.exports.sheets import MONEY_COLUMNS, lines, money_cells, text_cell

_TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")


def as_csv(group_by: Sequence[str], groups: Iterable[GroupSum]) -> str:
    by_key = "key" in group_by
    rows: list[Sequence[object]] = [[*map(text_cell, group_by), *["key_name"] * by_key, *MONEY_COLUMNS, *_TOKENS]]
    for group in groups:
        sums, labels = group.totals, [*group.by.values(), *[group.key_name] * by_key]
        tokens = [getattr(sums, name) if sums.tokens else None for name in _TOKENS]
        rows.append([*map(text_cell, labels), *money_cells(sums), *tokens])
    return lines(rows)
