"""Runs: one investigation each, with its events and what its calls cost."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, Dialect, case, func, insert, select, tuple_, update

from aisoc_cost.cost.clock import DAY, NEVER, Micros
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.database import time_limit
from aisoc_cost.ledger.read.calls import Sort
from aisoc_cost.ledger.read.query import Query, breakdown
from aisoc_cost.ledger.read.run_sums import each_run
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.schema.runs import run_events, runs
from aisoc_cost.ledger.schema.totals import TOTALS, run_ranks
from aisoc_cost.ledger.sql import BulkInsert, Condition, Expression, as_list, by_keys, page_of
from aisoc_cost.ledger.write.run_totals import changing_runs

Status = Literal["running", "completed", "failed", "closed"]
# A run's place in a list: its start or the rank of its cost, then its id.
Place = tuple[int, str]
# What people write on a run. Someone who sees only their own calls sees these only if they wrote them all.
NOTES = ("verdict", "note", "error", "alert_summary")

_r, _e = runs.c, run_events.c
_totals_of = attrgetter(*TOTALS)
_begin = BulkInsert(runs, ("tenant_id", "run_id", "started_at"))


class ModelCost(Struct, frozen=True):
    """The calls that asked for one model and were answered by one. After a fallback, an alias has several."""

    model: str
    resolved_model: str | None
    totals: Totals


class Run(Struct, frozen=True):
    run_id: str
    case_id: str | None
    started_at: Micros
    status: Status = "running"
    completed_at: Micros | None = None
    verdict: str | None = None
    note: str | None = None
    error: str | None = None
    alert_summary: str | None = None
    iterations: int = 0
    event_count: int = 0
    deterministic_only: bool = False
    author: str | None = None
    models: list[ModelCost] = []
    """The most expensive first."""
    share: Totals | None = None
    """In the list of a case's runs, the part of its calls that served that case."""

    @property
    def totals(self) -> Totals:
        return Totals.sum(model.totals for model in self.models) if self.share is None else self.share

    @property
    def model_used(self) -> str | None:
        calls: Counter[str] = Counter()
        for one in self.models:
            calls[one.model] += one.totals.calls
        return max(calls, key=calls.__getitem__, default=None)


class Event(Struct, frozen=True):
    seq: int
    at: Micros
    kind: str
    agent: str
    summary: str
    payload: str | None = None
    """A JSON object."""
    input_hash: str | None = None
    output_hash: str | None = None
    duration_ms: int = 0

    @property
    def position(self) -> tuple[Micros, int]:
        return self.at, self.seq


class Listing(Struct, frozen=True):
    """Which runs to list, by when they started and by their labels. The newest or the most expensive come first."""

    sort: Sort = "time"
    ascending: bool = False
    since: Micros | None = None
    until: Micros | None = None
    case_id: str | None = None
    verdict: str | None = None
    status: str | None = None

    def covers(self, started_at: Expression) -> list[Condition]:
        return [started_at >= (self.since or 0), started_at < (NEVER if self.until is None else self.until)]


_EVENTS = select(*(_e[name] for name in Event.__struct_fields__))


def get(db: Connection, tenant_id: int, run_id: str, only: Filters | None = None) -> Run:
    """`only` picks the calls that its cost is made of."""
    found: Sequence[Any] = db.execute(select(runs).where(_is(tenant_id, run_id))).all()
    if not found:
        # The run's row is made when its first call is filed.
        o = open_calls.c
        first = select(o.case_id, o.started_at).where(o.tenant_id == tenant_id, o.run_id == run_id, o.started_at > 0)
        found = [(tenant_id, run_id, *row) for row in db.execute(first.order_by(o.started_at).limit(1))]
    for run in _with_costs(db, Query(tenant_id, filters=only or {}), found).values():
        return run
    raise NotFound("There is no such run.")


def page(db: Connection, tenant_id: int, listing: Listing, limit: int, after: Place | None = None) -> list[Run]:
    """Under a case, a run has only that case's share of its calls."""
    case_id, rows = listing.case_id, each_run(tenant_id, case_id=listing.case_id)
    if listing.sort == "cost" and case_id is listing.status is listing.verdict is None:
        rows = select(run_ranks).filter_by(tenant_id=tenant_id, runs=1)
    else:
        named = ((_r.status, listing.status), (_r.verdict, listing.verdict))
        rows = rows.where(*(column == value for column, value in named if value is not None))
    c = rows.subquery().c
    found = select(c.run_id, *(c[name] for name in TOTALS if case_id is not None)).where(*listing.covers(c.started_at))
    order = (c.rank if listing.sort == "cost" else c.started_at, c.run_id)
    with time_limit(db):
        listed = db.execute(page_of(found, order, after, listing.ascending, limit)).all()
    whole = by_ids(db, Query(tenant_id), [row.run_id for row in listed])
    if case_id is None:
        return [whole[row.run_id] for row in listed]
    return [replace(whole[row.run_id], case_id=case_id, share=Totals(*_totals_of(row))) for row in listed]


def by_ids(db: Connection, query: Query, run_ids: Collection[str]) -> dict[str, Run]:
    """Each with those of its calls that the query picks."""
    rows = db.execute(_by_ids(db.dialect), {"keys": as_list((query.tenant_id, one) for one in run_ids)}).all()
    return _with_costs(db, query, rows)


def save(db: Connection, tenant_id: int, changes: dict[str, dict[str, Any]], now: Micros, author: str = "") -> None:
    """Set columns of runs, by run id. A run that does not exist yet starts at its `started_at`, or now.

    `author` is the user of the key that sent the changes, if it has one.
    """
    tenants.lock(db, [tenant_id])
    with changing_runs(db, [(tenant_id, run_id) for run_id in changes]):
        _begin(db, [(tenant_id, run_id, values.get("started_at", now)) for run_id, values in changes.items()])
        for run_id, values in changes.items():
            if "started_at" in values:
                earlier = _r.started_at > values["started_at"]
                db.execute(update(runs).where(_is(tenant_id, run_id), earlier).values(started_at=values["started_at"]))
            others = {name: value for name, value in values.items() if name != "started_at"}
            if any(map(others.get, NOTES)):
                others["author"] = case((func.coalesce(_r.author, author) == author, author), else_="")
            elif author:
                others["author"] = func.coalesce(_r.author, author)
            if others:
                db.execute(update(runs).where(_is(tenant_id, run_id)).values(others))


def append(db: Connection, tenant_id: int, run_id: str, new: Sequence[Event], author: str | None = None) -> list[Event]:
    """Add events to a run. They are numbered here, after those that it has."""
    tenants.lock(db, [tenant_id])
    run = get(db, tenant_id, run_id)
    if not (last := run.event_count):
        save(db, tenant_id, {run_id: {"started_at": run.started_at}}, run.started_at)
    numbered = [msgspec.structs.replace(event, seq=seq) for seq, event in enumerate(new, last + 1)]
    owner = {"tenant_id": tenant_id, "run_id": run_id, "author": author}
    db.execute(insert(run_events), [owner | msgspec.structs.asdict(event) for event in numbered])
    db.execute(update(runs).where(_is(tenant_id, run_id)).values(event_count=last + len(new)))
    return numbered


def events(db: Connection, tenant_id: int, run_id: str, since: int, limit: int, author: str | None) -> list[Event]:
    """With no `author`, everyone's."""
    query = _EVENTS.where(*_events_of(tenant_id, run_id, author), _e.seq > since)
    return [Event(*row) for row in db.execute(query.order_by(_e.seq).limit(limit))]


def events_by_time(
    db: Connection, tenant_id: int, run_id: str, after: tuple[Micros, int], limit: int, author: str | None
) -> list[Event]:
    query = _EVENTS.where(*_events_of(tenant_id, run_id, author), tuple_(_e.at, _e.seq) > after)
    return [Event(*row) for row in db.execute(query.order_by(_e.at, _e.seq).limit(limit))]


def count_events(db: Connection, tenant_id: int, run_id: str, since: int, author: str | None) -> int:
    return db.execute(select(func.count()).where(*_events_of(tenant_id, run_id, author), _e.seq > since)).scalar_one()


def _events_of(tenant_id: int, run_id: str, author: str | None) -> list[Condition]:
    return [_e.tenant_id == tenant_id, _e.run_id == run_id, *([] if author is None else [_e.author == author])]


def _is(tenant_id: int, run_id: str) -> Condition:
    return (_r.tenant_id == tenant_id) & (_r.run_id == run_id)


def _with_costs(db: Connection, query: Query, rows: Collection[Any]) -> dict[str, Run]:
    found = {row[1]: Run(*row[1:]) for row in rows}
    # No run starts after its first call. A pruned call is given the noon of its day.
    since = min((run.started_at for run in found.values()), default=0) - DAY
    calls = replace(query, since=max(since, query.since or 0)).where("run_id", found)
    for group in breakdown(db, calls, ["run_id", "model", "resolved_model"], None).groups:
        run_id, model, resolved = group.by.values()
        found[str(run_id)].models.append(ModelCost(str(model), resolved, group.totals))
    return found


@cache
def _by_ids(dialect: Dialect) -> Any:
    return by_keys(dialect, select(runs), _r.tenant_id, _r.run_id)
