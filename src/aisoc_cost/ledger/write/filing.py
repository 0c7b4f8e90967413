"""Filing evidence: merge it with what is known, derive each call's cost, and move the rollups to match."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from msgspec.structs import astuple
from sqlalchemy import Connection, Dialect, bindparam, case, func, select

from aisoc_cost.cost import clock
from aisoc_cost.cost.classify import classify
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.evidence import Evidence, Source, merge
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.states import Cost, Estimated, Measured, basis
from aisoc_cost.errors import Conflict
from aisoc_cost.ledger import prices, tenants
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.runs import runs
from aisoc_cost.ledger.sql import BulkInsert, among, as_list, upsert
from aisoc_cost.ledger.write import rollups
from aisoc_cost.prices.book import PriceBook

# A tenant's id and its evidence about one call.
Entry = tuple[int, Evidence]

EVIDENCE = [calls.c[name] for name in Evidence.__struct_fields__]
DERIVED = ("state", "basis", "cost_nano", "price_id", "list_nano", "cut_off_nano", "hosted")
_COLUMNS, _KEY = ("tenant_id", *Evidence.__struct_fields__, *DERIVED), ("call_id", "tenant_id")
_write_calls = BulkInsert(calls, _COLUMNS, _KEY, replace=_COLUMNS)
_write_costs = BulkInsert(calls, _COLUMNS, _KEY, replace=DERIVED)
_LAST_ID = select(func.coalesce(func.max(calls.c.id), 0))
_ADDED = select(calls.c.id, calls.c.tenant_id).where(calls.c.id > bindparam("last_id"))


class Filer:
    def __init__(self, self_hosted: SelfHosted) -> None:
        self.self_hosted = self_hosted
        self.books = prices.PriceBooks()

    def file(self, db: Connection, entries: Sequence[Entry], *, replace: bool = False) -> None:
        """Store the entries. With `replace`, each takes the place of what is known instead of merging with it."""
        if not entries:
            return
        owners = tenants.lock(db, {tenant_id for tenant_id, _ in entries})
        if any(tenant.frozen_before for tenant in owners.values()):
            entries = [entry for entry in entries if _is_open_day(owners[entry[0]], entry[1])]
        keys = [(evidence.call_id, tenant_id) for tenant_id, evidence in entries]
        stored = {
            (row[2], row[1]): (row[0], Evidence(*row[2:]))
            for row in db.execute(_stored(db.dialect), {"keys": as_list(keys)})
        }
        merged = {key: evidence for key, (_, evidence) in stored.items()}
        for key, (_, evidence) in zip(keys, entries, strict=True):
            merged[key] = merge(merged[key], evidence) if key in merged and not replace else evidence
        before = {}
        for key, (row_id, evidence) in stored.items():
            if merged[key] == evidence:
                del merged[key]
            else:
                before[row_id] = (key[1], evidence)
        books = {tenant.id: self.books.of(db, tenant) for tenant in owners.values()}
        if merged:
            self._store(db, [(tenant_id, evidence) for (_, tenant_id), evidence in merged.items()], books, before)

    def reprice(self, db: Connection, tenant_id: int, book: PriceBook, rows: dict[int, tuple[Evidence, Cost]]) -> None:
        """Give new costs to calls that are not measured, by row id. Lock the tenant first."""
        entries = [(tenant_id, evidence) for evidence, _ in rows.values()]
        # The calls stay on their days and in their steps and runs, so nothing that only counts those moves.
        moving = [rollup for rollup in _affected(entries) if rollup is not rollups.BY_STEP]
        with rollups.changing_runs(db, [rollups.FUNNEL], _runs_of(entries)):
            rollups.shift_calls(db, moving, rows, -1)
            self._write(db, _write_costs, entries, [cost for _, cost in rows.values()], {tenant_id: book})
            rollups.shift_calls(db, moving, rows, 1)

    def _store(
        self, db: Connection, entries: list[Entry], books: dict[int, PriceBook], before: dict[int, Entry]
    ) -> None:
        """`before` has the rows that the entries overwrite, by id."""
        touched = [*entries, *before.values()]
        moving, run_keys = _affected(touched), _runs_of(touched)
        with rollups.changing_runs(db, rollups.OF_RUNS, run_keys, calls_leave=bool(before)):
            rollups.shift_calls(db, moving, before, -1)
            last_id = db.scalar(_LAST_ID)
            costs = [self.cost(evidence, books[tenant_id]) for tenant_id, evidence in entries]
            self._write(db, _write_calls, entries, costs, books)
            added = db.execute(_ADDED, {"last_id": last_id}).all() if len(entries) > len(before) else ()
            ids = [*before, *(row_id for row_id, tenant_id in added if tenant_id in books)]
            rollups.shift_calls(db, moving, ids, 1)
            if run_keys:
                db.execute(_name_runs(db.dialect), {"ids": as_list(ids)})

    def _write(
        self, db: Connection, write: BulkInsert, entries: list[Entry], costs: list[Cost], books: dict[int, PriceBook]
    ) -> None:
        write(db, [self._row(*entry, cost, books[entry[0]]) for entry, cost in zip(entries, costs, strict=True)])
        prices.keep_used(db, {cost.price for cost in costs if isinstance(cost, Estimated) and cost.price})

    def cost(self, evidence: Evidence, book: PriceBook) -> Cost:
        return classify(evidence, book.estimate, self.self_hosted)

    def _row(self, tenant_id: int, evidence: Evidence, cost: Cost, book: PriceBook) -> tuple[Any, ...]:
        own_model = evidence.resolved_model in self.self_hosted
        nano = price_id = list_nano = cut_off_nano = None
        if isinstance(cost, Measured):
            nano = cost.reported
            if not own_model and (listed := book.at_list_price(evidence)):
                list_nano = listed.priced
        elif isinstance(cost, Estimated):
            nano, price_id = cost.priced, prices.price_id(cost.price) if cost.price else None
        elif evidence.guessed_input_tokens is not None and (guess := book.estimate(evidence.as_guessed())):
            cut_off_nano = guess.priced
        hosted = not own_model and not evidence.cache_hit
        return (tenant_id, *astuple(evidence), cost.state, basis(cost), nano, price_id, list_nano, cut_off_nano, hosted)


def _is_open_day(tenant: tenants.Tenant, evidence: Evidence) -> bool:
    if evidence.started_at // DAY >= tenant.frozen_before:
        return True
    if evidence.source > Source.BATCH:
        return False
    raise Conflict(
        f"Call {evidence.call_id!r} has a started_at before {clock.to_date(tenant.frozen_before)}."
        " Earlier days have been pruned, and take no more calls."
    )


def _runs_of(entries: Collection[Entry]) -> set[rollups.RunKey]:
    return {(tenant_id, evidence.run_id) for tenant_id, evidence in entries if evidence.run_id}


def _affected(entries: Collection[Entry]) -> list[rollups.Rollup]:
    """Every rollup of calls, but for those kept by a label that none of these calls has."""
    idle: list[rollups.Rollup] = []
    if not any(evidence.run_id for _, evidence in entries):
        idle.append(rollups.BY_RUN)
    if not any(evidence.case_id for _, evidence in entries):
        idle += [rollups.BY_CASE, rollups.CASE_BOUNDS]
    if not any(evidence.step for _, evidence in entries):
        idle.append(rollups.BY_STEP)
    return [rollup for rollup in rollups.OF_CALLS if rollup not in idle]


@cache
def _stored(dialect: Dialect) -> Any:
    keys = among(dialect, "keys", calls.c.call_id, calls.c.tenant_id)
    return select(calls.c.id, calls.c.tenant_id, *EVIDENCE).where(keys)


@cache
def _name_runs(dialect: Dialect) -> Any:
    """A run exists as soon as a call names it, and starts no later than its first call."""
    c = calls.c
    named = (
        select(c.tenant_id, c.run_id, func.min(c.case_id), func.min(c.started_at))
        .where(among(dialect, "ids", c.id), c.run_id.is_not(None))
        .group_by(c.tenant_id, c.run_id)
    )
    insert = upsert(dialect, runs).from_select(["tenant_id", "run_id", "case_id", "started_at"], named)
    new = insert.excluded
    earlier = new.started_at < runs.c.started_at
    return insert.on_conflict_do_update(
        index_elements=list(runs.primary_key),
        set_={
            "started_at": case((earlier, new.started_at), else_=runs.c.started_at),
            "case_id": func.coalesce(runs.c.case_id, new.case_id),
        },
        where=earlier | (runs.c.case_id.is_(None) & new.case_id.is_not(None)),
    )
