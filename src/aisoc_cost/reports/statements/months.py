"""Reading and closing a month's statement.

A closed month never changes. Whatever the ledger later holds for it, less what closed statements already hold for it,
is an adjustment on the first open month after it. So the statements add up to the ledger, by any dimension.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, timedelta

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.cost.dimensions import OF_A_CALL, TAG, check_dimension, dimension_name
from aisoc_cost.cost.evidence import Source
from aisoc_cost.cost.period import Period, local_date, local_today
from aisoc_cost.cost.states import Reason
from aisoc_cost.cost.terms import NO_RATES, Rates, Terms
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import Conflict, Forbidden, UserError
from aisoc_cost.ledger import audit, statements, tenants
from aisoc_cost.ledger.keys import key_names
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read import query as ledger
from aisoc_cost.ledger.read.query import DEFAULT_LIMIT, Query
from aisoc_cost.ledger.read.tags import tag_names
from aisoc_cost.ledger.statements import Lines, Month, kept
from aisoc_cost.ledger.tenants import Tenant

DIMENSIONS = (*OF_A_CALL, "day")
DEFAULT_DIMENSION = "model"

# Traced calls are stored under a dimension of their own, which has one line.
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
    closed: dict[str, Month]
    """All of the tenant's closed months, oldest first."""

    @property
    def tenant_name(self) -> str:
        return self.month.tenant_name or self.tenant.name

    @property
    def total(self) -> Totals:
        return self.own.total + self.adjustments.total

    @property
    def shown_total(self) -> Totals:
        """The total, for people. An earlier month's call that has left a state is not taken off this month's count."""
        own, total = self.own.total, self.total
        counts = ("measured_count", "estimated_count", "unpriced_count", "failed_count", "gateway_unpriced_count")
        return replace(total, **{name: max(getattr(own, name), getattr(total, name)) for name in counts})

    @property
    def period(self) -> Period:
        return Period.month(self.month.month, self.month.time_zone)

    @property
    def can_close(self) -> bool:
        return not self.month.closed_at and self.month.until <= clock.now()

    def label(self, value: str | None) -> str:
        if value is None:
            return f"No {dimension_name(self.dimension)}"
        return f"{self.names[value]} ({value})" if value in self.names else value


def read(who: Principal, name: str, dimension: str, limit: int | None) -> Statement:
    """`limit` bounds the lines, and likewise the adjustments."""
    with who.read() as db:
        return _read(db, who.tenant_id, name, dimension, limit)


def subscription_calls(who: Principal, found: Statement) -> int:
    """Of its calls that are not measured, those that a plan covers."""
    if not found.shown_total.unpriced_count:
        return 0
    by_reason = read(who, found.month.month, "reason", None)
    own, changes = (
        sum(line.totals.unpriced_count for line in section.lines if line.value == Reason.SUBSCRIPTION)
        for section in (by_reason.own, by_reason.adjustments)
    )
    return min(own + max(0, changes), found.shown_total.unpriced_count)


def dimensions(who: Principal, found: Statement) -> list[str]:
    """Those that its lines could be by."""
    with who.read() as db:
        tags = tag_names(db, Query.over(who.tenant_id, found.period))[:DEFAULT_LIMIT]
    return list(dict.fromkeys([*DIMENSIONS, *(TAG + name for name in tags), found.dimension]))


def calendar(who: Principal) -> "Calendar":
    with who.read() as db:
        return Calendar(db, who.tenant_id)


def last_month(who: Principal) -> str:
    """The one that has just ended, and so is next to be closed."""
    return month_name(Period.month_of(local_today(who.time_zone())).previous)


def open_before(who: Principal, name: str) -> list[str]:
    """The earlier months that have calls and are still open, oldest first."""
    with who.read() as db:
        months = Calendar(db, who.tenant_id)
        earlier = Query(who.tenant_id, None, months.month(name).since, {"source": METERED}, months.tenant.time_zone)
        called = ledger.by_value(db, earlier, "month")
    return sorted(month for month in called if month and month < name and month not in months.closed)


def _read(db: Connection, tenant_id: int, name: str, dimension: str, limit: int | None) -> Statement:
    months = _Statements(db, tenant_id)
    month = months.month(name)
    changes = months.adjustments(month, check_dimension(dimension, DIMENSIONS))
    traced = [months.own(month, _TRACED, None).total, _section(months.adjustments(month, _TRACED), None).total]
    names = {}
    if dimension == "key":
        names = statements.key_names(db, tenant_id, month.month) if month.closed_at else key_names(db, tenant_id)
    return Statement(
        tenant=months.tenant,
        month=month,
        dimension=dimension,
        own=months.own(month, dimension, limit),
        adjustments=_section(changes, limit),
        traced=Totals.sum(traced),
        names=names,
        closed=months.closed,
    )


def close(who: Principal, name: str, rates: Rates = NO_RATES, operator_name: str | None = None) -> Month:
    tenant_id = who.tenant_id
    # Summing can take a while, so it holds no lock. A call that arrives meanwhile becomes an adjustment.
    with who.read() as db:
        months = _Statements(db, tenant_id)
        month = months.month(name)
        check_can_close(who, months.tenant, month, rates)
        encoded = {place: statements.encode(lines) for place, lines in months.to_store(month) if lines}
    with who.write() as db:
        tenant = tenants.get_locked(db, tenant_id)
        if statements.closed(db, tenant_id) != months.closed or statements.terms(db, tenant_id) != month.terms:
            raise Conflict("A month was closed meanwhile, or the terms changed. Look at the statement again.")
        month = replace(
            month,
            closed_at=clock.now(),
            terms=month.terms and month.terms.at(rates),
            tenant_name=tenant.name,
            operator_name=operator_name,
        )
        statements.close(db, tenant_id, month, key_names(db, tenant_id), encoded)
        audit.record(db, who, tenant_id, "statement", f"Closed the statement for {month.month}.")
    return month


def check_can_close(who: Principal, tenant: Tenant, month: Month, rates: Rates) -> None:
    if month.closed_at:
        raise Conflict(f"{month.month} was closed on {clock.written(month.closed_at)}.")
    if month.terms and not who.is_operator:
        raise Forbidden("The operator charges for this tenant's calls, so only the operator can close its months.")
    if month.until > clock.now():
        raise Conflict(f"{month.month} has not ended in {month.time_zone}. Close it when it has.")
    if month.terms:
        check_rate(tenant, month.terms.at(rates))


def check_rate(tenant: Tenant, terms: Terms) -> None:
    if terms.rate is None:
        currency = terms.currency
        raise UserError(f"{tenant.name} is charged in {currency}. Give what one dollar buys, as {currency}=RATE.")


class Calendar:
    """Where a tenant's months begin and end."""

    def __init__(self, db: Connection, tenant_id: int) -> None:
        self.tenant = tenants.get(db, tenant_id)
        self.closed = statements.closed(db, tenant_id)
        self._terms = statements.terms(db, tenant_id)

    def month(self, name: str) -> Month:
        """An open month meets its closed neighbours exactly, even if the time zone has changed since."""
        period = Period.month(name, self.tenant.time_zone)
        before, after = (self.closed.get(other) for other in neighbours(name))
        since, until = before.until if before else period.start, after.since if after else period.end
        name = month_name(period)
        return self.closed.get(name) or Month(name, period.time_zone, since, until, terms=self._terms)

    def month_at(self, instant: Micros) -> Month:
        month = self.month(f"{local_date(instant, self.tenant.time_zone):%Y-%m}")
        before, after = neighbours(month.month)
        return self.month(before) if instant < month.since else self.month(after) if instant >= month.until else month


class _Statements(Calendar):
    """One tenant's statements, in one view of the ledger."""

    def __init__(self, db: Connection, tenant_id: int) -> None:
        super().__init__(db, tenant_id)
        self._db = db

    def own(self, month: Month, dimension: str, limit: int | None) -> Section:
        if month.closed_at:
            # The query refuses, and says why, if any of the month's days could not be split like this.
            ledger.by_value(self._db, self._query(replace(month, until=self._split_from(month, dimension))), dimension)
            return _section(self._stored(dimension, month=month.month, of_month=month.month), limit)
        if dimension == _TRACED:
            return _section({month.month: self._current(month, dimension)}, limit)
        found = ledger.breakdown(self._db, self._query(month), [dimension], limit)
        shown = [Line(month.month, group.by[dimension], kept(group.totals)) for group in found.groups]
        return Section(kept(found.total), shown, kept(found.rest), found.group_count)

    def adjustments(self, month: Month, dimension: str) -> dict[str, Lines]:
        if month.closed_at:
            return self._stored(dimension, month=month.month)
        return {span[-1].month: self._changes(span, dimension) for span in self._closed_before(month)}

    def to_store(self, month: Month) -> Iterator[tuple[tuple[str, str], Lines]]:
        for dimension in (*DIMENSIONS, _TRACED):
            yield (dimension, month.month), self._current(month, dimension)
        for dimension, lines in self._by_each_tag(month, ()).items():
            yield (dimension, month.month), lines
        for span in self._closed_before(month):
            for dimension in (*DIMENSIONS, _TRACED):
                yield (dimension, span[-1].month), self._changes(span, dimension)
            stored = {name for one in span for name in statements.dimensions(self._db, self.tenant.id, one.month)}
            for dimension, lines in self._by_each_tag(_joined(span), stored).items():
                yield (dimension, span[-1].month), self._less_stored(lines, span, dimension)

    def _by_each_tag(self, month: Month, dimensions: Iterable[str]) -> dict[str, Lines]:
        """For each tag that a call has, and any among `dimensions`. One query answers for all, however many."""
        by_tags = self._current(month, "tags")
        found: dict[str, Lines] = {name: {} for name in dimensions if name.startswith(TAG)}
        for tags, sums in by_tags.items():
            for name, value in msgspec.json.decode(tags or "{}").items():
                lines = found.setdefault(TAG + name, {})
                lines[value] = lines.get(value, _NOTHING) + sums
        total = Totals.sum(by_tags.values())
        for lines in found.values():
            if (untagged := total - Totals.sum(lines.values())) != _NOTHING:
                lines[None] = untagged
        return found

    def _closed_before(self, month: Month) -> list[list[Month]]:
        """The closed months just before this one. Those whose boundary lies in a pruned day form one span."""
        spans: list[list[Month]] = []
        while earlier := self.closed.get(neighbours(month.month)[0]):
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
        # A month can have a great many runs and cases, so they are compared only if these sums have moved.
        if dimension in ("run_id", "case_id") and not self._changes(span, "state"):
            unlabelled = kept(ledger.totals(self._db, self._query(_joined(span)).where(dimension, [None])))
            if None not in self._less_stored({None: unlabelled}, span, dimension):
                return {}
        return self._less_stored(self._current(_joined(span), dimension), span, dimension)

    def _less_stored(self, now: Lines, span: list[Month], dimension: str) -> Lines:
        changes = dict(now)
        for month in span:
            for value, sums in self._stored(dimension, of_month=month.month).get(month.month, {}).items():
                changes[value] = changes.get(value, _NOTHING) - sums
        return {value: change for value, change in changes.items() if change != _NOTHING}

    def _query(self, month: Month, sources: list[str | None] = METERED) -> Query:
        return Query(self.tenant.id, month.since, month.until, {"source": sources}, month.time_zone)

    def _current(self, month: Month, dimension: str) -> Lines:
        if dimension == _TRACED:
            return {None: kept(ledger.totals(self._db, self._query(month, ["trace"])))}
        query = self._query(replace(month, since=self._split_from(month, dimension)))
        return {value: kept(sums) for value, sums in ledger.by_value(self._db, query, dimension).items()}

    def _split_from(self, month: Month, dimension: str) -> Micros:
        """The days that schema 0001 pruned cannot be split by step or run. They never change, so need no adjustment."""
        known_from = self.tenant.pruned_by_0001 * DAY if dimension in ("step", "run_id") else 0
        return min(max(month.since, known_from), month.until)

    def _stored(self, dimension: str, month: str | None = None, of_month: str | None = None) -> dict[str, Lines]:
        """What closed statements hold, by the month of the calls."""
        pieces = statements.lines(self._db, self.tenant.id, dimension, month, of_month)
        if dimension not in (_TRACED, "state", "step", "run_id"):
            # Where a tag or a newer dimension was not kept, no call had it.
            for place, lines in statements.lines(self._db, self.tenant.id, "state", month, of_month).items():
                pieces.setdefault(place, {None: Totals.sum(lines.values())})
        stored: dict[str, Lines] = {}
        for (_, calls_month), lines in pieces.items():
            sums = stored.setdefault(calls_month, {})
            sums |= {value: sums[value] + totals if value in sums else totals for value, totals in lines.items()}
        return stored


def _joined(span: list[Month]) -> Month:
    return replace(span[-1], since=span[0].since)


def month_name(period: Period) -> str:
    return f"{period.first:%Y-%m}"


def month_title(name: str, *, short: bool = False) -> str:
    return date.fromisoformat(f"{name}-01").strftime("%b %Y" if short else "%B %Y")


def neighbours(name: str) -> tuple[str, str]:
    """The months before and after."""
    period = Period.month(name)
    return month_name(period.previous), f"{period.last + timedelta(days=1):%Y-%m}"


def _section(by_month: Mapping[str, Lines], limit: int | None) -> Section:
    """The largest first."""

    def order(line: Line) -> tuple[int, int, str, str]:
        nano, unpriced = line.totals.magnitude
        return -nano, -unpriced, line.value or "", line.month

    every = (Line(month, *item) for month, lines in by_month.items() for item in lines.items() if item[1] != _NOTHING)
    ranked = sorted(every, key=order)
    total, shown = (Totals.sum(line.totals for line in some) for some in (ranked, ranked[:limit]))
    return Section(total, ranked[:limit], total - shown, len(ranked))
