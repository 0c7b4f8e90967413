"""Each provider's bill beside the ledger, day by day: how they differ, and what could account for it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from functools import lru_cache

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.bills.lines import ANTHROPIC
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import Day
from aisoc_cost.cost.models import SelfHosted, split
from aisoc_cost.cost.money import NANO_PER_USD, NanoUsd
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import bills
from aisoc_cost.ledger.bills import Bill
from aisoc_cost.ledger.read.dashboard import Window
from aisoc_cost.prices.book import price_keys

TOLERANCE_PERCENT = 1
_CENT = NANO_PER_USD // 100


class Verdict(StrEnum):
    BILL_HIGHER = "bill_higher"
    BILL_LOWER = "bill_lower"
    BEFORE_LEDGER = "before_ledger"
    STILL_GROWING = "still_growing"
    MATCHES_WITH_ESTIMATES = "matches_with_estimates"
    MATCHES = "matches"
    NO_BILL = "no_bill"

    @property
    def label(self) -> str:
        return self.replace("_", " ")


def billed_amount(nano: NanoUsd | None) -> str:
    return "no bill" if nano is None else wording.dollars(nano)


class Pair(Struct, frozen=True):
    """A billed amount, or None for no bill, and the calls that it should be for."""

    billed: NanoUsd | None
    totals: Totals

    @property
    def unexplained(self) -> NanoUsd | None:
        """The bill less what was measured. An estimate may suggest where that went, but explains nothing for sure."""
        return None if self.billed is None else self.billed - self.totals.measured_nano

    @property
    def surprise(self) -> NanoUsd:
        """What estimates would not cover either. It mixes two kinds of money, so it ranks and is never shown."""
        return (self.unexplained or 0) - self.totals.estimated_nano

    @property
    def shown_billed(self) -> str:
        return billed_amount(self.billed)

    @property
    def shown_unexplained(self) -> str:
        return wording.DASH if self.unexplained is None else wording.dollars(self.unexplained)


class ModelRow(Pair, frozen=True):
    model: str | None
    """None for charges that name no model, such as web searches."""


class DayRow(Pair, frozen=True):
    provider: str
    day: Day
    verdict: Verdict
    models: list[ModelRow]
    """The largest difference first. Empty unless the bill names models."""
    unattributed: Totals
    """That day's calls whose provider is unknown."""

    @property
    def summary(self) -> str:
        billed = f"{self.provider} billed {self.shown_billed} for {clock.to_date(self.day)}"
        if not self.totals.calls:
            return f"{billed}, and the ledger has no call to it that day."
        measured = self.totals.measured_nano
        if not self.totals.measured_count:
            return f"{billed}, and the ledger measured none of it."
        ratio = (self.billed or 0) / measured if measured else 0
        times = f", {ratio:,.1f} times the" if ratio >= 2 else " against the"
        return f"{billed}{times} {wording.dollars(measured)} measured. {self.shown_unexplained} is unexplained."

    @property
    def causes(self) -> list[str]:
        """What could account for the difference, the most particular first."""
        return [] if self.verdict in (Verdict.MATCHES, Verdict.NO_BILL) else list(_causes(self))


class Reconciliation(Struct, frozen=True):
    window: Window
    days: list[DayRow]
    """Newest first."""

    @property
    def gaps(self) -> list[DayRow]:
        """The largest first. Bills from before a provider was metered are no surprise, so they come last."""
        wanted = (Verdict.BILL_HIGHER, Verdict.BILL_LOWER, Verdict.BEFORE_LEDGER)
        gaps = (row for row in self.days if row.verdict in wanted)
        return sorted(gaps, key=lambda row: (row.verdict is Verdict.BEFORE_LEDGER, -abs(row.surprise)))

    @property
    def billed_count(self) -> int:
        return sum(row.billed is not None for row in self.days)

    @property
    def summary(self) -> str:
        billed = self.billed_count
        if not billed:
            return "No bill covers this window. Widen it, or add one with `aisoc-cost bills import` or `bills fetch`."
        gaps = len(self.gaps)
        return f"{wording.counted(gaps, 'gap') if gaps else 'No gap'} in {wording.counted(billed, 'daily bill')}."


def reconcile(db: Connection, tenant_id: int, days: int | None, self_hosted: SelfHosted) -> Reconciliation:
    window = Window.last(days or _days_to_show(bills.billed_days(db, tenant_id)))
    billed = bills.since(db, tenant_id, window.first_day)
    called: dict[tuple[str, Day], dict[str, Totals]] = defaultdict(lambda: defaultdict(Totals))
    for day, model, totals in bills.hosted_calls(db, tenant_id, window.first_day):
        if model not in self_hosted:
            provider, name = split(model)
            called[provider, day][_family(name)] += totals
    metered_since: dict[str, Day] = {}
    for model, day in sorted(bills.first_called(db, tenant_id).items(), key=lambda pair: pair[1]):
        metered_since.setdefault(split(model)[0], day)
    rows = []
    for provider, day in sorted(billed.keys() | called.keys(), key=lambda key: (-key[1], key[0])):
        if provider:
            bill, models = billed.get((provider, day), Bill(provider, day, {})), called[provider, day]
            pair, unattributed = Pair(bill.nano, Totals.sum(models.values())), Totals.sum(called["", day].values())
            verdict = _verdict(pair, bill, day >= metered_since.get(provider, day + 1) or unattributed.calls > 0)
            rows.append(DayRow(pair.billed, pair.totals, provider, day, verdict, _by_model(bill, models), unattributed))
    return Reconciliation(window, rows)


def _days_to_show(billed_days: list[Day]) -> int:
    """Bills come late, so the default window reaches back over the latest year of them, however old that is."""
    recent = [day for day in billed_days if day > billed_days[-1] - 365]
    return max(30, clock.today() - recent[0] + 1) if recent else 30


@lru_cache(maxsize=4096)
def _family(name: str) -> str:
    """One name for a model as it is asked for, as it answers, and as a console writes it: `Claude Sonnet 3.7`."""
    name = name.lower().replace(" ", "-")
    name = (price_keys(name) or [name])[-1]
    if not name.startswith("claude-"):
        return name
    return re.sub(r"^claude-([a-z]+)-(3(-\d)?)$", r"claude-\2-\1", name.replace(".", "-").removesuffix("-0"))


def _by_model(bill: Bill, called: dict[str, Totals]) -> list[ModelRow]:
    billed: dict[str, NanoUsd] = defaultdict(int)
    for (model, _), nano in bill.lines.items():
        billed[_family(model or "")] += nano
    if not any(billed):
        return []
    rows = [ModelRow(billed.get(name), called.get(name, Totals()), name or None) for name in sorted({*billed, *called})]
    return sorted(rows, key=lambda row: -abs(row.surprise - (row.totals.measured_nano if row.billed is None else 0)))


def _verdict(pair: Pair, bill: Bill, metered: bool) -> Verdict:
    if pair.billed is None:
        return Verdict.NO_BILL
    tolerance = abs(pair.billed) * TOLERANCE_PERCENT // 100
    if bill.provider == ANTHROPIC and not any(nano % _CENT for nano in bill.lines.values()):
        # Its console's export rounds each row to a cent.
        tolerance += len(bill.lines) * _CENT // 2
    if abs(pair.surprise) <= tolerance:
        return Verdict.MATCHES if abs(pair.unexplained or 0) <= tolerance else Verdict.MATCHES_WITH_ESTIMATES
    if not metered:
        return Verdict.BEFORE_LEDGER
    if pair.surprise > 0:
        return Verdict.BILL_HIGHER
    return Verdict.STILL_GROWING if bill.day >= clock.today() else Verdict.BILL_LOWER


def _causes(row: DayRow) -> Iterator[str]:
    if row.day >= clock.today():
        yield "Today's bill is still growing. Fetch or import it again tomorrow."
    if row.totals.estimated_count:
        yield f"Calls that were estimated, not measured: {wording.estimated(row.totals)}."
    if row.verdict is Verdict.BEFORE_LEDGER:
        yield f"The ledger had no call to {row.provider} yet. `aisoc-cost import litellm` brings in earlier ones."
    elif row.verdict is Verdict.BILL_HIGHER:
        if row.totals.unpriced_count:
            yield f"{wording.counted(row.totals.unpriced_count)} to {row.provider} that the ledger could not price."
        if (unknown := row.unattributed).calls:
            cost = f": {wording.display(unknown)}" if unknown.unpriced_count < unknown.calls else ""
            yield f"{wording.counted(unknown.calls)} whose provider is unknown{cost}."
        for part in row.models:
            if not part.totals.calls and (part.billed or 0) > 0:
                what = (
                    f"{part.model}, which the ledger has no call to"
                    if part.model
                    else "charges with no model, such as tools"
                )
                yield f"{part.shown_billed} billed for {what}."
        yield "Traffic that never came through aisoc-cost, or is another tenant's: a bill is for the whole account."
    elif row.verdict is Verdict.BILL_LOWER:
        yield "A bill that was taken before the day's charges were all in, or for only part of the account."
        yield "A discount or a credit, or prices in the gateway that are too high."
        if row.provider == ANTHROPIC:
            yield "Priority Tier spend, which Anthropic's cost report leaves out."
