"""The geometry of the bars that show how much of each cap is used, and the words for what is left."""

from collections.abc import Iterator
from typing import NamedTuple

from aisoc_cost.budgets.standing import Standing
from aisoc_cost.cost import wording


class Gauge(NamedTuple):
    label: str
    percent_used: int
    bars: list[tuple[str, float, float]]
    """Each part's style, and its start and length as percentages."""


def gauges_of(standing: Standing) -> Iterator[Gauge]:
    caps, spent = standing.allowance.caps, standing.spent
    money = {"measured": spent.measured_nano, "estimated": spent.estimated_nano, "floor": spent.floor_nano}
    for name, cap in (("Hard cap", caps.hard_nano), ("Soft cap", caps.soft_nano)):
        if cap is not None:
            yield _gauge(f"{name}: {wording.dollars(cap)}", cap, money)
    if caps.hard_tokens is not None:
        yield _gauge(f"Hosted tokens: {caps.hard_tokens:,}", caps.hard_tokens, {"measured": standing.used.tokens})


def what_is_left(standing: Standing) -> str:
    """Of its hard caps. The amount is rough if the budget counts any estimate or floor."""
    caps, used, spent, left = standing.allowance.caps, standing.used, standing.spent, []
    if caps.hard_nano is not None:
        is_rough = (spent.estimated_count or spent.floor_count) and used.nano < caps.hard_nano
        left.append((wording.roughly if is_rough else wording.dollars)(max(0, caps.hard_nano - used.nano)))
    if caps.hard_tokens is not None:
        left.append(wording.counted(max(0, caps.hard_tokens - used.tokens), "token"))
    return f"{' and '.join(left)} left" if left else "No hard cap"


def _gauge(label: str, cap: int, used: dict[str, int]) -> Gauge:
    bars, start = [], 0.0
    for style, amount in used.items():
        if length := min(100 * amount / (cap or 1), 100 - start):
            bars.append((style, round(start, 2), round(length, 2)))
            start += length
    return Gauge(label, 100 * sum(used.values()) // cap if cap else 100, bars)
