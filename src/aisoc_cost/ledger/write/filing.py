"""Filing evidence: merge it with what is known, derive each call's cost, and move the rollups to match."""

from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import Any

from sqlalchemy import Connection, Dialect, bindparam, case, func, select

from aisoc_cost.cost import clock, merging
from aisoc_cost.cost.classify import classify
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.evidence import Evidence, Source
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.states import Cost, Estimated, Measured
from aisoc_cost.errors import Conflict
from aisoc_cost.ledger import prices, rows, tenants
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.runs import runs
from aisoc_cost.ledger.sql import BulkInsert, among, as_list, upsert
from aisoc_cost.ledger.write import rollups
from aisoc_cost.prices.book import PriceBook

# A tenant's id and its evidence about one call.
Entry = tuple[int, Evidence]
# The same once merged, with its cost and its accounts as they are stored.
Filed = tuple[int, Evidence, Cost, str | None]

_COLUMNS, _KEY = ("tenant_id", *rows.EVIDENCE_COLUMNS, "accounts", *rows.COST_COLUMNS), ("call_id", "tenant_id")
_write_calls = BulkInsert(calls, _COLUMNS, _KEY, replace=_COLUMNS)
_write_costs = BulkInsert(calls, _COLUMNS, _KEY, replace=rows.COST_COLUMNS)
_LAST_ID = select(func.coalesce(func.max(calls.c.id), 0))
_ADDED = select(calls.c.id, calls.c.tenant_id).where(calls.c.id > bindparam("last_id"))


class Filer:
    def __init__(self, self_hosted: SelfHosted) -> None:
        self.self_hosted = self_hosted
        self.books = prices.PriceBooks()

    def file(self, db: Connection, entries: Sequence[Entry], *, replace: bool = False) -> set[tuple[int, str]]:
        """Store the entries. With `replace`, each takes the place of what is known instead of merging with it.

        Returns the tenant and id of each that conflicts with a success from the same sender, and so changed nothing.
        """
        if not entries:
            return set()
        owners = tenants.lock(db, {tenant_id for tenant_id, _ in entries})
        if any(tenant.frozen_before for tenant in owners.values()):
            entries = [entry for entry in entries if _is_open_day(owners[entry[0]], entry[1])]
        keys = [(evidence.call_id, tenant_id) for tenant_id, evidence in entries]
        stored = {(row.call_id, row.tenant_id): row for row in db.execute(_stored(db.dialect), {"keys": as_list(keys)})}
        known = {key: rows.to_accounts(row) for key, row in stored.items()}
        accounts, conflicts = dict(known), set()
        for key, (tenant_id, evidence) in zip(keys, entries, strict=True):
            if added := merging.add(accounts[key], evidence) if key in accounts and not replace else [evidence]:
                accounts[key] = added
            else:
                conflicts.add((tenant_id, evidence.call_id))
        changed = {key: now for key, now in accounts.items() if now != known.get(key)}
        before = {row.id: (row.tenant_id, rows.to_evidence(row)) for key, row in stored.items() if key in changed}
        books = {tenant.id: self.books.of(db, tenant) for tenant in owners.values()}
        if changed:
            filed = [
                (tenant_id, *merging.resolve(now, partial(self.cost, book=books[tenant_id])), rows.write_accounts(now))
                for (_, tenant_id), now in changed.items()
            ]
            self._store(db, filed, books, before)
        return conflicts

    def reprice(self, db: Connection, tenant_id: int, book: PriceBook, costs: dict[int, tuple[Evidence, Cost]]) -> None:
        """Give new costs to calls that are not measured, by row id. Lock the tenant first."""
        entries = [(tenant_id, evidence) for evidence, _ in costs.values()]
        # The calls stay on their days and in their steps and runs, so nothing that only counts those moves.
        moving = [rollup for rollup in _affected(entries) if rollup is not rollups.BY_STEP]
        with rollups.changing_runs(db, [rollups.FUNNEL], _runs_of(entries)):
            rollups.shift_calls(db, moving, costs, -1)
            self._write(db, _write_costs, [(tenant_id, *pair, None) for pair in costs.values()], {tenant_id: book})
            rollups.shift_calls(db, moving, costs, 1)

    def _store(self, db: Connection, filed: list[Filed], books: dict[int, PriceBook], before: dict[int, Entry]) -> None:
        """`before` has the rows that are overwritten, by id."""
        touched = [*(one[:2] for one in filed), *before.values()]
        moving, run_keys = _affected(touched), _runs_of(touched)
        with rollups.changing_runs(db, rollups.OF_RUNS, run_keys, calls_leave=bool(before)):
            rollups.shift_calls(db, moving, before, -1)
            last_id = db.scalar(_LAST_ID)
            self._write(db, _write_calls, filed, books)
            added = db.execute(_ADDED, {"last_id": last_id}).all() if len(filed) > len(before) else ()
            ids = [*before, *(row_id for row_id, tenant_id in added if tenant_id in books)]
            rollups.shift_calls(db, moving, ids, 1)
            if run_keys:
                db.execute(_name_runs(db.dialect), {"ids": as_list(ids)})

    def _write(self, db: Connection, write: BulkInsert, filed: list[Filed], books: dict[int, PriceBook]) -> None:
        write(db, [self._row(*one, books[one[0]]) for one in filed])
        prices.keep_used(db, {cost.price for _, _, cost, _ in filed if isinstance(cost, Estimated) and cost.price})

    def cost(self, evidence: Evidence, book: PriceBook) -> Cost:
        return classify(evidence, book, self.self_hosted)

    def _row(
        self, tenant_id: int, call: Evidence, cost: Cost, accounts: str | None, book: PriceBook
    ) -> tuple[Any, ...]:
        own_model = call.resolved_model in self.self_hosted
        listed = book.listed.estimate(call) if isinstance(cost, Measured) and not own_model else None
        derived = rows.cost_row(call, cost, listed.priced if listed else None, not own_model and not call.cache_hit)
        return (tenant_id, *rows.evidence_row(call), accounts, *derived)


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
    return select(calls).where(keys)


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
