"""Reading and closing a month's statement.

A closed month never changes. Whatever the ledger later holds for it, less what closed statements already hold for it,
is an adjustment on the first open month after it. So the statements add up to the ledger, by any dimension.
"""

from collections.abc import Iterator, Mapping
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.cost.dimensions import OF_A_CALL, TAG, check_dimension
from aisoc_cost.cost.evidence import Source
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import Conflict
from aisoc_cost.ledger import audit, statements, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.keys import key_names
from aisoc_cost.ledger.read import query as ledger
from aisoc_cost.ledger.read import ranking
from aisoc_cost.ledger.read.query import Query
from aisoc_cost.ledger.statements import Lines, Month, kept
from aisoc_cost.ledger.tenants import Tenant

DIMENSIONS = (*OF_A_CALL, "day")
DEFAULT_DIMENSION = "model"

# Traced calls are kept as if they were one more dimension, with one line.
_TRACED = "traced"
# The days that schema 0001 pruned have no source.
METERED = [None, *(source.name.lower() for source in Source if source is not Source.TRACE)]
_NOTHING = Totals()


class Line(Struct, frozen=True):
    month: str
    """The month in which the calls were made."""
    value: str | None
    totals: Totals


class Section(Struct, frozen=True):
    """A statement's own lines, or its adjustments."""

    total: Totals
    lines: list[Line]
    rest: Totals
    """The sum of the lines beyond the limit."""
    count: int


class Statement(Struct, frozen=True):
    tenant: Tenant
    month: Month
    dimension: str
    own: Section
    adjustments: Section
    traced: Totals
    names: dict[str, str]
    """The name of each value that is an id, if it has one."""

    @property
    def total(self) -> Totals:
        return self.own.total + self.adjustments.total

    @property
    def period(self) -> Period:
        return Period.month(self.month.month, self.month.time_zone)

    @property
    def status(self) -> str:
        closed_at = self.month.closed_at
        return f"Closed on {clock.written(closed_at)}" if closed_at else "Open: its figures can still change"


def read(db: Connection, tenant_id: int, name: str, dimension: str, limit: int | None) -> Statement:
    """`limit` bounds the lines, and likewise the adjustments."""
    known = _Statements(db, tenant_id)
    month = known.month(name)
    changes = known.adjustments(month, check_dimension(dimension, DIMENSIONS))
    traced = [known.own(month, _TRACED, None).total, _section(known.adjustments(month, _TRACED), None).total]
    own = known.own(month, dimension, limit)
    names = key_names(db, tenant_id) if dimension == "key" else {}
    return Statement(known.tenant, month, dimension, own, _section(changes, limit), Totals.sum(traced), names)


def close(database: Database, by: audit.Actor, tenant_id: int, name: str) -> Month:
    # Summing can take a while, so it holds no lock. A call that arrives meanwhile becomes an adjustment.
    with database.read() as db:
        known = _Statements(db, tenant_id)
        month = known.month(name)
        if month.closed_at:
            raise Conflict(f"{month.month} was closed on {clock.written(month.closed_at)}.")
        if month.until > clock.now():
            raise Conflict(f"{month.month} has not ended in {month.time_zone}. Close it when it has.")
        encoded = {place: statements.encode(lines) for place, lines in known.to_keep(month) if lines}
    with database.write() as db:
        tenants.lock(db, [tenant_id])
        if statements.closed(db, tenant_id) != known.closed:
            raise Conflict("Another month was closed meanwhile, or this one was. Look at the statement again.")
        month = replace(month, closed_at=clock.now())
        statements.close(db, tenant_id, month, encoded)
        audit.record(db, by, tenant_id, "statement", f"Closed the statement for {month.month}.")
    return month


class _Statements:
    """One tenant's statements, in one view of the ledger."""

    def __init__(self, db: Connection, tenant_id: int) -> None:
        self._db = db
        self.tenant = tenants.get(db, tenant_id)
        self.closed = statements.closed(db, tenant_id)

    def month(self, name: str) -> Month:
        """An open month meets its closed neighbours exactly, even if the time zone has changed since."""
        period = Period.month(name, self.tenant.time_zone)
        before = self.closed.get(month_name(period.previous))
        after = self.closed.get(f"{period.last + timedelta(days=1):%Y-%m}")
        since, until = before.until if before else period.start, after.since if after else period.end
        return self.closed.get(month_name(period)) or Month(month_name(period), period.time_zone, since, until)

    def own(self, month: Month, dimension: str, limit: int | None) -> Section:
        if month.closed_at:
            # The query refuses, and says why, if any of the month's days could not be split like this.
            ledger.by_value(self._db, self._query(replace(month, until=self._split_from(month, dimension))), dimension)
            return _section(self._held(dimension, month=month.month, of_month=month.month), limit)
        if dimension == _TRACED:
            return _section({month.month: self._now(month, dimension)}, limit)
        query = self._query(month)
        # A filter that leaves nothing out would only keep runs and cases from their quicker way.
        if self._now(month, _TRACED)[None] == _NOTHING:
            query = replace(query, filters={})
        found = ranking.ranked(self._db, query, [dimension], limit)
        shown = [Line(month.month, group.by[dimension], kept(group.totals)) for group in found.groups]
        return Section(kept(found.total), shown, kept(found.rest), found.group_count)

    def adjustments(self, month: Month, dimension: str) -> dict[str, Lines]:
        if month.closed_at:
            return self._held(dimension, month=month.month)
        return {span[-1].month: self._changes(span, dimension) for span in self._closed_before(month)}

    def to_keep(self, month: Month) -> Iterator[tuple[tuple[str, str], Lines]]:
        for dimension in self._dimensions([month]):
            yield (dimension, month.month), self._now(month, dimension)
        for span in self._closed_before(month):
            for dimension in self._dimensions(span):
                yield (dimension, span[-1].month), self._changes(span, dimension)

    def _dimensions(self, span: list[Month]) -> set[str]:
        tags = (TAG + name for name in ledger.tag_names(self._db, self._query(_joined(span))))
        held = (name for month in span for name in statements.dimensions(self._db, self.tenant.id, month.month))
        return {*DIMENSIONS, _TRACED, *tags, *held}

    def _closed_before(self, month: Month) -> list[list[Month]]:
        """The months for which this is the first open one after them. Those that pruning has joined form one span."""
        spans: list[list[Month]] = []
        while earlier := self.closed.get(month_name(Period.month(month.month).previous)):
            if not spans or not self._in_pruned_day(month.since):
                spans.append([])
            spans[-1].insert(0, month := earlier)
        return spans

    def _in_pruned_day(self, edge: Micros) -> bool:
        """A pruned UTC day cannot be split, so calls near a local midnight seem to move. That is no adjustment."""
        return edge < self.tenant.frozen_before * DAY and edge % DAY != 0

    def _changes(self, span: list[Month], dimension: str) -> Lines:
        if dimension == "day" and any(
            self._in_pruned_day(edge) for month in span for edge in (month.since, month.until)
        ):
            change = Totals.sum(self._changes(span, "state").values())
            return {None: change} if change != _NOTHING else {}
        held = [self._held(dimension, of_month=month.month).get(month.month, {}) for month in span]
        # A month can have a great many runs and cases, so they are compared only if these sums have moved.
        if dimension in ("run_id", "case_id") and not self._changes(span, "state"):
            unlabelled = kept(ranking.unlabelled_totals(self._db, self._query(_joined(span)), dimension))
            if unlabelled == Totals.sum(lines.get(None, _NOTHING) for lines in held):
                return {}
        changes = self._now(_joined(span), dimension)
        for lines in held:
            for value, sums in lines.items():
                changes[value] = changes.get(value, _NOTHING) - sums
        return {value: change for value, change in changes.items() if change != _NOTHING}

    def _query(self, month: Month, sources: list[str | None] = METERED) -> Query:
        return Query(self.tenant.id, month.since, month.until, {"source": sources}, month.time_zone)

    def _now(self, month: Month, dimension: str) -> Lines:
        if dimension == _TRACED:
            return {None: kept(ledger.totals(self._db, self._query(month, ["trace"])))}
        query = self._query(replace(month, since=self._split_from(month, dimension)))
        return {value: kept(sums) for value, sums in ledger.by_value(self._db, query, dimension).items()}

    def _split_from(self, month: Month, dimension: str) -> Micros:
        """The days that schema 0001 pruned cannot be split by step or run. They never change, so need no adjustment."""
        known_from = self.tenant.pruned_by_0001 * DAY if dimension in ("step", "run_id") else 0
        return min(max(month.since, known_from), month.until)

    def _held(self, dimension: str, month: str | None = None, of_month: str | None = None) -> dict[str, Lines]:
        """What closed statements hold, by the month of the calls."""
        pieces = statements.lines(self._db, self.tenant.id, dimension, month, of_month)
        if dimension.startswith(TAG):
            # Where a tag was not kept, no call had it.
            for place, lines in statements.lines(self._db, self.tenant.id, "state", month, of_month).items():
                pieces.setdefault(place, {None: Totals.sum(lines.values())})
        held: dict[str, Lines] = {}
        for (_, calls_month), lines in pieces.items():
            sums = held.setdefault(calls_month, {})
            sums |= {value: sums[value] + totals if value in sums else totals for value, totals in lines.items()}
        return held


def _joined(span: list[Month]) -> Month:
    return replace(span[-1], since=span[0].since)


def month_name(period: Period) -> str:
    return f"{period.first:%Y-%m}"


def _section(by_month: Mapping[str, Lines], limit: int | None) -> Section:
    """The largest first."""

    def order(line: Line) -> tuple[int, int, str, str]:
        nano, unpriced = line.totals.magnitude
        return -nano, -unpriced, line.value or "", line.month

    every = (Line(month, *item) for month, lines in by_month.items() for item in lines.items() if item[1] != _NOTHING)
    ranked = sorted(every, key=order)
    total, shown = (Totals.sum(line.totals for line in some) for some in (ranked, ranked[:limit]))
    return Section(total, ranked[:limit], total - shown, len(ranked))
