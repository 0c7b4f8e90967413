"""Reading calls, a page at a time."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import BigInteger, Connection, Dialect, Table, literal_column, select

from aisoc_cost.cost.clock import DAY, HOUR, NEVER
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.cost.states import Cost, NotMeasured, Reason, Rule, basis
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger import measures, rows
from aisoc_cost.ledger.columns.dimensions import local_time
from aisoc_cost.ledger.columns.loading import lookup
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.database import Database, time_limit
from aisoc_cost.ledger.schema.calls import calls, open_calls
from aisoc_cost.ledger.selection import Query, extents
from aisoc_cost.ledger.sql import Condition, among, as_list, const, named_rows, page_of
from aisoc_cost.ledger.tenants import in_reach

# A call's place in a list: its start or the rank of its cost, then its row.
Position = tuple[int, int]
Sort = Literal["time", "cost"]

# So many calls are searched in the ledger itself. Beyond that, the columns are quicker.
MOST_SEARCHED = 5_000

_c = calls.c
CALLS = select(*(column for column in _c if column is not _c.accounts), measures.PRICE)
# `Totals.rank` of one call, for the ledger and for DuckDB.
_RANK = "coalesce(cost_nano * 2, 1)"
_IN_FLIGHT = select(open_calls.c.evidence).where(measures.NOT_FILED, open_calls.c.started_at.is_not(None))


class Call(Struct, frozen=True, gc=False):
    row_id: int
    evidence: Evidence
    cost: Cost
    list_nano: int | None
    """What a measured call would have cost at list price."""

    @property
    def totals(self) -> Totals:
        return Totals.of(self.cost, self.evidence)

    @property
    def basis(self) -> Rule | Reason:
        return basis(self.cost)

    @property
    def position(self) -> Position:
        return self.evidence.started_at, self.row_id

    def place(self, sort: Sort) -> Position:
        return self.position if sort == "time" else (self.totals.rank, self.row_id)


def get(db: Connection, tenant_id: int, call_id: str) -> Call:
    if row := db.execute(CALLS.where(_c.tenant_id == tenant_id, _c.call_id == call_id)).first():
        return to_call(row)
    for call in _in_flight(db, open_calls.c.tenant_id == tenant_id, open_calls.c.call_id == call_id):
        return call
    raise NotFound("There is no such call.")


def page(
    db: Connection,
    query: Query,
    limit: int,
    after: Position | None = None,
    *,
    sort: Sort = "time",
    ascending: bool = False,
) -> list[Call]:
    """The newest or the most expensive first. Calls in flight come from their open rows."""
    order = _Order(sort, ascending, after, limit)
    return _listed(db, query, order, _first_ids(db, order.narrow(query), order))


def every(database: Database, query: Query, size: int = 2_000) -> Iterator[list[Call]]:
    """All matching calls, oldest first, in constant memory and without holding a transaction open."""
    order = _Order("time", True, None, size)
    while True:
        with database.read() as db:
            found = _listed(db, query, order, _from_ledger(db, order.narrow(query), order))
        if not found:
            return
        yield found
        order = order._replace(after=found[-1].position)


class _Order(NamedTuple):
    sort: Sort
    ascending: bool
    after: Position | None
    limit: int

    def takes(self, call: Call) -> bool:
        place = call.place(self.sort)
        return self.after is None or (place > self.after if self.ascending else place < self.after)

    def narrow(self, query: Query) -> Query:
        """Given two bounds on one side, a planner may seek to the looser and scan from there on every page."""
        if not self.after or self.sort != "time":
            return query
        if self.ascending:
            return replace(query, since=max(self.after[0], query.since or 0))
        return replace(query, until=min(self.after[0] + 1, NEVER if query.until is None else query.until))


def _listed(db: Connection, query: Query, order: _Order, ids: Sequence[int]) -> list[Call]:
    found = [to_call(row) for row in named_rows(db.execute(_by_ids(db.dialect), {"ids": as_list(ids)}))]
    found += filter(order.takes, _in_flight(db, *_conditions(db, open_calls, query)))
    return sorted(found, key=lambda call: call.place(order.sort), reverse=not order.ascending)[: order.limit]


@cache
def _by_ids(dialect: Dialect) -> Any:
    return CALLS.where(among(dialect, "ids", _c.id))


def _first_ids(db: Connection, query: Query, order: _Order) -> Sequence[int]:
    """The ledger is tried first if it has an index for the list, or if the page lies among the first few calls."""
    if order.sort == "time" and (not query.filters or lookup(query)):
        return _from_ledger(db, query, order)
    times = select(_c.started_at).where(*_conditions(db, calls, replace(query, filters={})))
    times = times.order_by(_c.started_at if order.ascending else _c.started_at.desc())
    if (edge := db.scalar(times.offset(MOST_SEARCHED).limit(1))) is None:
        return _from_ledger(db, query, order)
    if order.sort == "time":
        nearest = replace(query, until=edge) if order.ascending else replace(query, since=edge + 1)
        if len(ids := _from_ledger(db, nearest, order)) == order.limit:
            return ids
    return _from_columns(db, query, order)


def _from_ledger(db: Connection, query: Query, order: _Order) -> Sequence[int]:
    place = (_c.started_at if order.sort == "time" else literal_column(_RANK, BigInteger), _c.id)
    found = select(_c.id).where(*_conditions(db, calls, query))
    with time_limit(db):
        return db.scalars(page_of(found, place, order.after, order.ascending, order.limit)).all()


def _from_columns(db: Connection, query: Query, order: _Order) -> Sequence[int]:
    place = "started_at" if order.sort == "time" else _RANK
    direction, beyond = ("ASC", ">") if order.ascending else ("DESC", "<")
    following = f"AND ({place}, id) {beyond} ({order.after[0]:d}, {order.after[1]:d})" if order.after else ""
    with Scan(db, query, in_flight=False) as found:
        ids = found.select(f"""
            SELECT id FROM calls WHERE NOT pruned {following}
            ORDER BY {place} {direction}, id {direction} LIMIT {order.limit}
        """)
    return [row_id for (row_id,) in ids]


def _conditions(db: Connection, table: Table, query: Query) -> list[Condition]:
    found = [in_reach(table.c.tenant_id, query.tenant_id)]
    if query.since is not None:
        found.append(table.c.started_at >= query.since)
    if query.until is not None:
        found.append(table.c.started_at < query.until)
    for name, values in query.filters.items():
        if name == "hour":
            local = literal_column(local_time(extents(db, query), query.time_zone), BigInteger)
            found.append((local % const(DAY) // const(HOUR)).in_([int(value) for value in values if value]))
        else:
            given = [str(value or "") for value in values]
            found.append(measures.matches(db.dialect, table, name, given, or_none=None in values))
    return found


def _in_flight(db: Connection, *conditions: Condition) -> list[Call]:
    """Such a call has no row yet. The number in place of a row's id only gives it a place in a list."""
    sent = map(rows.read_evidence, db.scalars(_IN_FLIGHT.where(*conditions)))
    return [Call(-call.started_at, call, NotMeasured(Reason.IN_FLIGHT), None) for call in sent]


def to_call(row: Any) -> Call:
    return Call(row.id, rows.to_evidence(row), rows.to_cost(row), row.list_nano)
