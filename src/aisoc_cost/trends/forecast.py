"""What this month will have cost by its end, and the day on which each cap would be reached."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from itertools import accumulate
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field
from sqlalchemy import Connection

from aisoc_cost.budgets import status
from aisoc_cost.budgets.rule import Amount
from aisoc_cost.budgets.standing import Standing
from aisoc_cost.cost import wording
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.figures import Display, Shape, WirePeriod, WireTotals
from aisoc_cost.cost.money import NanoUsd, to_wire
from aisoc_cost.cost.period import Period, PeriodRequest, local_today, midnight
from aisoc_cost.cost.projection import FEWEST_DAYS, MOST_DAYS, project
from aisoc_cost.cost.states import State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.counts import has_calls
from aisoc_cost.ledger.read.query import Query, by_value
from aisoc_cost.reports.breakdown import by_key_id

# Under a budget for each user or key, only those who have used most of theirs.
ALLOWANCES = 5
_DAY, _DAY_SECONDS = timedelta(days=1), 86_400


class Outlook(Struct, frozen=True):
    """One kind of money at the month's end."""

    expected_nano: NanoUsd
    low_nano: NanoUsd
    high_nano: NanoUsd
    running: dict[date, NanoUsd]
    """The month's total by the end of each of its days, past or to come."""
    spikes: list[date]

    @classmethod
    def of(cls, month: Period, days: Mapping[date, NanoUsd], basis: Period) -> "Outlook":
        today = basis.last + _DAY
        rest = project({day: days[day] for day in basis.dates}, Period(today, month.last).dates, days[today])
        running = list(accumulate(days.get(day, 0) + rest.expected.get(day, 0) for day in month.dates))
        low, high = running[-1] - min(rest.margin, rest.nano), running[-1] + rest.margin
        return cls(running[-1], low, high, dict(zip(month.dates, running, strict=True)), rest.spikes)

    @property
    def display(self) -> wording.Display:
        return wording.forecast(self.expected_nano, self.low_nano, self.high_nano)


class CapDate(Struct, frozen=True):
    standing: Standing
    kind: Literal["hard", "soft"]
    nano: NanoUsd
    day: date | None
    """None if it would not be reached this month."""

    @property
    def amount(self) -> str:
        return wording.dollars(self.nano)

    @property
    def is_reached(self) -> bool:
        return self.standing.used.nano >= self.nano

    @property
    def when(self) -> str:
        if self.is_reached:
            return "It has been reached"
        return f"About {wording.day(self.day)}" if self.day else "Not this month"


class MonthEnd(Shape):
    """An estimate, with its range. The amounts are null if no call of this kind stands behind them."""

    expected_usd: float | None = None
    low_usd: float | None = None
    high_usd: float | None = None


class CapForecast(Shape):
    covers: str
    title: str
    reached_on: date | None = Field(None, description="Of the hard cap. Null if it would not be reached this month.")
    soft_reached_on: date | None = Field(None, description="The same for the soft cap.")


class CostForecast(Shape):
    period: WirePeriod
    display: Display
    explanation: str = Field(description="What it goes by and what it cannot see, or why there is none.")
    so_far: WireTotals
    basis_period: WirePeriod | None
    """The days that it is based on. None if there are too few."""
    basis: WireTotals
    measured: MonthEnd
    estimated: MonthEnd
    caps: list[CapForecast]
    outlooks: dict[State, Outlook] = Field(exclude=True)
    """For measured calls and for estimated ones, the larger first. Empty if there is no forecast."""
    cap_dates: list[CapDate] = Field(exclude=True)

    @property
    def headline(self) -> str:
        if not self.outlooks:
            return "There is no forecast yet."
        return f"{self.period.first:%B} should end at {self.display.amount}."

    @property
    def detail(self) -> str:
        if not self.outlooks:
            return self.explanation
        (_, lead), *others = self.outlooks.items()
        likely = f"It is likely to lie between {wording.roughly(lead.low_nano)} and {wording.roughly(lead.high_nano)}."
        return likely + "".join(f" {state.capitalize()} calls add {one.display.amount}." for state, one in others)


def of(
    who: Principal, time_zone: str | None = None, filters: Filters | None = None, *, caps: bool = True
) -> CostForecast:
    """Caps are for all of the tenant's calls, so a forecast of only some has none."""
    today = local_today(zone := PeriodRequest(time_zone=time_zone).zone(who.time_zone()))
    month = Period.month_of(today, zone)
    with who.read_own() as db:
        query = who.query(month, by_key_id(db, who, filters or {}))
        days = _days(db, query, today)
        so_far = Totals.sum(sums for day, sums in days.items() if day >= month.first)
        basis = _basis(db, query, days, today)
        seen = Totals.sum(days[day] for day in (basis.dates if basis else ()))
        outlooks = {
            state: Outlook.of(month, {day: getattr(sums, f"{state}_nano") for day, sums in days.items()}, basis)
            for state in (State.MEASURED, State.ESTIMATED)
            if basis and seen.calls > seen.unpriced_count and getattr(seen + so_far, f"{state}_count")
        }
        reached = list(cap_dates(db, who.tenant_id)) if outlooks and caps and not query.filters else []
    outlooks = dict(sorted(outlooks.items(), key=lambda pair: -pair[1].expected_nano))
    explanation = _explanation(basis, seen, outlooks)
    return CostForecast(
        period=month,
        display=_display(outlooks) if outlooks else wording.Display(wording.DASH, explanation),
        explanation=explanation,
        so_far=so_far,
        basis_period=basis,
        basis=seen,
        measured=_month_end(outlooks.get(State.MEASURED)),
        estimated=_month_end(outlooks.get(State.ESTIMATED)),
        caps=_by_allowance(reached),
        outlooks=outlooks,
        cap_dates=reached,
    )


def _display(outlooks: dict[State, Outlook]) -> wording.Display:
    (_, lead), *others = outlooks.items()
    more = [f"plus {outlook.display.amount} for {state} calls" for state, outlook in others]
    return replace(lead.display, note=" · ".join([lead.display.note, *more]))


def _explanation(basis: Period | None, seen: Totals, outlooks: dict[State, Outlook]) -> str:
    if basis is None:
        return f"A forecast needs {FEWEST_DAYS} whole days of calls to go by."
    if not outlooks:
        return f"No call in {basis.label} has a price."
    sentences = [f"Each day to come is expected to be like the same weekday in {basis.label}."]
    if spikes := sorted({day for outlook in outlooks.values() for day in outlook.spikes}):
        sentences.append(f"Unusual days are not expected again: {', '.join(map(wording.day, spikes))}.")
    if seen.unpriced_count:
        sentences.append(f"It cannot see the {wording.counted(seen.unpriced_count)} of those days with no price.")
    return " ".join(sentences)


def _month_end(of: Outlook | None) -> MonthEnd:
    if of is None:
        return MonthEnd()
    return MonthEnd(
        expected_usd=to_wire(of.expected_nano), low_usd=to_wire(of.low_nano), high_usd=to_wire(of.high_nano)
    )


def _by_allowance(reached: list[CapDate]) -> list[CapForecast]:
    caps: dict[object, CapForecast] = {}
    for cap in reached:
        allowance = cap.standing.allowance
        both = caps.setdefault(allowance.id, CapForecast(covers=allowance.budget.covers, title=allowance.title))
        setattr(both, "reached_on" if cap.kind == "hard" else "soft_reached_on", cap.day)
    return list(caps.values())


def cap_dates(db: Connection, tenant_id: int) -> Iterator[CapDate]:
    """For each cap on money that has enough days of spend to go by, over a window of a day or longer."""
    for summary in status.overview(db, tenant_id):
        caps = summary.budget.caps
        is_short = caps.window == "rolling" and caps.window_seconds < _DAY_SECONDS
        if is_short or (caps.hard_nano is None and caps.soft_nano is None):
            continue
        today = local_today(zone := caps.time_zone or "UTC")
        for standing in summary.standings[:ALLOWANCES]:
            query = replace(standing.query, time_zone=zone)
            days = _days(db, query, today, caps.window_seconds // _DAY_SECONDS)
            if basis := _basis(db, query, days, today):
                spent = {day: Amount.of(sums).nano for day, sums in days.items()}
                own = standing.allowance.caps
                if own.soft_nano is not None:
                    yield CapDate(standing, "soft", own.soft_nano, _reached_on(standing, own.soft_nano, spent, basis))
                if own.hard_nano is not None:
                    yield CapDate(standing, "hard", own.hard_nano, _reached_on(standing, own.hard_nano, spent, basis))


def _reached_on(standing: Standing, cap: NanoUsd, days: Mapping[date, NanoUsd], basis: Period) -> date | None:
    today, caps, spent = basis.last + _DAY, standing.allowance.budget.caps, dict(days)
    if standing.used.nano >= cap:
        return today
    ahead = Period(today, Period.month_of(today).last).dates
    for day, nano in project({day: spent[day] for day in basis.dates}, ahead, spent[today]).expected.items():
        spent[day] = spent.get(day, 0) + nano
        length = {"day": 1, "week": day.isoweekday(), "month": day.day}.get(
            caps.window, caps.window_seconds // _DAY_SECONDS
        )
        if sum(spent[day - back * _DAY] for back in range(length)) >= cap:
            return day
    return None


def _days(db: Connection, query: Query, today: date, back: int = 0) -> dict[date, Totals]:
    """Every day that a forecast can need, up to today."""
    period = Period(today - max(back, MOST_DAYS, today.day) * _DAY, today, query.time_zone)
    found = by_value(db, query.during(period), "day")
    return {day: found.get(f"{day}", Totals()) for day in period.dates}


def _basis(db: Connection, query: Query, days: Mapping[date, Totals], today: date) -> Period | None:
    """Up to four weeks, ending yesterday. The days before the first call ever made are no sign of low spend."""
    first = today - MOST_DAYS * _DAY
    if not has_calls(db, replace(query, since=None, until=midnight(first, query.time_zone))):
        first = min((day for day, sums in days.items() if sums.calls), default=today)
    return Period(first, today - _DAY, query.time_zone) if (today - first).days >= FEWEST_DAYS else None
