"""A day's comparison in words: what differs, and what could account for it."""

from collections.abc import Iterator
from typing import NamedTuple

from aisoc_cost.bills.lines import ANTHROPIC
from aisoc_cost.bills.verdicts import LEDGER_ABOVE, DayRow, ModelRow, Row, Verdict
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.money import NanoUsd

MODELS_EXPLAINED = 5
_PROVIDERS = {"openai": "OpenAI", ANTHROPIC: "Anthropic"}


class _Cause(NamedTuple):
    words: str
    explains: NanoUsd | None = None
    """How much it could explain. It ranks, and is never shown. With None, whatever the other causes leave."""


def provider_name(provider: str) -> str:
    return _PROVIDERS.get(provider, provider)


def summary(day: DayRow) -> str:
    billed = f"{provider_name(day.provider)} billed {day.shown_billed} for {wording.day(clock.to_date(day.day))}"
    if day.verdict is Verdict.MODELS_DIFFER:
        gaps = (f"{row.verdict.label} on {_name(row)}" for row in day.model_gaps[:MODELS_EXPLAINED])
        return f"{billed}, and its models differ from the ledger's: {', '.join(gaps)}."
    if not day.totals.calls:
        return f"{billed}, and the ledger has {'only traced calls' if day.traced.calls else 'no call'} to it that day."
    if not day.totals.measured_count:
        text = f"{billed}, and the ledger measured none of it."
    else:
        text = f"{billed}, against {wording.measured(day.totals).amount} measured."
        if day.verdict is Verdict.BILL_LOWER:
            text += f" The bill is {wording.dollars(-(day.unexplained or 0))} lower."
        elif day.verdict.is_gap:
            text += f" {day.shown_unexplained} is unexplained."
    if day.verdict is Verdict.ESTIMATES_TOO_HIGH:
        text += f" The estimates are above that, at {wording.estimated(day.totals).amount}."
    return text


def causes(day: DayRow) -> list[str]:
    """Only what could have moved a model with a gap in that direction. What could explain the most comes first."""
    if day.billed is None:
        return []
    if day.verdict is Verdict.BEFORE_LEDGER:
        provider = provider_name(day.provider)
        return [f"The ledger had no call to {provider} yet. `aisoc-cost import litellm` brings in earlier ones."]
    found = []
    if day.day >= clock.today():
        found.append("Today's bill is still growing. Fetch or import it again tomorrow.")
    if day.verdict is not Verdict.STILL_GROWING:
        sized = [cause for row in day.gaps[:MODELS_EXPLAINED] for cause in _causes_with_sizes(row, day)]
        found += [words for words, _ in sorted(sized, key=lambda cause: -cause[1])]
    if day.verdict is Verdict.MATCHES_WITH_ESTIMATES:
        needed: list[Row] = [row for row in day.models if row.verdict is Verdict.MATCHES_WITH_ESTIMATES]
        found += map(_estimates, needed or [day])
    if day.verdict is Verdict.MATCHES and day.totals.estimated_count:
        found.append(f"The measured money alone matches the bill, without {_estimates(day)}")
    return list(dict.fromkeys(found))


def _causes_with_sizes(row: Row, day: DayRow) -> list[tuple[str, NanoUsd]]:
    """No cause explains more than the gap."""
    if row.verdict is Verdict.BILL_HIGHER:
        gap, found = row.unexplained or 0, list(_why_bill_is_higher(row, day))
    else:
        gap, found = row.gap_nano, list(_why_bill_is_lower(row, day))
    left = max(0, gap - sum(cause.explains or 0 for cause in found))
    return [(words, left if size is None else min(size, gap)) for words, size in found]


def _why_bill_is_higher(row: Row, day: DayRow) -> Iterator[_Cause]:
    if isinstance(row, ModelRow) and row.model is None:
        yield _Cause(f"{row.shown_billed} billed for charges with no model, such as tools.")
        return
    name, totals = _name(row), row.totals
    # A mix-up between two models moves both by about as much.
    alike = (other for other in day.model_gaps if row.gap_nano / 2 <= other.gap_nano <= row.gap_nano * 2)
    if lower := next((other for other in alike if other.model and other.verdict in LEDGER_ABOVE), None):
        words = f"Calls to {name} that the ledger has under {lower.model}, where the bill is lower."
        yield _Cause(words, lower.gap_nano)
    if totals.estimated_count:
        yield _Cause(_estimates(row), totals.estimated_nano)
    if totals.unpriced_count:
        floor = f", which cost {wording.at_least(totals.floor_nano)}" if totals.floor_nano else ""
        words = f"{wording.counted(totals.unpriced_count)} to {name} that the ledger could not price{floor}."
        yield _Cause(words, max(totals.floor_nano, _at_mean_cost(row, totals.unpriced_count - totals.failed_count)))
    if row.traced.calls:
        words = f"Traced calls to {name}, which are counted apart: {wording.inline(row.traced)}."
        yield _Cause(words, row.traced.rank_nano + _at_mean_cost(day, row.traced.unpriced_count))
    if (unknown := row.unattributed).calls:
        words = f"Calls whose provider is unknown: {wording.inline(unknown)}."
        yield _Cause(words, unknown.rank_nano + _at_mean_cost(day, unknown.unpriced_count - unknown.failed_count))
    if row.above_list is not None and -row.above_list * 100 > totals.measured_nano:
        words = f"A discount in the gateway that the provider did not give. {_against_list(name, row.above_list)}"
        yield _Cause(words, -row.above_list)
    if not totals.calls and not row.traced.calls:
        yield _Cause(f"{row.shown_billed} billed for {name}, which the ledger has no call to.")
    if totals.floor_nano < row.gap_nano:
        yield _Cause(f"Traffic to {name} that never came through aisoc-cost, or another tenant's on the same account.")


def _why_bill_is_lower(row: Row, day: DayRow) -> Iterator[_Cause]:
    name = _name(row)
    if isinstance(row, ModelRow) and row.model is None:
        yield _Cause(f"A credit of {wording.dollars(-(row.billed or 0))} that names no model.")
        return
    if row.billed is None:
        yield _Cause(f"The bill has no line for {name}: it may be on another account, or under another name.")
        return
    if tools := sum(max(0, other.billed or 0) for other in day.models if other.model is None):
        yield _Cause(f"Tool fees, which the ledger counts with {name} and the bill lists apart.", tools)
    prices = "the gateway's prices" if row.verdict is Verdict.BILL_LOWER else "the prices behind the estimates"
    yield _Cause(f"A discount or a credit on {name} that {prices} leave out.")
    if row.verdict is Verdict.BILL_LOWER:
        margin = "A margin that the gateway adds, or a rate in it that is too high."
        if row.above_list is None:
            yield _Cause(margin)
        elif row.above_list * 100 > row.totals.measured_nano:
            yield _Cause(f"{margin} {_against_list(name, row.above_list)}", row.above_list)
    yield _Cause("A bill that was taken before the day's charges were all in, or for only part of the account.")
    if day.provider == ANTHROPIC:
        yield _Cause("Priority Tier spend, which Anthropic's cost report leaves out.")


def _at_mean_cost(row: Row, calls: int) -> NanoUsd:
    """What so many calls would cost at the mean of the row's priced ones. If it has none, they could be all of it."""
    priced = row.totals.measured_count + row.totals.estimated_count
    return calls * (row.totals.rank_nano // priced if priced else row.gap_nano)


def _against_list(name: str, above: NanoUsd) -> str:
    return f"Calls to {name} were measured at {wording.roughly(abs(above))} {'above' if above > 0 else 'below'} list."


def _estimates(row: Row) -> str:
    estimate = wording.estimated(row.totals).amount
    return f"{wording.counted(row.totals.estimated_count)} to {_name(row)} with only an estimate, of {estimate}."


def _name(row: Row) -> str:
    return provider_name(row.provider) if isinstance(row, DayRow) else getattr(row, "model", None) or "other charges"
