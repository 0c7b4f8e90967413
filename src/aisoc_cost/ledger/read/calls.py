"""Reading calls, a page at a time."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, Select, select, tuple_, union_all

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.cost.states import BASES, Cost, Reason, Rule, State, basis
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger import rows
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.prices import prices_used
from aisoc_cost.ledger.schema.totals import week_totals
from aisoc_cost.ledger.sql import Condition, call_count, const, total

# A call's place in time: its start, then its row.
Position = tuple[Micros, int]

_c = calls.c
_price = select(prices_used.c.price).where(prices_used.c.id == _c.price_id).scalar_subquery()
CALLS = select(*(column for column in _c if column is not _c.accounts), _price.label("price"))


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


class CallFilter(Struct, frozen=True):
    since: Micros | None = None
    until: Micros | None = None
    run_id: str | None = None
    case_id: str | None = None
    model: str | None = None
    resolved_model: str | None = None
    state: State | None = None
    basis: Reason | Rule | None = None


def get(db: Connection, tenant_id: int, call_id: str) -> Call:
    if row := db.execute(CALLS.where(_c.tenant_id == tenant_id, _c.call_id == call_id)).first():
        return to_call(row)
    raise NotFound("There is no such call.")


def page(
    db: Connection,
    tenant_id: int,
    only: CallFilter,
    limit: int,
    after: Position | None = None,
    *,
    oldest_first: bool = False,
) -> list[Call]:
    conditions: list[Condition] = [_c.tenant_id == tenant_id]
    since, until = only.since, only.until
    if after:
        place = tuple_(_c.started_at, _c.id)
        conditions.append(place > after if oldest_first else place < after)
        # Given two bounds on one side, a planner may seek to the looser and scan from there on every page.
        since, until = (
            (max(after[0], since or 0), until) if oldest_first else (since, min(after[0] + 1, until or 2**62))
        )
    if since is not None:
        conditions.append(_c.started_at >= since)
    if until is not None:
        conditions.append(_c.started_at < until)

    def first(query: Select[Any], columns: Any) -> Select[Any]:
        order = (columns.started_at, columns.id)
        return query.order_by(*(order if oldest_first else (column.desc() for column in order))).limit(limit)

    walks = [
        first(select(_c.id, _c.started_at).where(*conditions, *walk), _c).subquery()
        for walk in _walks(db, tenant_id, only)
    ]
    if not walks:
        return []
    found = union_all(*map(select, walks)).subquery()
    ids = first(select(found.c.id), found.c)
    return [to_call(row) for row in db.execute(first(CALLS.where(_c.id.in_(ids)), _c))]


def every(database: Database, tenant_id: int, only: CallFilter, size: int = 2_000) -> Iterator[list[Call]]:
    """All matching calls, oldest first, in constant memory and without holding a transaction open."""
    after = None
    while True:
        with database.read() as db:
            found = page(db, tenant_id, only, size, after, oldest_first=True)
        if not found:
            return
        yield found
        after = found[-1].position


def _walks(db: Connection, tenant_id: int, only: CallFilter) -> list[list[Condition]]:
    """The conditions of each walk along an index that the filter needs.

    Only the most selective column is left bare. A planner cannot tell a rare model or state from a common one.
    """
    bases = [one for state, group in BASES.items() for one in group if only.state in (None, state)]
    bases = [one for one in bases if only.basis in (None, one)]
    wanted = {_c.run_id: only.run_id, _c.case_id: only.case_id, _c.model: only.model}
    named = [(column, value) for column, value in wanted.items() if value is not None]
    by_basis = only.state is not None or only.basis is not None
    lead_by_basis = by_basis and only.run_id is None and only.case_id is None
    if lead_by_basis and only.model is not None:
        w, count = week_totals.c, call_count(week_totals)
        fewer = total(count, w.basis.in_(bases)) <= total(count, w.model == only.model)
        lead_by_basis = bool(db.scalar(select(fewer).where(w.tenant_id == tenant_id)))
    lead = [] if lead_by_basis else [column == value for column, value in named[:1]]
    rest = [column.concat(const("")) == value for column, value in named[len(lead) :]]
    if only.resolved_model is not None:
        rest.append(_c.resolved_model == only.resolved_model)
    if lead_by_basis:
        return [[_c.basis == one, *rest] for one in bases]
    return [[*lead, *rest, *([_c.basis.concat(const("")).in_(bases)] if by_basis else [])]]


def to_call(row: Any) -> Call:
    return Call(row.id, rows.to_evidence(row), rows.to_cost(row), row.list_nano)
