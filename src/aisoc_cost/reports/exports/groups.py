"""A breakdown's groups as CSV. Money that no call stands behind is an empty cell, and never a zero."""

from collections.abc import Iterable, Mapping, Sequence

from aisoc_cost.cost import wording
from aisoc_cost.ledger.read.query import Group
from aisoc_cost.reports.exports.sheets import lines, text_cell

_MONEY = ("total_cost_usd", "measured_call_count", "estimated_cost_usd", "estimated_call_count", "unpriced_call_count")
_TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")


def as_csv(group_by: Sequence[str], groups: Iterable[Group], key_names: Mapping[str, str]) -> str:
    by_key = "key" in group_by
    rows: list[Sequence[object]] = [[*map(text_cell, group_by), *["key_name"] * by_key, *_MONEY, *_TOKENS]]
    for group in groups:
        sums, labels = group.totals, [*group.by.values(), *[key_names.get(group.by.get("key") or "")] * by_key]
        measured = wording.exact(sums.measured_nano, sums.measured_count), sums.measured_count
        estimated = wording.exact(sums.estimated_nano, sums.estimated_count), sums.estimated_count
        tokens = [getattr(sums, name) if sums.tokens else None for name in _TOKENS]
        rows.append([*map(text_cell, labels), *measured, *estimated, sums.unpriced_count, *tokens])
    return lines(rows)
