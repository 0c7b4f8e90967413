"""Judging a day's bill against the ledger, model by model. A verdict never contradicts the amount beside it."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from aisoc_cost.bills.lines import ANTHROPIC
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import Day
from aisoc_cost.cost.money import NANO_PER_USD, NanoUsd
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.bills import Bill
from aisoc_cost.prices.book import price_keys

TOLERANCE_PERCENT = 1
_CENT = NANO_PER_USD // 100

# How far the ledger may be from an amount that was billed on so many lines.
_Tolerance = Callable[[NanoUsd, int], NanoUsd]


class Verdict(StrEnum):
    BILL_HIGHER = "bill_higher"
    BILL_LOWER = "bill_lower"
    MODELS_DIFFER = "models_differ"
    ESTIMATES_TOO_HIGH = "estimates_too_high"
    BEFORE_LEDGER = "before_ledger"
    STILL_GROWING = "still_growing"
    MATCHES_WITH_ESTIMATES = "matches_with_estimates"
    MATCHES_WITH_TOOLS = "matches_with_tools"
    MATCHES = "matches"
    NO_BILL = "no_bill"

    @property
    def label(self) -> str:
        return self.replace("_", " ")

    @property
    def is_gap(self) -> bool:
        return not self.startswith("matches") and self not in (Verdict.STILL_GROWING, Verdict.NO_BILL)


LEDGER_ABOVE = (Verdict.BILL_LOWER, Verdict.ESTIMATES_TOO_HIGH)


class Calls(Struct, frozen=True):
    """A day's calls to one provider, by the model's `family`."""

    metered: Mapping[str, Totals]
    traced: Mapping[str, Totals]
    """They may be sampled, or paid for by subscription, so no verdict rests on them."""
    unattributed: Mapping[str, Totals]
    """Those whose provider is unknown, under "" if their model is too."""
    above_list: Mapping[str, NanoUsd] = {}
    """How far the measured money is above the list price, for the models that have one."""


class Compared(Struct, frozen=True, kw_only=True):
    """A billed amount, or None for no bill, and the calls that it should be for."""

    billed: NanoUsd | None
    unexplained: NanoUsd | None
    """The bill less what was measured. An estimate may suggest where that went, but explains nothing for sure."""
    totals: Totals

    @property
    def shown_billed(self) -> str:
        return billed_amount(self.billed)

    @property
    def shown_unexplained(self) -> str:
        return wording.DASH if self.unexplained is None else wording.dollars(self.unexplained)


class Row(Compared, frozen=True, kw_only=True):
    verdict: Verdict
    traced: Totals
    unattributed: Totals
    above_list: NanoUsd | None

    @property
    def gap_nano(self) -> NanoUsd:
        """The size of a gap. It mixes two kinds of money, so it ranks and is never shown."""
        unexplained = self.unexplained or 0
        return abs(unexplained if unexplained < 0 else unexplained - self.totals.estimated_nano)


class ModelRow(Row, frozen=True, kw_only=True):
    model: str | None
    """None for charges that name no model, such as web searches."""


class DayRow(Row, frozen=True, kw_only=True):
    provider: str
    day: Day
    models: list[ModelRow]
    """The largest gap first. Empty unless the bill names models."""

    @property
    def model_gaps(self) -> list[ModelRow]:
        return [row for row in self.models if row.verdict.is_gap]

    @property
    def gaps(self) -> list[Row]:
        """The models that differ, or the day itself if it differs and its bill names none."""
        rows: list[Row] = [*self.models] or [self]
        return [row for row in rows if row.verdict.is_gap]


def billed_amount(nano: NanoUsd | None) -> str:
    return "no bill" if nano is None else wording.dollars(nano)


@lru_cache(maxsize=4096)
def family(name: str) -> str:
    """One name for a model as it is asked for, as it answers, and as a console writes it: `Claude Sonnet 3.7`."""
    name = name.lower().replace(" ", "-")
    name = (price_keys(name) or [name])[-1]
    if not name.startswith("claude-"):
        return name
    return re.sub(r"^claude-([a-z]+)-(3(-\d)?)$", r"claude-\2-\1", name.replace(".", "-").removesuffix("-0"))


def judge(bill: Bill, calls: Calls, in_ledger: bool) -> DayRow:
    """`in_ledger` is whether the ledger has any call to the provider by that day."""
    totals, tolerance = Totals.sum(calls.metered.values()), _tolerance_of(bill)
    models = _by_model(bill, calls, tolerance)
    unexplained = None if bill.nano is None else bill.nano - totals.measured_nano
    verdict = Verdict.NO_BILL
    if unexplained is not None:
        verdict = _compare(unexplained, totals, tolerance(bill.nano or 0, len(bill.lines)))
        verdict = _with_models(verdict, unexplained, models) if models else verdict
    if verdict.is_gap and not in_ledger:
        verdict = Verdict.BEFORE_LEDGER
    elif verdict in LEDGER_ABOVE and bill.day >= clock.today():
        verdict = Verdict.STILL_GROWING
    return DayRow(
        provider=bill.provider,
        day=bill.day,
        billed=bill.nano,
        unexplained=unexplained,
        verdict=verdict,
        totals=totals,
        traced=Totals.sum(calls.traced.values()),
        unattributed=Totals.sum(calls.unattributed.values()),
        above_list=sum(calls.above_list.values()) if calls.above_list else None,
        models=models,
    )


def _tolerance_of(bill: Bill) -> _Tolerance:
    # A little-used model gets up to a cent of the day's tolerance, since one call across midnight is much of it.
    least = min(abs(bill.nano or 0) * TOLERANCE_PERCENT // 100, _CENT)
    # Anthropic's console rounds each row of its export to a cent.
    rounded = bill.provider == ANTHROPIC and not any(nano % _CENT for nano in bill.lines.values())
    return lambda billed, lines: max(abs(billed) * TOLERANCE_PERCENT // 100, least) + rounded * lines * _CENT // 2


def _compare(unexplained: NanoUsd, totals: Totals, tolerance: NanoUsd) -> Verdict:
    if abs(unexplained) <= tolerance:
        return Verdict.MATCHES
    if unexplained < 0:
        return Verdict.BILL_LOWER
    if abs(unexplained - totals.estimated_nano) <= tolerance:
        return Verdict.MATCHES_WITH_ESTIMATES
    return Verdict.BILL_HIGHER if unexplained > totals.estimated_nano else Verdict.ESTIMATES_TOO_HIGH


def _with_models(whole: Verdict, unexplained: NanoUsd, models: list[ModelRow]) -> Verdict:
    """A day matches only if each of its models does."""
    verdicts = {row.verdict for row in models}
    gaps = {verdict for verdict in verdicts if verdict.is_gap}
    if not gaps:
        estimates_needed = Verdict.MATCHES_WITH_ESTIMATES in (*verdicts, whole)
        return Verdict.MATCHES_WITH_ESTIMATES if estimates_needed else Verdict.MATCHES
    if len(gaps) == 1 and unexplained and (unexplained < 0) == (Verdict.BILL_LOWER in gaps):
        return gaps.pop()
    return whole if whole in (Verdict.BILL_HIGHER, Verdict.BILL_LOWER) else Verdict.MODELS_DIFFER


def _by_model(bill: Bill, calls: Calls, tolerance: _Tolerance) -> list[ModelRow]:
    billed, lines, nothing = Counter[str](), Counter[str](), Totals()
    for (model, _), nano in bill.lines.items():
        billed[family(model or "")] += nano
        lines[family(model or "")] += 1
    if not any(billed):
        return []
    rows = []
    for name in sorted({*billed, *calls.metered, *calls.traced}):
        totals = calls.metered.get(name, nothing)
        unexplained = billed[name] - totals.measured_nano
        verdict = _compare(unexplained, totals, tolerance(billed[name], lines[name]))
        rows.append(
            ModelRow(
                model=name or None,
                billed=billed.get(name),
                unexplained=unexplained if name in billed or totals.measured_count else None,
                verdict=Verdict.NO_BILL if name not in billed and verdict is Verdict.MATCHES else verdict,
                totals=totals,
                traced=calls.traced.get(name, nothing),
                unattributed=Totals.sum(calls.unattributed.get(one, nothing) for one in {name, ""}),
                above_list=calls.above_list.get(name),
            )
        )
    return sorted(_with_tools(rows, tolerance), key=lambda row: (not row.verdict.is_gap, -row.gap_nano))


def _with_tools(rows: list[ModelRow], tolerance: _Tolerance) -> list[ModelRow]:
    """The ledger counts a tool's fee with the model that used it, and a bill lists it apart, under no model."""
    tools = [row for row in rows if row.model is None and row.verdict is Verdict.BILL_HIGHER]
    users = [row for row in rows if row.billed is not None and (row.unexplained or 0) < row.totals.estimated_nano]
    if not tools or not users:
        return rows
    together = [*tools, *users]
    allowed = tolerance(sum(row.billed or 0 for row in together), len(together))
    totals = Totals.sum(row.totals for row in together)
    if _compare(sum(row.unexplained or 0 for row in together), totals, allowed).is_gap:
        return rows
    settled = {row.model for row in together if row.verdict.is_gap}
    return [replace(row, verdict=Verdict.MATCHES_WITH_TOOLS) if row.model in settled else row for row in rows]
