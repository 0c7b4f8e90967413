"""Reading calls, a page at a time."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Select, Table, func, select, tuple_, union_all

from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.cost.states import BASES, Cost, NotMeasured, Reason, Rule, basis
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger import measures, rows
from aisoc_cost.ledger.database import Database, time_limit
from aisoc_cost.ledger.read.query import Query, totals
from aisoc_cost.ledger.schema.calls import calls, open_calls
from aisoc_cost.ledger.schema.prices import prices_used
from aisoc_cost.ledger.sql import Condition, const
from aisoc_cost.ledger.tenants import EVERY_TENANT

# A call's place in a list: its start or the rank of its cost, then its row.
Position = tuple[int, int]
Sort = Literal["time", "cost"]

_c = calls.c
_price = select(prices_used.c.price).where(prices_used.c.id == _c.price_id).scalar_subquery()
CALLS = select(*(column for column in _c if column is not _c.accounts), _price.label("price"))
# As `Totals.rank`.
_RANK = func.coalesce(_c.cost_nano * const(2), const(1))
_IN_FLIGHT = select(open_calls.c.evidence).where(measures.NOT_FILED, open_calls.c.started_at.is_not(None))
_decode = msgspec.json.Decoder(Evidence).decode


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
    with time_limit(db):
        found = [to_call(row) for row in db.execute(_filed(db, query, limit, after, sort, ascending))]
    for call in _in_flight(db, *_conditions(db, open_calls, query)):
        if after is None or (call.place(sort) > after if ascending else call.place(sort) < after):
            found.append(call)
    return sorted(found, key=lambda call: call.place(sort), reverse=not ascending)[:limit]


def every(database: Database, query: Query, size: int = 2_000) -> Iterator[list[Call]]:
    """All matching calls, oldest first, in constant memory and without holding a transaction open."""
    after = None
    while True:
        with database.read() as db:
            found = page(db, query, size, after, ascending=True)
        if not found:
            return
        yield found
        after = found[-1].position


def _filed(db: Connection, query: Query, limit: int, after: Position | None, sort: Sort, ascending: bool) -> Any:
    order = _c.started_at if sort == "time" else _RANK
    if after and sort == "time":
        # Given two bounds on one side, a planner may seek to the looser and scan from there on every page.
        narrowed = {"since": max(after[0], query.since or 0)} if ascending else {}
        narrowed = narrowed or {"until": min(after[0] + 1, 2**62 if query.until is None else query.until)}
        query = msgspec.structs.replace(query, **narrowed)
    conditions = _conditions(db, calls, query)
    if after:
        conditions.append(tuple_(order, _c.id) > after if ascending else tuple_(order, _c.id) < after)

    def first(found: Select[Any], *columns: Any) -> Select[Any]:
        return found.order_by(*(column if ascending else column.desc() for column in columns)).limit(limit)

    walks = [[_c.basis == basis] for basis in _bases_to_walk(db, query)] if sort == "time" else []
    places = select(order.label("place"), _c.id).where(*conditions)
    found = union_all(
        *(select(first(places.where(*walk), order, _c.id).subquery()) for walk in walks or [[]])
    ).subquery()
    return CALLS.where(_c.id.in_(first(select(found.c.id), found.c.place, found.c.id)))


def _bases_to_walk(db: Connection, query: Query) -> list[str]:
    """A state is several bases, each in order of time in an index. They are walked unless a label has fewer calls."""
    states = query.filters.get("state")
    if not states or query.filters.keys() & {"run_id", "case_id", "reason"}:
        return []
    counts = {
        name: totals(db, Query(query.tenant_id, filters={name: values})).calls
        for name, values in query.filters.items()
        if name in ("state", "model", "key", "user") and len(query.filters) > 1
    }
    if min(counts, key=counts.__getitem__, default="state") != "state":
        return []
    return [str(basis) for state, bases in BASES.items() if state in states for basis in bases]


def _conditions(db: Connection, table: Table, query: Query) -> list[Condition]:
    found = [] if query.tenant_id is EVERY_TENANT else [table.c.tenant_id == query.tenant_id]
    if query.since is not None:
        found.append(table.c.started_at >= query.since)
    if query.until is not None:
        found.append(table.c.started_at < query.until)
    for name, values in query.filters.items():
        given = [str(value or "") for value in values]
        found.append(measures.matches(db.dialect, table, name, given, or_none=None in values))
    return found


def _in_flight(db: Connection, *conditions: Condition) -> list[Call]:
    """Such a call has no row yet. The number in place of a row's id only gives it a place in a list."""
    sent = map(_decode, db.scalars(_IN_FLIGHT.where(*conditions)))
    return [Call(-call.started_at, call, NotMeasured(Reason.IN_FLIGHT), None) for call in sent]


def to_call(row: Any) -> Call:
    return Call(row.id, rows.to_evidence(row), rows.to_cost(row), row.list_nano)
