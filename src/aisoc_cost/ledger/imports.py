"""What an import asks of the ledger before it files."""

from collections import defaultdict
from collections.abc import Collection
from typing import Literal

from sqlalchemy import Connection, func, select

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.evidence import Source
from aisoc_cost.ledger.measures import or_empty
from aisoc_cost.ledger.read import owners
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.runs import runs
from aisoc_cost.ledger.sql import among, as_list

_c = calls.c
_FROM_AISOC = _c.call_id.startswith("import-" + or_empty(_c.run_id) + "-")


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


def has_calls(db: Connection, tenant_id: int, since: Micros, until: Micros, but: Literal["aisoc", "imports"]) -> bool:
    """Whether the tenant has a call from that time, both ends included, but for those from AiSOC or from any import."""
    others = ~_FROM_AISOC if but == "aisoc" else _c.source != Source.IMPORT.value
    found = select(_c.id).where(_c.tenant_id == tenant_id, _c.started_at.between(since, until), others)
    return db.scalar(found.limit(1)) is not None


def time_from_aisoc(db: Connection, tenant_id: int) -> range:
    """From the start of the first run whose costs were imported from AiSOC to the end of the last."""
    r = runs.c
    span = select(func.min(_c.started_at), func.max(func.coalesce(r.completed_at, _c.started_at)))
    span = span.where(r.tenant_id == _c.tenant_id, r.run_id == _c.run_id, _FROM_AISOC)
    # Adding zero keeps the planner on the index of ids, and off those that hold all of the tenant's calls.
    span = span.where(_c.call_id > "import-", _c.call_id < "import.", _c.tenant_id + 0 == tenant_id)
    first, last = db.execute(span).one()
    return range(0) if first is None else range(first, last + 1)
