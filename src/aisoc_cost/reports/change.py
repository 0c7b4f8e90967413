"""Why spend changed between two periods, and who moved most."""

from collections import defaultdict
from contextlib import suppress
from fractions import Fraction
from functools import partial

from msgspec.structs import replace
from pydantic import Field
from sqlalchemy import Connection

from aisoc_cost.cost import causes
from aisoc_cost.cost.causes import Cause, Cell, Weights
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.figures import Figures, Shape, WirePeriod, WireTotals, difference_figures
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.cost.states import Rule, State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read import query as ledger
from aisoc_cost.ledger.read.query import Query
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.reports.breakdown import has_history_for, select
from aisoc_cost.reports.change_words import NAMES, Change

MOVERS = 5
# Nothing can have moved by more than it cost in one of the periods, so the movers are among the most expensive.
_CANDIDATES = {"user": 200, "key": 200, "run_id": 20}
# Causes that are less than this part of all that moved are shown as one.
_MINOR = 100


class Difference(Figures):
    """Each amount and count is the later period's less the earlier one's."""


class CausePart(Difference):
    cause: Cause
    explanation: str


class MoverPart(Difference):
    by: dict[str, str]


class CostChange(Shape):
    period: WirePeriod
    against: WirePeriod
    summary: str
    before: WireTotals
    after: WireTotals
    change: Difference
    parts: list[CausePart] = Field(description="The largest first. They add up to `change` exactly.")
    movers: list[MoverPart] = Field(description="The users, keys and runs whose spend moved most.")
    headline: str = Field(exclude=True)
    reason: str = Field(exclude=True)
    unseen: str = Field(exclude=True)

    @property
    def shown_parts(self) -> list[tuple[str, str, Totals]]:
        """The name, explanation and difference of each cause that matters, and then of the rest as one."""
        moved = sum(part.totals.magnitude[0] for part in self.parts)
        major = [part for part in self.parts if part.totals.magnitude[0] * _MINOR > moved or part.totals.unpriced_count]
        rest = self.change.totals - Totals.sum(part.totals for part in major)
        shown = [(NAMES[part.cause], part.explanation, part.totals) for part in major]
        return [*shown, ("Other", "From causes of under 1% each.", rest)] if rest.magnitude[0] else shown


def of(who: Principal, asked: PeriodRequest, against: PeriodRequest, filters: Filters, books: PriceBooks) -> CostChange:
    """By default a period is set against the one before it."""
    with who.read_own() as db:
        period, later = select(db, who, asked, filters)
        named = against.given(period.time_zone)
        other = named or period.comparable
        earlier = replace(later, since=other.start, until=named.end if named else period.comparable_end)
        change, movers = explain(db, earlier, later, books), list[MoverPart]()
        for dimension in _CANDIDATES:
            # Days that were pruned under schema 0001 cannot be split by every label.
            with suppress(UserError):
                movers += _movers(db, earlier, later, dimension)
        if not change.before.calls:
            headline, reason = f"There were no calls in {other.label} to compare with.", ""
        elif change.main_cause is Cause.CALLS and not has_history_for(db, who, other):
            headline = change.headline
            reason = f"That is no fair comparison, as the first call ever was made well into {other.label}."
        else:
            headline, reason = change.headline, change.reason
    return CostChange(
        period=period,
        against=other,
        summary=" ".join(filter(None, (headline, reason, change.unseen))),
        before=change.before,
        after=change.after,
        change=Difference(**difference_figures(change.difference)),
        parts=[
            CausePart(**difference_figures(part), cause=cause, explanation=change.explanation(cause))
            for cause, part in change.parts.items()
        ],
        movers=movers,
        headline=headline,
        reason=reason,
        unseen=change.unseen,
    )


def explain(db: Connection, earlier: Query, later: Query, books: PriceBooks) -> Change:
    before, after = _cells(db, earlier), _cells(db, later)
    return Change(before, after, causes.split(before, after, partial(_weights, PriceBook(books.published(db)))))


def _cells(db: Connection, query: Query) -> dict[Cell, Totals]:
    cells: dict[Cell, Totals] = defaultdict(Totals)
    for group in ledger.breakdown(db, query, ("resolved_model", "state", "basis", "service_tier"), None).groups:
        model, state, basis, tier = group.by.values()
        cells[Cell(model, State(str(state)), basis == Rule.CACHE_HIT, tier)] += group.totals
    return dict(cells)


def _weights(book: PriceBook, model: str | None) -> Weights:
    card = book.card(sample_call(model))
    if card is None or not card.rates.get("input"):
        return Weights()
    rated = card.rates.keys() & Weights._fields
    return Weights(**{kind: Fraction(card.rates[kind] / card.rates["input"]) for kind in rated})


def _movers(db: Connection, earlier: Query, later: Query, dimension: str) -> list[MoverPart]:
    tops = (ledger.first_values(db, query, dimension, _CANDIDATES[dimension]) for query in (earlier, later))
    values = sorted({value for top in tops for value in top})
    before, after = (ledger.by_value(db, query.where(dimension, values), dimension) for query in (earlier, later))
    moved = {value: after.get(value, Totals()) - before.get(value, Totals()) for value in values}
    most = sorted(values, key=lambda value: moved[value].magnitude, reverse=True)[:MOVERS]
    return [
        MoverPart(**difference_figures(moved[value]), by={dimension: value})
        for value in most
        if any(moved[value].magnitude)
    ]
