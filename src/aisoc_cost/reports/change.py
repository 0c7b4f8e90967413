"""Why spend changed between two periods, and who moved most."""

from collections import defaultdict
from contextlib import suppress
from fractions import Fraction
from functools import partial

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.cost import causes, wording
from aisoc_cost.cost.causes import Cause, Cell, Weights
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.period import Period, PeriodRequest
from aisoc_cost.cost.states import Rule, State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read import query as ledger
from aisoc_cost.ledger.read.query import Query
from aisoc_cost.ledger.read.ranking import most_expensive
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.reports.breakdown import select

MOVERS = 5
# Nothing can have moved by more than it cost in one of the periods, so the movers are among the most expensive.
_CANDIDATES = {"user": 200, "key": 200, "run_id": 20}

CAUSES = {
    Cause.CALLS: ("Number of calls", "More or fewer calls were made."),
    Cause.MODEL_MIX: ("Mix of models", "Calls went to other models than before."),
    Cause.TOKENS_PER_CALL: ("Tokens a call", "Calls to the same models read or wrote more or fewer tokens."),
    Cause.CACHING: (
        "Caching",
        "More or less of the input, or of the replies, came from a cache.",
    ),
    Cause.PRICE: ("Price", "The same usage of the same models cost a different amount, fees for tools included."),
    Cause.COVERAGE: ("Coverage", "Calls moved between measured, estimated and not priced. That is no saving or rise."),
}


class Mover(Struct, frozen=True):
    value: str
    before: Totals
    after: Totals

    @property
    def difference(self) -> Totals:
        return self.after - self.before


class Change(Struct, frozen=True):
    period: Period
    against: Period
    before: Totals
    after: Totals
    parts: dict[Cause, Totals]
    """The largest first."""
    movers: dict[str, list[Mover]]

    @property
    def summary(self) -> str:
        cause, part = next(iter(self.parts.items()))
        if not self.before.calls:
            found = f"There were no calls in {self.against.label} to compare with."
        elif part.magnitude == (0, 0):
            found = "No priced spend changed."
        else:
            found = f"The largest cause is {CAUSES[cause][0].lower()}: {wording.difference(part)}."
        if not (self.before.unpriced_count or self.after.unpriced_count):
            return found
        unseen = wording.counted(self.after.unpriced_count, "unpriced call")
        return f"{found} This cannot see {unseen} now, and {self.before.unpriced_count:,} before."


def of(who: Principal, asked: PeriodRequest, against: PeriodRequest, filters: Filters, books: PriceBooks) -> Change:
    with who.read_own() as db:
        period, query = select(db, who, asked, filters)
        return explain(db, query, period, against.given(period.time_zone), books)


def explain(db: Connection, query: Query, period: Period, against: Period | None, books: PriceBooks) -> Change:
    """`query` gives the tenant and the filters. By default a period is set against the one before it."""
    against = against or period.comparable
    earlier, later = (query.during(one) for one in (against, period))
    before, after = _cells(db, earlier), _cells(db, later)
    movers = {}
    for dimension in _CANDIDATES:
        # Days that were pruned under schema 0001 cannot be split by every label.
        with suppress(UserError):
            movers[dimension] = _movers(db, earlier, later, dimension)
    parts = causes.split(before, after, partial(_weights, PriceBook(books.published(db))))
    return Change(period, against, Totals.sum(before.values()), Totals.sum(after.values()), parts, movers)


def _cells(db: Connection, query: Query) -> dict[Cell, Totals]:
    cells: dict[Cell, Totals] = defaultdict(Totals)
    for group in ledger.breakdown(db, query, ("resolved_model", "state", "basis"), None).groups:
        model, state, basis = group.by.values()
        cells[Cell(model, State(str(state)), basis == Rule.CACHE_HIT)] += group.totals
    return dict(cells)


def _weights(book: PriceBook, model: str | None) -> Weights:
    card = book.card(sample_call(model))
    if card is None or not card.rates.get("input"):
        return Weights()
    rated = card.rates.keys() & Weights._fields
    return Weights(**{kind: Fraction(card.rates[kind] / card.rates["input"]) for kind in rated})


def _movers(db: Connection, earlier: Query, later: Query, dimension: str) -> list[Mover]:
    tops = (most_expensive(db, query, dimension, _CANDIDATES[dimension]) for query in (earlier, later))
    values = sorted({value for top in tops for value, _ in top})
    before, after = (ledger.by_value(db, query.where(dimension, values), dimension) for query in (earlier, later))
    movers = [Mover(value, before.get(value, Totals()), after.get(value, Totals())) for value in values]
    movers.sort(key=lambda mover: mover.difference.magnitude, reverse=True)
    return [mover for mover in movers[:MOVERS] if any(mover.difference.magnitude)]
