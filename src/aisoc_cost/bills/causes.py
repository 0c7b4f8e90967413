"""A day's comparison in words: what differs, and what could account for it."""

from collections.abc import Iterator

from aisoc_cost.bills.lines import ANTHROPIC
from aisoc_cost.bills.verdicts import LEDGER_ABOVE, DayRow, ModelRow, Row, Verdict
from aisoc_cost.cost import clock, wording

MODELS_EXPLAINED = 5


def summary(day: DayRow) -> str:
    billed = f"{day.provider} billed {day.shown_billed} for {clock.to_date(day.day)}"
    measured = day.totals.measured_nano
    if day.verdict is Verdict.MODELS_DIFFER:
        gaps = (f"{row.verdict.label} on {_name(row)}" for row in day.model_gaps[:MODELS_EXPLAINED])
        return f"{billed}, and its models differ from the ledger's: {', '.join(gaps)}."
    if not day.totals.calls:
        return f"{billed}, and the ledger has {'only traced calls' if day.traced.calls else 'no call'} to it that day."
    ratio = (day.billed or 0) / day.totals.measured_nano if measured else 0
    if not day.totals.measured_count:
        text = f"{billed}, and the ledger measured none of it."
    else:
        times = f", {ratio:,.1f} times the" if ratio >= 2 else " against the"
        text = f"{billed}{times} {wording.dollars(measured)} measured."
        if day.verdict is Verdict.BILL_LOWER:
            text += f" The bill is {wording.dollars(-(day.unexplained or 0))} lower."
        elif day.verdict.is_gap:
            text += f" {day.shown_unexplained} is unexplained."
    if day.verdict is Verdict.ESTIMATES_TOO_HIGH:
        text += f" The estimates are above that, at {wording.estimated(day.totals).amount}."
    return text


def causes(day: DayRow) -> list[str]:
    """For each model with a gap, the largest first, only what could have moved that model in that direction."""
    if day.billed is None:
        return []
    if day.verdict is Verdict.BEFORE_LEDGER:
        return [f"The ledger had no call to {day.provider} yet. `aisoc-cost import litellm` brings in earlier ones."]
    found = []
    if day.day >= clock.today():
        found.append("Today's bill is still growing. Fetch or import it again tomorrow.")
    if day.verdict is not Verdict.STILL_GROWING:
        for row in day.gaps[:MODELS_EXPLAINED]:
            found += _of_gap(row, day)
    if day.verdict is Verdict.MATCHES_WITH_ESTIMATES:
        needed: list[Row] = [row for row in day.models if row.verdict is Verdict.MATCHES_WITH_ESTIMATES]
        found += map(_estimates, needed or [day])
    if day.verdict is Verdict.MATCHES and day.totals.estimated_count:
        found.append(f"The measured money alone matches. The day also has {wording.estimated(day.totals)}.")
    return list(dict.fromkeys(found))


def _of_gap(row: Row, day: DayRow) -> Iterator[str]:
    if row.verdict is Verdict.BILL_HIGHER:
        # A mix-up between two models moves both by about as much.
        alike = (other for other in day.model_gaps if row.gap_nano / 2 <= other.gap_nano <= row.gap_nano * 2)
        lower = [other for other in alike if other.model and other.verdict in LEDGER_ABOVE]
        if lower and isinstance(row, ModelRow) and row.model:
            yield f"Calls to {row.model} that the ledger has under {lower[0].model}, where the bill is lower."
        yield from _of_higher_bill(row)
    elif row.verdict in LEDGER_ABOVE:
        yield from _of_lower_bill(row, day)


def _of_higher_bill(row: Row) -> Iterator[str]:
    if isinstance(row, ModelRow) and row.model is None:
        yield f"{row.shown_billed} billed for charges with no model, such as tools."
        return
    name, totals = _name(row), row.totals
    if totals.estimated_count:
        yield _estimates(row)
    if totals.unpriced_count:
        floor = f", which cost {wording.at_least(totals.floor_nano)}" if totals.floor_nano else ""
        yield f"{wording.counted(totals.unpriced_count)} to {name} that the ledger could not price{floor}."
    if row.traced.calls:
        yield f"Traced calls to {name}, which are counted apart: {wording.inline(row.traced)}."
    if row.unattributed.calls:
        yield f"Calls whose provider is unknown: {wording.inline(row.unattributed)}."
    if not totals.calls and not row.traced.calls:
        yield f"{row.shown_billed} billed for {name}, which the ledger has no call to."
    if totals.floor_nano < row.gap_nano:
        yield f"Traffic to {name} that never came through aisoc-cost, or that is another tenant's on the same account."


def _of_lower_bill(row: Row, day: DayRow) -> Iterator[str]:
    name = _name(row)
    if isinstance(row, ModelRow) and row.model is None:
        yield f"A credit of {wording.dollars(-(row.billed or 0))} that names no model."
        return
    if row.billed is None:
        yield f"The bill has no line for {name}: it may be on another account, or under another name."
        return
    if any(other.model is None and (other.billed or 0) > 0 for other in day.models):
        yield f"Tool fees, which the ledger counts with {name} and the bill lists apart."
    prices = "the gateway's prices" if row.verdict is Verdict.BILL_LOWER else "the prices behind the estimates"
    yield f"A discount or a credit on {name} that {prices} leave out."
    yield "A bill that was taken before the day's charges were all in, or for only part of the account."
    if day.provider == ANTHROPIC:
        yield "Priority Tier spend, which Anthropic's cost report leaves out."


def _estimates(row: Row) -> str:
    return f"Calls to {_name(row)} that were estimated, not measured: {wording.estimated(row.totals)}."


def _name(row: Row) -> str:
    return row.provider if isinstance(row, DayRow) else getattr(row, "model", None) or "other charges"
