"""Runs: one investigation each, with its events and what its calls cost."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, func, insert, select, tuple_, update

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.schema.runs import run_events, runs
from aisoc_cost.ledger.schema.totals import run_totals
from aisoc_cost.ledger.sql import BulkInsert, Condition, among, as_list, const, totals
from aisoc_cost.ledger.write import rollups

Status = Literal["running", "completed", "failed", "closed"]

_r, _e = runs.c, run_events.c
_begin = BulkInsert(runs, ("tenant_id", "run_id", "started_at"))


class ModelCost(Struct, frozen=True):
    model: str
    resolved_model: str | None
    """The one that answered most often."""
    totals: Totals


class Run(Struct, frozen=True):
    run_id: str
    case_id: str | None
    started_at: Micros
    status: Status
    completed_at: Micros | None
    verdict: str | None
    note: str | None
    error: str | None
    alert_summary: str | None
    iterations: int
    event_count: int
    deterministic_only: bool
    models: list[ModelCost]
    """Dearest first."""

    @property
    def totals(self) -> Totals:
        return Totals.sum(model.totals for model in self.models)

    @property
    def model_used(self) -> str | None:
        return max(self.models, key=lambda model: model.totals.calls).model if self.models else None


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


_EVENTS = select(*(_e[name] for name in Event.__struct_fields__))


def get(db: Connection, tenant_id: int, run_id: str) -> Run:
    for run in _with_costs(db, tenant_id, db.execute(select(runs).where(_is(tenant_id, run_id))).all()):
        return run
    raise NotFound("There is no such run.")


def page(
    db: Connection,
    tenant_id: int,
    limit: int,
    after: tuple[Micros, str] | None = None,
    *,
    case_id: str | None = None,
    verdict: str | None = None,
    status: str | None = None,
) -> list[Run]:
    """Newest first."""
    wanted = [(_r.case_id, case_id), (_r.verdict, verdict), (_r.status, status)]
    named = [(column, value) for column, value in wanted if value is not None]
    # Only the most selective column is left bare, so that its index is the one used.
    filters = [(column.concat(const("")) if index else column) == value for index, (column, value) in enumerate(named)]
    if after:
        filters.append(tuple_(_r.started_at, _r.run_id) < after)
    query = select(runs).where(_r.tenant_id == tenant_id, *filters).order_by(_r.started_at.desc(), _r.run_id.desc())
    return _with_costs(db, tenant_id, db.execute(query.limit(limit)).all())


def save(db: Connection, tenant_id: int, changes: dict[str, dict[str, Any]], now: Micros) -> None:
    """Set columns of runs, by run id. A run that does not exist yet starts at its `started_at`, or now."""
    tenants.lock(db, [tenant_id])
    with rollups.changing_runs(db, [rollups.FUNNEL], [(tenant_id, run_id) for run_id in changes]):
        _begin(db, [(tenant_id, run_id, values.get("started_at", now)) for run_id, values in changes.items()])
        for run_id, values in changes.items():
            if "started_at" in values:
                earlier = _r.started_at > values["started_at"]
                db.execute(update(runs).where(_is(tenant_id, run_id), earlier).values(started_at=values["started_at"]))
            if others := {name: value for name, value in values.items() if name != "started_at"}:
                db.execute(update(runs).where(_is(tenant_id, run_id)).values(others))


def append(db: Connection, tenant_id: int, run_id: str, new: Sequence[Event]) -> list[Event]:
    """Add events to a run. They are numbered here, after those that it has."""
    tenants.lock(db, [tenant_id])
    last = get(db, tenant_id, run_id).event_count
    numbered = [msgspec.structs.replace(event, seq=seq) for seq, event in enumerate(new, last + 1)]
    owner = {"tenant_id": tenant_id, "run_id": run_id}
    db.execute(insert(run_events), [owner | msgspec.structs.asdict(event) for event in numbered])
    db.execute(update(runs).where(_is(tenant_id, run_id)).values(event_count=last + len(new)))
    return numbered


def events(db: Connection, tenant_id: int, run_id: str, since: int, limit: int) -> list[Event]:
    query = _EVENTS.where(_e.tenant_id == tenant_id, _e.run_id == run_id, _e.seq > since)
    return [Event(*row) for row in db.execute(query.order_by(_e.seq).limit(limit))]


def events_by_time(db: Connection, tenant_id: int, run_id: str, after: tuple[Micros, int], limit: int) -> list[Event]:
    query = _EVENTS.where(_e.tenant_id == tenant_id, _e.run_id == run_id, tuple_(_e.at, _e.seq) > after)
    return [Event(*row) for row in db.execute(query.order_by(_e.at, _e.seq).limit(limit))]


def _is(tenant_id: int, run_id: str) -> Condition:
    return (_r.tenant_id == tenant_id) & (_r.run_id == run_id)


def _with_costs(db: Connection, tenant_id: int, rows: Collection[Any]) -> list[Run]:
    t = run_totals.c
    keys = (t.run_id, t.model, t.resolved_model)
    query = select(t.run_id, t.model, func.nullif(t.resolved_model, const("")), *totals(run_totals))
    query = query.where(t.tenant_id == tenant_id, among(db.dialect, "runs", t.run_id)).group_by(*keys).order_by(*keys)
    parts: dict[str, dict[str, list[ModelCost]]] = defaultdict(lambda: defaultdict(list))
    for run_id, model, resolved, *sums in db.execute(query, {"runs": as_list(row.run_id for row in rows)}):
        parts[run_id][model].append(ModelCost(model, resolved, Totals(*sums)))
    found = []
    for _, *fields in rows:
        models = [
            ModelCost(
                model,
                max(members, key=lambda part: (bool(part.resolved_model), part.totals.calls)).resolved_model,
                Totals.sum(part.totals for part in members),
            )
            for model, members in parts[fields[0]].items()
        ]
        fields.append(sorted(models, key=lambda cost: (*cost.totals.most_expensive_first, cost.model)))
        found.append(Run(*fields))
    return found
