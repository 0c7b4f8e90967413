"""Which tenant a reported call belongs to."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from aisoc_cost.cost.evidence import MINTED_PREFIX, Evidence, Source
from aisoc_cost.errors import Conflict
from aisoc_cost.ingest.callback import ATTEMPT
from aisoc_cost.ledger import keys, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.read import owners
from aisoc_cost.ledger.rows import CallKey, Entry

_LABELS = ("model", "run_id", "case_id", "step", "key_id", "user", "tags")


def of_gateway(database: Database, tenant_id: int, calls: Sequence[Evidence]) -> list[Entry]:
    """A gateway's record goes to the one tenant that holds its call, or else to the tenant of the gateway's key."""
    parents = {call.call_id: ATTEMPT.sub("", call.call_id) for call in calls}
    with database.read() as db:
        owner = owners.sole(db, set(parents.values()))
        retried = {parent for call_id, parent in parents.items() if parent != call_id and parent in owner}
        known = owners.evidence(db, retried) if retried else {}
    entries = []
    for call in calls:
        parent = parents[call.call_id]
        if parent != call.call_id and parent in known:
            call = replace(call, **{label: getattr(known[parent], label) for label in _LABELS})
        entries.append((owner.get(parent, tenant_id), call))
    return entries


def check_revoked(database: Database, tenant_id: int, key_id: str) -> None:
    """Calls that were recorded under one key may be sent under another, once it has stopped, in the same tenant."""
    with database.read() as db:
        key = keys.get(db, key_id)
    if key is None or key.tenant_id != tenant_id or key.is_live:
        raise Conflict("This tenant has no revoked key with that id. Nothing was stored.")


def misplaced(database: Database, calls: Sequence[Evidence]) -> tuple[list[Entry], list[CallKey]]:
    """The gateway's records that another tenant has proved to be its own: the entries to file, and the rows to drop.

    Only whoever saw the reply knows its response id. A call id proves nothing, since a caller may choose it.
    """
    ids = {call.call_id for call in calls if call.response_id and not call.call_id.startswith(MINTED_PREFIX)}
    if not ids:
        return [], []
    records, claimants = [], defaultdict(list)
    with database.read() as db:
        for tenant_id, accounts in owners.shared(db, ids):
            first = accounts[0]
            if first.origin == Source.CALLBACK and not first.unvouched and len(accounts) == 1:
                records.append((tenant_id, first))
            else:
                claimants[first.call_id, first.response_id].append(tenant_id)
    moving = [
        (old, record, new[0])
        for old, record in records
        if len(new := claimants[record.call_id, record.response_id]) == 1
    ]
    entries = [(new, replace(record, key_id=None)) for _, record, new in moving]
    return entries, [(old, record.call_id) for old, record, _ in moving]


def first_open_day(database: Database, tenant_id: int) -> int:
    """The days before it have been pruned, and take no more calls."""
    with database.read() as db:
        return tenants.get(db, tenant_id).frozen_before
