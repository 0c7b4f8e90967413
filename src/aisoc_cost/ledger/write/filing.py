"""Filing evidence: merge it with what is known, derive each call's cost, and move the totals to match."""

from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import Any

from sqlalchemy import Connection, Dialect, delete, select

from aisoc_cost.cost import clock, merging
from aisoc_cost.cost.classify import classify
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.states import Cost, Estimated, Measured
from aisoc_cost.errors import Conflict
from aisoc_cost.ledger import measures, ownership, prices, rows, tenants
from aisoc_cost.ledger.rows import CallKey, Entry
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.sql import BulkInsert, among, as_list, by_keys
from aisoc_cost.ledger.tenants import Tenant
from aisoc_cost.ledger.write import totals, turnover, twins
from aisoc_cost.ledger.write.counted import ROW, Counted
from aisoc_cost.prices.book import PriceBook

_KEY = ("call_id", "tenant_id")
_write_calls = BulkInsert(calls, ROW, _KEY, replace=ROW)
_write_costs = BulkInsert(calls, ROW, _KEY, replace=rows.COST_COLUMNS)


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
        entries, repeats = twins.sift(db, entries)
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
        filed = {}
        for key, now in accounts.items():
            if now != known.get(key):
                call, cost = merging.resolve(now, costs[key[0]])
                filed[key] = (self._row(key[0], call, cost, rows.write_accounts(now), books[key[0]]), call, cost)
        _write(db, _write_calls, owners, stored, filed)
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
        turnover.add(db, changes)

    def reprice(self, db: Connection, tenant: Tenant, costs: Collection[tuple[Evidence, Cost]]) -> None:
        """Give new costs to stored calls that are not measured. Lock the tenant first."""
        stored = _stored(db, [(tenant.id, call.call_id) for call, _ in costs])
        filed = {}
        for call, cost in costs:
            row = stored[tenant.id, call.call_id]
            repriced = (*row[: ROW.index("state")], *rows.cost_row(call, cost, None, row.hosted))
            filed[tenant.id, call.call_id] = (repriced, call, cost)
        _write(db, _write_costs, {tenant.id: tenant}, stored, filed)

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


def _write(
    db: Connection,
    write: BulkInsert,
    owners: dict[int, Tenant],
    stored: dict[CallKey, Any],
    filed: dict[CallKey, tuple[tuple[Any, ...], Evidence, Cost]],
) -> None:
    """Each call that is filed is its row, with the evidence and the cost that the row holds."""
    write(db, [row for row, _, _ in filed.values()])
    prices.keep_used(db, {cost.price for _, _, cost in filed.values() if isinstance(cost, Estimated) and cost.price})
    changes = [(Counted.stored(stored[key]) if key in stored else None, Counted.of(*now)) for key, now in filed.items()]
    totals.move(db, owners, changes)
    turnover.add(db, changes)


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
    c = calls.c
    return by_keys(dialect, select(*(c[name] for name in ROW), c.id, measures.PRICE), c.tenant_id, c.call_id)


def _stored(db: Connection, keys: Collection[CallKey]) -> dict[CallKey, Any]:
    return {(row.tenant_id, row.call_id): row for row in db.execute(_lookup(db.dialect), {"keys": as_list(keys)})}
