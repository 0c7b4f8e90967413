"""What an import asks of the ledger before it files."""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import Connection, select

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.evidence import Source
from aisoc_cost.ledger.read import owners
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.runs import runs
from aisoc_cost.ledger.sql import among, as_list

_c = calls.c


def holders(db: Connection, call_ids: Collection[str]) -> dict[str, dict[int, bool]]:
    """For each id, the tenants that hold it, and whether each metered the call itself rather than imported it."""
    found: dict[str, dict[int, bool]] = defaultdict(dict)
    query = select(_c.call_id, _c.tenant_id, _c.source).where(among(db.dialect, "ids", _c.call_id))
    for call_id, tenant_id, source in db.execute(query, {"ids": as_list(call_ids)}):
        found[call_id][tenant_id] = source != Source.IMPORT
    for call_id, tenant_id in owners.sole(db, [one for one in call_ids if one not in found]).items():
        found[call_id][tenant_id] = True
    return found


def run_statuses(db: Connection, tenant_id: int, run_ids: Collection[str]) -> dict[str, str]:
    r = runs.c
    query = select(r.run_id, r.status).where(r.tenant_id == tenant_id, among(db.dialect, "ids", r.run_id))
    return {row[0]: row[1] for row in db.execute(query, {"ids": as_list(run_ids)})}


def metering_began(db: Connection, tenant_id: int) -> Micros | None:
    """The start of the tenant's first call that was not imported."""
    query = select(_c.started_at).where(_c.tenant_id == tenant_id, _c.source != Source.IMPORT.value)
    started_at: Micros | None = db.scalar(query.order_by(_c.started_at).limit(1))
    return started_at
