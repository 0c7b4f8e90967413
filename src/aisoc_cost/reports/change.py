"""Why spend changed between two periods, and who moved most."""

from collections import defaultdict
from contextlib import suppress
from fractions import Fraction
from functools import partial

from msgspec import Struct
from msgspec.structs import replace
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
from aisoc_cost.reports import change_words
from aisoc_cost.reports.breakdown import reaches_back, select

MOVERS = 5
# Nothing can have moved by more than it cost in one of the periods, so the movers are among the most expensive.
_CANDIDATES = {"user": 200, "key": 200, "run_id": 20}
# Causes that are less than this part of all that moved are shown as one.
_MINOR = 100


class Part(Struct, frozen=True):
    cause: Cause | None
    """None stands for the minor causes together."""
    difference: Totals
    source: str
    """What it came from, such as "making more calls"."""

    @property
    def name(self) -> str:
        return change_words.NAMES[self.cause] if self.cause else "Other"

    @property
    def explanation(self) -> str:
        return f"From {self.source}." if any(self.difference.magnitude) else "No change."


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
    parts: dict[Cause, Part]
    """The largest first."""
    main: Part | None
    """What spend rose or fell from most. None if no money moved."""
    movers: dict[str, list[Mover]]
    is_too_young: bool = False
    """The first call ever was made well into `against`."""

    @property
    def difference(self) -> Totals:
        return self.after - self.before

    @property
    def headline(self) -> str:
        if not self.before.calls:
            return f"There were no calls in {self.against.label} to compare with."
        return change_words.headline(self.difference, self.parts[Cause.COVERAGE].difference)

    @property
    def reason(self) -> str:
        if not (self.main and self.before.calls):
            return ""
        if self.is_too_young and self.main.cause is Cause.CALLS:
            return f"That is no fair comparison, as the first call ever was made well into {self.against.label}."
        return change_words.reason(self.difference, self.main.difference, self.main.source)

    @property
    def unseen(self) -> str:
        now, earlier = self.after.unpriced_count, self.before.unpriced_count
        return f"This cannot see {wording.counted(now, 'unpriced call')} now, and {earlier:,} before." * (
            now + earlier > 0
        )

    @property
    def summary(self) -> str:
        return " ".join(filter(None, (self.headline, self.reason, self.unseen)))

    @property
    def shown_parts(self) -> list[Part]:
        """The causes that matter, and then the rest as one."""
        moved = sum(part.difference.magnitude[0] for part in self.parts.values())
        major = [
            part
            for part in self.parts.values()
            if part.difference.magnitude[0] * _MINOR > moved or part.difference.unpriced_count
        ]
        rest = self.difference - Totals.sum(part.difference for part in major)
        return [*major, Part(None, rest, "causes of under 1% each")] if rest.magnitude[0] else major


def of(who: Principal, asked: PeriodRequest, against: PeriodRequest, filters: Filters, books: PriceBooks) -> Change:
    with who.read_own() as db:
        period, query = select(db, who, asked, filters)
        found = explain(db, query, period, against.given(period.time_zone), books)
        return replace(found, is_too_young=not reaches_back(db, who, found.against))


def explain(db: Connection, query: Query, period: Period, against: Period | None, books: PriceBooks) -> Change:
    """`query` gives the tenant and the filters. By default a period is set against the one before it."""
    earlier = (
        query.during(against) if against else replace(query.during(period.comparable), until=period.comparable_end)
    )
    later = query.during(period)
    before, after = _cells(db, earlier), _cells(db, later)
    movers = {}
    for dimension in _CANDIDATES:
        # Days that were pruned under schema 0001 cannot be split by every label.
        with suppress(UserError):
            movers[dimension] = _movers(db, earlier, later, dimension)
    split = causes.split(before, after, partial(_weights, PriceBook(books.published(db))))
    parts = {cause: Part(cause, one, change_words.source(cause, one, before, after)) for cause, one in split.items()}
    was, now = Totals.sum(before.values()), Totals.sum(after.values())
    main = change_words.main_cause(now - was, split)
    return Change(period, against or period.comparable, was, now, parts, parts[main] if main else None, movers)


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


def _movers(db: Connection, earlier: Query, later: Query, dimension: str) -> list[Mover]:
    tops = (most_expensive(db, query, dimension, _CANDIDATES[dimension]) for query in (earlier, later))
    values = sorted({value for top in tops for value, _ in top})
    before, after = (ledger.by_value(db, query.where(dimension, values), dimension) for query in (earlier, later))
    movers = [Mover(value, before.get(value, Totals()), after.get(value, Totals())) for value in values]
    movers.sort(key=lambda mover: mover.difference.magnitude, reverse=True)
    return [mover for mover in movers[:MOVERS] if any(mover.difference.magnitude)]
