"""Filing the calls that a key reports, each under the tenant that it belongs to."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import MINTED_PREFIX, Evidence, Source
from aisoc_cost.cost.labels import CALLERS_LABELS
from aisoc_cost.errors import Conflict
from aisoc_cost.ingest.callback import ATTEMPT
from aisoc_cost.ledger import keys, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.ledger.read import owners
from aisoc_cost.ledger.rows import CallKey, Entry
from aisoc_cost.ledger.write.writer import Writer


class Receiver:
    def __init__(self, database: Database, writer: Writer) -> None:
        self._database, self._writer = database, writer

    async def check_revoked(self, key: Key, key_id: str) -> None:
        """Calls that were recorded under one key may be sent under another of its tenant, once it has stopped."""
        old = await self._database.reading(keys.get, key_id)
        if old is None or old.tenant_id != key.tenant_id or old.is_live:
            raise Conflict("This tenant has no revoked key with that id. Nothing was stored.")

    async def file(self, key: Key, calls: Sequence[Evidence]) -> list[str]:
        """Returns the ids of the calls that conflict with what their sender had reported."""
        if Scope.GATEWAY in key.scopes:
            entries = await self._database.reading(_of_gateway, key.tenant_id, calls)
        else:
            entries = [(key.tenant_id, call) for call in calls]
        conflicts = await self._writer.file(entries)
        # Afterwards, so that of a record and a report that arrive together, the later one sees both.
        if ids := {call.call_id for call in calls if call.response_id and not call.call_id.startswith(MINTED_PREFIX)}:
            arriving, leaving = await self._database.reading(_misplaced, ids)
            if leaving:
                await self._writer.file(arriving, moved=leaving)
        return sorted(call_id for _, call_id in conflicts)

    async def file_traced(self, key: Key, calls: Sequence[Evidence]) -> tuple[int, str]:
        """Returns how many of them were left out, and why."""
        day = (await self._database.reading(tenants.get, key.tenant_id)).frozen_before
        entries = [(key.tenant_id, key.label(one, trim=True)) for one in calls if one.started_at >= day * clock.DAY]
        await self._writer.file(entries)
        return len(calls) - len(entries), f"Days before {clock.to_date(day)} have been pruned, and take no more calls."


def may_report(key: Key, call: Evidence) -> bool:
    """Only a gateway may add to a proxied call, or an agent could report its own call as free."""
    return not call.call_id.startswith(MINTED_PREFIX) or Scope.GATEWAY in key.scopes


def _of_gateway(db: Connection, tenant_id: int, calls: Sequence[Evidence]) -> list[Entry]:
    """A gateway's record goes to the one tenant that holds its call, or else to the tenant of the gateway's key."""
    parents = {call.call_id: ATTEMPT.sub("", call.call_id) for call in calls}
    owner = owners.sole(db, set(parents.values()))
    retried = {parent for call_id, parent in parents.items() if parent != call_id and parent in owner}
    known = owners.evidence(db, retried) if retried else {}
    entries = []
    for call in calls:
        parent = parents[call.call_id]
        if parent != call.call_id and parent in known:
            call = replace(
                call, **{label: getattr(known[parent], label) for label in ("model", "key_id", *CALLERS_LABELS)}
            )
        entries.append((owner.get(parent, tenant_id), call))
    return entries


def _misplaced(db: Connection, call_ids: set[str]) -> tuple[list[Entry], list[CallKey]]:
    """The gateway's records that another tenant has proved to be its own: the entries to file, and the rows to drop.

    Only whoever saw the reply knows its response id. A call id proves nothing, since a caller may choose it.
    """
    records, claimants = [], defaultdict(list)
    for tenant_id, accounts in owners.shared(db, call_ids):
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
