"""Filing evidence: merge it with what is known, derive each call's cost, and move the totals to match."""

from collections.abc import Collection, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, Dialect, delete

from aisoc_cost.cost import clock, merging
from aisoc_cost.cost.classify import classify
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.states import Cost, Estimated, Measured
from aisoc_cost.errors import Conflict
from aisoc_cost.ledger import ownership, prices, rows, tenants
from aisoc_cost.ledger.read.calls import Call
from aisoc_cost.ledger.rows import CallKey, Entry
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.sql import BulkInsert, among, as_list, by_keys, named_rows
from aisoc_cost.ledger.tenants import Tenant
from aisoc_cost.ledger.write import duplicates, gross_change, totals
from aisoc_cost.ledger.write.counted import ROW, STORED, Counted
from aisoc_cost.prices.book import PriceBook

_KEY, _FIRST_COST = ("call_id", "tenant_id"), ROW.index(rows.COST_COLUMNS[0])
# To change a row's cost, it is enough to give what else a new row could not do without.
_REPRICED = [name for name in ROW if name in rows.COST_COLUMNS or not calls.c[name].nullable]
_write_calls = BulkInsert(calls, ROW, _KEY, replace=ROW)
_write_costs = BulkInsert(calls, _REPRICED, _KEY, replace=rows.COST_COLUMNS)
_repriced_columns = itemgetter(*map(ROW.index, _REPRICED))


class _Filed(NamedTuple):
    before: Counted | None
    row: tuple[Any, ...]
    call: Evidence
    cost: Cost


class Filer:
    def __init__(self, self_hosted: SelfHosted) -> None:
        self.self_hosted = self_hosted
        self.books = prices.PriceBooks()

    def file(
        self, db: Connection, entries: Sequence[Entry], *, replace: bool = False, moved: Collection[CallKey] = ()
    ) -> set[CallKey]:
        """Store the entries. With `replace`, each takes the place of what is known instead of merging with it.

        The calls in `moved` are removed first. Returns each entry that conflicts with a success from the same sender,
        and so changed nothing.
        """
        if not entries and not moved:
            return set()
        owners = tenants.lock(db, {tenant_id for tenant_id, _ in (*entries, *moved)})
        if any(tenant.frozen_before for tenant in owners.values()):
            entries = [entry for entry in entries if _is_open_day(owners[entry[0]], entry[1])]
        entries, repeats = duplicates.separate(db, entries)
        ownership.record(db, [(one, tenant_id, call.user) for tenant_id, call in entries for one in call.stores])
        self.remove(db, {*moved, *repeats})
        keys = [(tenant_id, evidence.call_id) for tenant_id, evidence in entries]
        stored = _stored(db, keys)
        known = {key: rows.to_accounts(row) for key, row in stored.items()}
        accounts, conflicts = dict(known), set()
        for key, (_, evidence) in zip(keys, entries, strict=True):
            if added := merging.add(accounts[key], evidence) if key in accounts and not replace else [evidence]:
                accounts[key] = added
            else:
                conflicts.add(key)
        books = {tenant.id: self.books.of(db, tenant) for tenant in owners.values()}
        costs = {tenant_id: partial(self.cost, book=book) for tenant_id, book in books.items()}
        filed = []
        for key, now in accounts.items():
            if now != known.get(key):
                call, cost = merging.resolve(now, costs[key[0]])
                row = self._row(key[0], call, cost, rows.write_accounts(now), books[key[0]])
                filed.append(_Filed(Counted.stored(stored[key]) if key in stored else None, row, call, cost))
        _write_calls(db, [one.row for one in filed])
        _count(db, owners, filed)
        return conflicts

    def remove(self, db: Connection, keys: Collection[CallKey]) -> None:
        """Take calls out of the ledger and its totals. Some may not exist. Those of pruned days stay."""
        if not keys:
            return
        owners = tenants.lock(db, {tenant_id for tenant_id, _ in keys})
        going = [
            row for row in _stored(db, keys).values() if row.started_at >= owners[row.tenant_id].frozen_before * DAY
        ]
        db.execute(delete(calls).where(among(db.dialect, "ids", calls.c.id)), {"ids": as_list(row.id for row in going)})
        totals.move(db, owners, changes := [(Counted.stored(row), None) for row in going])
        gross_change.add(db, changes)

    def reprice(self, db: Connection, tenant: Tenant, costs: Collection[tuple[Any, Call, Cost]]) -> None:
        """Each is a row of STORED that is not measured, the call in it, and its new cost. Lock the tenant first."""
        filed = []
        for row, call, cost in costs:
            repriced = (*row[:_FIRST_COST], *rows.cost_row(call.evidence, cost, None, row.hosted))
            filed.append(_Filed(Counted.of(row, call.evidence, call.cost), repriced, call.evidence, cost))
        _write_costs(db, [_repriced_columns(one.row) for one in filed])
        _count(db, {tenant.id: tenant}, filed)

    def cost(self, evidence: Evidence, book: PriceBook) -> Cost:
        return classify(evidence, book, self.self_hosted)

    def _row(
        self, tenant_id: int, call: Evidence, cost: Cost, accounts: str | None, book: PriceBook
    ) -> tuple[Any, ...]:
        own_model = call.resolved_model in self.self_hosted
        is_compared = isinstance(cost, Measured) or (call.subscription and call.outcome == Outcome.SUCCESS)
        listed = book.listed.estimate(call) if is_compared and not own_model else None
        is_billed = not (own_model or call.cache_hit or call.subscription)
        derived = rows.cost_row(call, cost, listed.priced if listed else None, is_billed)
        return (tenant_id, *rows.evidence_row(call), accounts, *derived)


def _count(db: Connection, owners: dict[int, Tenant], filed: list[_Filed]) -> None:
    prices.keep_used(db, {one.cost.price for one in filed if isinstance(one.cost, Estimated) and one.cost.price})
    changes = [(before, Counted.of(row, call, cost)) for before, row, call, cost in filed]
    totals.move(db, owners, changes)
    gross_change.add(db, changes)


def refuse_pruned_days(db: Connection, entries: Sequence[Entry]) -> None:
    """Raise what filing these entries would, before any of them is stored."""
    owners = {tenant_id: tenants.get(db, tenant_id) for tenant_id in {tenant_id for tenant_id, _ in entries}}
    for tenant_id, evidence in entries:
        _is_open_day(owners[tenant_id], evidence)


def _is_open_day(tenant: tenants.Tenant, evidence: Evidence) -> bool:
    if evidence.started_at // DAY >= tenant.frozen_before:
        return True
    if evidence.source > Source.BATCH:
        return False
    raise Conflict(
        f"Call {evidence.call_id!r} has a started_at before {clock.to_date(tenant.frozen_before)}."
        " Earlier days have been pruned, and take no more calls."
    )


@cache
def _lookup(dialect: Dialect) -> Any:
    return by_keys(dialect, STORED, calls.c.tenant_id, calls.c.call_id)


def _stored(db: Connection, keys: Collection[CallKey]) -> dict[CallKey, Any]:
    found = named_rows(db.execute(_lookup(db.dialect), {"keys": as_list(keys)}))
    return {(row.tenant_id, row.call_id): row for row in found}
