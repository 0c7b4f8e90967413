"""Which tenants hold a call. These are the only reads that look across tenants by a call's id."""

from collections import Counter
from collections.abc import Collection

from sqlalchemy import Connection, select, union

from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.ledger import rows
from aisoc_cost.ledger.measures import or_empty
from aisoc_cost.ledger.schema.calls import calls, open_calls
from aisoc_cost.ledger.sql import among, as_list


def sole(db: Connection, call_ids: Collection[str]) -> dict[str, int]:
    """The tenant of each id that one tenant alone holds, open or filed."""
    parts = (
        select(t.c.call_id, t.c.tenant_id).where(among(db.dialect, "ids", t.c.call_id)) for t in (open_calls, calls)
    )
    found = db.execute(union(*parts), {"ids": as_list(call_ids)}).all()
    holders = Counter(call_id for call_id, _ in found)
    return {call_id: tenant_id for call_id, tenant_id in found if holders[call_id] == 1}


def evidence(db: Connection, call_ids: Collection[str]) -> dict[str, Evidence]:
    """What is known of each call, open or filed. The ids must be ones that a single tenant holds."""
    ids = {"ids": as_list(call_ids)}
    opened = db.scalars(select(open_calls.c.evidence).where(among(db.dialect, "ids", open_calls.c.call_id)), ids)
    found = list(map(rows.read_evidence, opened))
    found += map(rows.to_evidence, db.execute(select(calls).where(among(db.dialect, "ids", calls.c.call_id)), ids))
    return {call.call_id: call for call in found}


def shared(db: Connection, call_ids: Collection[str]) -> list[tuple[int, list[Evidence]]]:
    """Each row, as its tenant and accounts, whose call id and response id another tenant's row has too."""
    other, c = calls.alias().c, calls.c
    # It is sought by its call id, since some servers give every reply the same id.
    same = select(other.response_id).where(other.call_id == c.call_id, other.tenant_id != c.tenant_id)
    same = same.where(or_empty(other.response_id) == c.response_id)
    query = select(calls).where(among(db.dialect, "ids", c.call_id), same.exists())
    return [(row.tenant_id, rows.to_accounts(row)) for row in db.execute(query, {"ids": as_list(call_ids)})]
