"""A charge: a statement under its tenant's terms. It has one amount due, and shows no cost."""

from collections.abc import Iterator
from datetime import datetime
from fractions import Fraction
from typing import Literal, NamedTuple

from pydantic import Field

from aisoc_cost.cost import wording
from aisoc_cost.cost.figures import PeriodShape, Shape
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.terms import Rates, Terms, amount, apportion, rounded
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports.statements import months
from aisoc_cost.reports.statements.months import Line, Statement
from aisoc_cost.reports.statements.shapes import heading

ChargedState = Literal["measured", "estimated"]
_DECIMAL_TEXT = "Decimal text, with as many decimals as the currency has."
_WHY_LEFT_OUT = {
    "estimated": "whose cost is only estimated",
    "not_measured": "with no known cost",
    "subscription": "covered by a subscription",
    "traced": "known only from traces",
}


class ChargeLine(Shape):
    kind: Literal["line", "adjustment"]
    state: ChargedState = Field(description="Whether the amount rests on measured money, or on an estimate.")
    month: str = Field(description="The month in which the calls were made.")
    by: dict[str, str | None] | None = Field(description="Null for the sum of the lines beyond `limit`.")
    label: str
    call_count: int = Field(description="In an adjustment it is a difference, and may be negative.")
    amount: str = Field(description=_DECIMAL_TEXT, examples=["104.37"])


class ShownApart(Shape):
    """A change to a month that was closed in another currency, or with no terms. It is not in the amount due."""

    month: str
    state: ChargedState
    call_count: int = Field(description="A difference, which may be negative.")
    currency: str | None = Field(description="Null if that month had no terms.")
    amount: str | None = Field(description="In that currency. Null if that month had no terms.")


class LeftOut(Shape):
    reason: Literal["estimated", "not_measured", "subscription", "traced"]
    call_count: int
    words: str


class Charge(Shape):
    tenant: str
    month: str
    period: PeriodShape
    closed_at: datetime | None = Field(description="Null for a draft, which only the operator sees.")
    operator: str | None = Field(description="Who it is from: `AISOC_OPERATOR_NAME`.")
    group_by: str
    currency: str = Field(examples=["EUR"])
    amount_due: str = Field(description=f"{_DECIMAL_TEXT} The lines add up to it.", examples=["1204.37"])
    lines: list[ChargeLine]
    apart: list[ShownApart]
    left_out: list[LeftOut] = Field(description="Calls that are not charged.")


class _Part(NamedTuple):
    """The calls of one month in one state, and the terms that the month had."""

    month: str
    state: ChargedState
    terms: Terms | None
    lines: list[Line]

    def nano_and_calls(self, totals: Totals) -> tuple[NanoUsd, int]:
        if self.state == "measured":
            return totals.measured_nano, totals.measured_count
        return totals.estimated_nano, totals.estimated_count

    @property
    def total(self) -> tuple[NanoUsd, int]:
        return self.nano_and_calls(Totals.sum(line.totals for line in self.lines))

    @property
    def is_left_out(self) -> bool:
        return self.state == "estimated" and self.terms is not None and not self.terms.charge_estimates


def read(
    who: Principal, month: str, dimension: str, limit: int | None, rates: Rates, operator_name: str | None
) -> Charge:
    # A draft would show the terms as they are now, and at any exchange rate.
    if not who.is_operator and not months.calendar(who).month(month).closed_at:
        raise NotFound("There is no charge, because the month is not closed.")
    return charge(who, months.read(who, month, dimension, None), rates, operator_name, limit)


def charge(who: Principal, found: Statement, rates: Rates, operator_name: str | None, limit: int | None) -> Charge:
    """`found` has every line. A closed month has its own rate and operator's name, and takes no other."""
    terms = terms_of(found, rates)
    if terms is None:
        why = "had no terms when the month was closed" if found.month.closed_at else "has no terms"
        raise NotFound(f"There is no charge, because {found.tenant.name} {why}.")
    months.check_rate(found.tenant, terms)
    parts = list(_parts(found, terms))
    charged = [part for part in parts if not part.is_left_out]
    due = [(part, part.terms) for part in charged if part.terms and part.terms.currency == terms.currency]
    # The whole is rounded once, and then shared out, so it is the same by every dimension.
    exact = [part.total[0] * its_terms.units_per_nano for part, its_terms in due]
    units_due = rounded(sum(exact, Fraction()))
    shares = zip(due, apportion(units_due, exact), strict=True)
    return Charge(
        **heading(found),
        operator=found.month.operator_name or operator_name,
        group_by=found.dimension,
        currency=terms.currency,
        amount_due=f"{amount(units_due, terms.currency):f}",
        lines=[line for (part, its_terms), units in shares for line in _lines(found, part, its_terms, units, limit)],
        apart=[_apart(part) for part in charged if not part.terms or part.terms.currency != terms.currency],
        left_out=_left_out(found, parts, months.subscription_calls(who, found)),
    )


def terms_of(found: Statement, rates: Rates) -> Terms | None:
    terms = found.month.terms
    return terms.at(rates) if terms and not found.month.closed_at else terms


def margin(found: Statement, terms: Terms) -> Totals:
    """What is charged less what it cost, in dollars. An estimate that is not charged is a loss."""
    measured = estimated = 0
    for part in _parts(found, terms):
        if part.terms and part.state == "measured":
            measured += part.terms.margin(part.total[0])
        elif part.terms:
            estimated += -part.total[0] if part.is_left_out else part.terms.margin(part.total[0])
    counts = found.shown_total
    return Totals(
        measured_nano=measured,
        measured_count=counts.measured_count,
        estimated_nano=estimated,
        estimated_count=counts.estimated_count,
    )


def _parts(found: Statement, terms: Terms) -> Iterator[_Part]:
    by_month = {found.month.month: found.own.lines}
    for line in sorted(found.adjustments.lines, key=lambda line: line.month):
        by_month.setdefault(line.month, []).append(line)
    states: tuple[ChargedState, ...] = ("measured", "estimated")
    for month, lines in by_month.items():
        for state in states:
            part = _Part(month, state, terms if month == found.month.month else found.closed[month].terms, [])
            part.lines.extend(line for line in lines if any(part.nano_and_calls(line.totals)))
            if part.lines:
                yield part


def _lines(found: Statement, part: _Part, terms: Terms, units: int, limit: int | None) -> Iterator[ChargeLine]:
    def line(by: dict[str, str | None] | None, label: str, calls: int, share: int) -> ChargeLine:
        return ChargeLine(
            kind="line" if part.month == found.month.month else "adjustment",
            state=part.state,
            month=part.month,
            by=by,
            label=label,
            call_count=calls,
            amount=f"{amount(share, terms.currency):f}",
        )

    rows = [(one.value, *part.nano_and_calls(one.totals)) for one in part.lines]
    rows.sort(key=lambda row: (0 if found.dimension == "day" else -abs(row[1]), row[0] or ""))
    factor = terms.units_per_nano
    shares = apportion(units, [cost * factor for _, cost, _ in rows])
    for (value, _, calls), share in zip(rows[:limit], shares, strict=False):
        yield line({found.dimension: value}, found.label(value), calls, share)
    if limit is not None and (others := rows[limit:]):
        yield line(None, wording.counted(len(others), "other"), sum(row[2] for row in others), sum(shares[limit:]))


def _apart(part: _Part) -> ShownApart:
    (cost, calls), terms = part.total, part.terms
    charged = terms and f"{amount(rounded(cost * terms.units_per_nano), terms.currency):f}"
    return ShownApart(
        month=part.month, state=part.state, call_count=calls, currency=terms and terms.currency, amount=charged
    )


def _left_out(found: Statement, parts: list[_Part], subscription_calls: int) -> list[LeftOut]:
    counts = {
        "estimated": sum(max(0, part.total[1]) for part in parts if part.is_left_out),
        "not_measured": found.shown_total.unpriced_count - subscription_calls,
        "subscription": subscription_calls,
        "traced": found.traced.calls,
    }
    return [
        LeftOut(reason=reason, call_count=calls, words=f"{wording.counted(calls)} {_WHY_LEFT_OUT[reason]}")
        for reason, calls in counts.items()
        if calls > 0
    ]
