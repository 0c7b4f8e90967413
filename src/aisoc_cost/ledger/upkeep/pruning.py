"""Deleting the rows of old calls. A row for each day and set of labels takes their place, so no sum moves."""

import hashlib
from operator import attrgetter

import msgspec
from msgspec.structs import astuple
from sqlalchemy import Connection, delete, func, select, update

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Day
from aisoc_cost.cost.evidence import MINTED_PREFIX
from aisoc_cost.errors import Conflict
from aisoc_cost.ledger import buckets, ownership, schema, tenants
from aisoc_cost.ledger.columns import slices
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.rows import read_evidence
from aisoc_cost.ledger.schema.calls import calls, open_calls
from aisoc_cost.ledger.schema.totals import MODEL_LABELS, PRUNED_LABELS, label_totals, model_totals, pruned_totals
from aisoc_cost.ledger.sql import BulkInsert, Condition, among, as_list
from aisoc_cost.ledger.upkeep import drift
from aisoc_cost.ledger.write import duplicates
from aisoc_cost.ledger.write.counted import STORED, Counted
from aisoc_cost.ledger.write.netting import net

ROWS_PER_COMMIT = 500

_keep = BulkInsert.adding(pruned_totals)
_other_labels = attrgetter(*PRUNED_LABELS[len(MODEL_LABELS) :])


def count(database: Database, tenant_id: int, before: Day) -> int:
    with database.read() as db:
        return db.execute(select(func.count()).where(_old(tenant_id, before))).scalar_one()


def prune(database: Database, tenant: tenants.Tenant, before: Day) -> int:
    """How many rows went. Hold `database.upkeep`. If it is interrupted, running it again finishes the job."""
    _freeze(database, tenant, before)
    deleted = 0
    while True:
        with database.write() as db:
            rows = _prune_some(db, tenants.get_locked(db, tenant.id), before)
        deleted += rows
        if rows < ROWS_PER_COMMIT:
            return deleted
        database.give_way()


def _prune_some(db: Connection, tenant: tenants.Tenant, before: Day) -> int:
    tenant_id = tenant.id
    some = select(calls.c.id).where(_old(tenant_id, before)).order_by(calls.c.started_at).limit(ROWS_PER_COMMIT)
    found = STORED.where(calls.c.id.in_(some))
    rows = db.execute(found).all()
    db.execute(delete(calls).where(among(db.dialect, "ids", calls.c.id)), {"ids": as_list(row.id for row in rows)})
    gone = [Counted.stored(row) for row in rows]
    changes = [
        (
            call.started_at,
            (*(name or None for name in call.model_labels), *_other_labels(row), call.origin, call.budgeted),
            astuple(call.totals) + astuple(call.comparison),
        )
        for row, call in zip(rows, gone, strict=True)
    ]
    _keep(db, [(tenant_id, day, _digest(key), *key, *sums) for day, key, sums in net(changes, DAY)])
    slices.touch(db, slices.holding(tenant_id, [call.started_at for call in gone], tenant.swept_at))
    # A pruned day is never split, so its hours and minutes go too.
    until = max(call.started_at for call in gone) if len(gone) == ROWS_PER_COMMIT else before * DAY
    widths = [level.width for level in buckets.OF_ALL_CALLS if level.width < DAY]
    for table in (label_totals, model_totals):
        db.execute(
            delete(table).where(table.c.tenant_id == tenant_id, table.c.width.in_(widths), table.c.start < until)
        )
    duplicates.prune(db, tenant_id, until)
    proxied = [row for row in rows if row.response_id and row.call_id.startswith(MINTED_PREFIX)]
    ownership.record(db, [(row.response_id, tenant_id, row.user or ownership.NOBODY) for row in proxied])
    return len(gone)


def _digest(labels: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(labels), digest_size=16).hexdigest()


def _old(tenant_id: int, before: Day) -> Condition:
    return (calls.c.tenant_id == tenant_id) & (calls.c.started_at < before * DAY)


def _freeze(database: Database, tenant: tenants.Tenant, before: Day) -> None:
    """Once a day's rows are gone its sums can never be put right, so they must be right, and complete, now."""
    if drift.find(database, tenant.id, before):
        raise Conflict(f"Tenant {tenant.name}'s totals do not match its calls. Run `aisoc-cost db rebuild` first.")
    with database.write() as db:
        already = tenants.get_locked(db, tenant.id).frozen_before
        unfiled = db.scalars(select(open_calls.c.evidence).where(open_calls.c.tenant_id == tenant.id)).all()
        if any(read_evidence(call).started_at < before * DAY for call in unfiled):
            raise Conflict(
                f"Tenant {tenant.name} has calls from before {clock.to_date(before)} that a crash left open, or a"
                " provider's batch in progress. Prune again once a running server has filed them."
            )
        db.execute(
            update(schema.access.tenants)
            .where(schema.access.tenants.c.id == tenant.id)
            .values(frozen_before=max(already, before))
        )
        slices.renew(db, tenant.id, already * DAY, before * DAY)
