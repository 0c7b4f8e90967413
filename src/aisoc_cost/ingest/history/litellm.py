"""Filing calls from LiteLLM's spend log, each under the tenant that it belongs to, and once."""

from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.cost.clock import DAY, MINUTE, Micros
from aisoc_cost.cost.evidence import MINTED_PREFIX, Evidence
from aisoc_cost.ingest.callback import ATTEMPT
from aisoc_cost.ingest.history.intake import OVERLAPPING, PRUNED, Intake
from aisoc_cost.ingest.history.spend_rows import LoggedCall, storable
from aisoc_cost.ledger import imports, tenants
from aisoc_cost.ledger.rows import Entry

CALLS_AT_ONCE = 250


def import_calls(intake: Intake, rows: Iterable[LoggedCall], since: Micros, until: Micros | None) -> None:
    with intake.database.read() as db:
        from_aisoc = imports.time_from_aisoc(db, intake.tenant_id)
    wanted = (row for row in rows if since <= row.call.started_at and (until is None or row.call.started_at < until))
    while batch := list(islice(wanted, CALLS_AT_ONCE)):
        with intake.database.read() as db:
            calls = [row.call for row in batch if intake.overlap or not _may_be_duplicate(db, intake, row, from_aisoc)]
        intake.count(OVERLAPPING, "row", len(batch) - len(calls))
        entries = _attribute(intake, calls)
        with intake.database.write() as db:
            intake.filer.file(db, entries)


def _may_be_duplicate(db: Connection, intake: Intake, row: LoggedCall, from_aisoc: range) -> bool:
    """The ledger has calls from the row's time, and no id could show whether the row is one of them."""
    at = row.call.started_at
    if at in from_aisoc:
        return True
    return not row.has_id and imports.has_calls(db, intake.tenant_id, at - MINUTE, at + MINUTE, but="imports")


def _attribute(intake: Intake, calls: list[Evidence]) -> list[Entry]:
    given = [call.call_id for call in calls]
    ids = {*given, *(ATTEMPT.sub("", one) for one in given), *map(_without_proxy_prefix, given)}
    with intake.database.read() as db:
        holders = imports.holders(db, ids)
        first_open = {tenant.id: tenant.frozen_before * DAY for tenant in tenants.every(db)}
    entries = []
    for call in calls:
        parent = ATTEMPT.sub("", call.call_id)
        is_proxied = parent.startswith(MINTED_PREFIX)
        metered_by = [tenant_id for tenant_id, metered in holders[parent].items() if metered or is_proxied]
        owner = metered_by[0] if metered_by and intake.tenant_id not in metered_by else intake.tenant_id
        # A proxied call that is no longer held may have been pruned from any tenant, whose totals still count it.
        if call.started_at < (max(first_open.values()) if is_proxied and not metered_by else first_open[owner]):
            intake.count(PRUNED, "call")
        elif metered_by and parent != call.call_id:
            intake.count("Left out, as attempts at calls already held", "row")
        elif owner != intake.tenant_id:
            intake.count("Already held by another tenant", "call")
            # Only an id of the proxy's is sure to mean the same call in every tenant.
            if is_proxied:
                entries.append((owner, call))
        else:
            if not metered_by:
                call = replace(call, call_id=_without_proxy_prefix(call.call_id))
            intake.took("Already held" if owner in holders[call.call_id] else "Imported", call)
            holders[call.call_id].setdefault(owner, False)
            entries.append((owner, call))
    return entries


def _without_proxy_prefix(call_id: str) -> str:
    """An id like the proxy's that this ledger never gave out must not pass for one that it did."""
    return storable(f"import-{call_id}") if call_id.startswith(MINTED_PREFIX) else call_id
