"""Deleting the call rows of old days. Their rollups stay, so no total moves and no budget loosens."""

import time

import msgspec
from sqlalchemy import delete, func, select, update

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Day
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.errors import Conflict
from aisoc_cost.ledger import schema, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.schema.calls import calls, open_calls
from aisoc_cost.ledger.sql import Condition
from aisoc_cost.ledger.upkeep import drift

ROWS_PER_COMMIT = 1_000
# Long enough for a server that waits for the ledger to get its turn.
PAUSE_SECONDS = 0.005


def count(database: Database, tenant_id: int, before: Day) -> int:
    with database.read() as db:
        return db.execute(select(func.count()).where(_old(tenant_id, before))).scalar_one()


def prune(database: Database, tenant: tenants.Tenant, before: Day) -> int:
    """How many rows went. Hold `database.upkeep`. If it is interrupted, running it again finishes the job."""
    _freeze(database, tenant, before)
    some = select(calls.c.id).where(_old(tenant.id, before)).order_by(calls.c.started_at).limit(ROWS_PER_COMMIT)
    deleted = 0
    while True:
        with database.write() as db:
            tenants.lock(db, [tenant.id])
            rows = db.execute(delete(calls).where(calls.c.id.in_(some))).rowcount
        deleted += rows
        if rows < ROWS_PER_COMMIT:
            return deleted
        time.sleep(PAUSE_SECONDS)


def _old(tenant_id: int, before: Day) -> Condition:
    return (calls.c.tenant_id == tenant_id) & (calls.c.started_at < before * DAY)


def _freeze(database: Database, tenant: tenants.Tenant, before: Day) -> None:
    """Once a day's rows are gone its sums can never be put right, so they must be right, and complete, now."""
    if drift.find(database, tenant.id, before):
        raise Conflict(f"Tenant {tenant.name}'s totals do not match its calls. Run `aisoc-cost db rebuild` first.")
    with database.write() as db:
        frozen_before = max(tenants.lock(db, [tenant.id])[tenant.id].frozen_before, before)
        unfiled = db.scalars(select(open_calls.c.evidence).where(open_calls.c.tenant_id == tenant.id)).all()
        if any(msgspec.json.decode(call, type=Evidence).started_at < before * DAY for call in unfiled):
            raise Conflict(
                f"Tenant {tenant.name} has calls from before {clock.to_date(before)} that a crash left open."
                " Start the server, which files them, and prune again."
            )
        db.execute(
            update(schema.access.tenants)
            .where(schema.access.tenants.c.id == tenant.id)
            .values(frozen_before=frozen_before)
        )
