"""Keeping a traced call from being counted twice. Lock the tenants first.

It is a duplicate if the proxy, the SDK or a gateway has reported the same call, or if its parent or child span is that
call too. Either may arrive first.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, Dialect, Integer, Row, bindparam, delete, select

from aisoc_cost.cost.clock import CLOCK_SKEW, Micros
from aisoc_cost.cost.evidence import Source
from aisoc_cost.cost.models import concrete
from aisoc_cost.cost.traced import CUSTOM_HOST, TracedCall, conversation_span, custom_host_span
from aisoc_cost.ledger.rows import CallKey, Entry, to_evidence
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.columns import Name
from aisoc_cost.ledger.schema.traces import spans
from aisoc_cost.ledger.sql import BulkInsert, among, as_list, by_keys, const, given_rows

_write_spans = BulkInsert(spans)
_PROXIED = (
    select(calls.c.id)
    .where(
        calls.c.tenant_id == bindparam("tenant_id"),
        calls.c.run_id == bindparam("run_id"),
        calls.c.origin == const(Source.REPLY),
    )
    .limit(1)
)


def separate(db: Connection, entries: Sequence[Entry]) -> tuple[Sequence[Entry], set[CallKey]]:
    """The entries to file, and the duplicates, which must leave the ledger if they are in it."""
    traced = [(tenant_id, call) for tenant_id, call in entries if isinstance(call, TracedCall)]
    others = [entry for entry in entries if not isinstance(entry[1], TracedCall)] if traced else entries
    duplicates = _traced_earlier(db, others)
    _write_spans(db, _conversations(others))
    if not traced:
        return entries, duplicates
    duplicates |= _nested(db, traced) | _traced_later(db, traced, others)
    kept = [(tenant_id, call.evidence) for tenant_id, call in traced if (tenant_id, call.call_id) not in duplicates]
    return [*others, *kept, *_at_custom_hosts(db, traced, kept)], duplicates


def prune(db: Connection, tenant_id: int, before: Micros) -> None:
    db.execute(delete(spans).where(spans.c.tenant_id == tenant_id, spans.c.started_at < before))


def _conversations(entries: Sequence[Entry]) -> list[tuple[Any, ...]]:
    """A row of `spans` for each proxied conversation, so that its later log events are found to be duplicates."""
    return [
        (conversation_span(call.conversation), tenant_id, None, call.started_at, None)
        for tenant_id, call in entries
        if call.conversation
    ]


def _traced_earlier(db: Connection, others: Sequence[Entry]) -> set[CallKey]:
    """The traced calls in the ledger that these new, untraced calls repeat."""
    duplicates = {(row.tenant_id, row.call_id) for row in _find(db, "traced", _replies(others))}
    # A conversation's earlier events stay: it may have been resumed through the proxy.
    since: dict[tuple[int, int], Micros] = {}
    for tenant_id, call in others:
        if call.source == Source.REPLY and call.run_id:
            key = (tenant_id, conversation_span(call.conversation or call.run_id))
            since[key] = min(since.get(key, call.started_at), call.started_at)
    for event in _find(db, "children", {parent for _, parent in since}):
        if (start := since.get((event.tenant_id, event.parent))) and event.started_at >= start - CLOCK_SKEW:
            duplicates.add((event.tenant_id, event.call_id))
    return duplicates


def _traced_later(db: Connection, traced: list[tuple[int, TracedCall]], others: Sequence[Entry]) -> set[CallKey]:
    """The new traced calls that repeat an untraced one, whether that is in the ledger or among `others`."""
    replies = _replies(others) | set(map(tuple, _find(db, "untraced", _replies(traced))))
    runs = {(tenant_id, call.run_id) for tenant_id, call in traced if call.is_event and call.run_id}
    proxied = {run for run in runs if db.scalar(_PROXIED, {"tenant_id": run[0], "run_id": run[1]})}
    return {
        (tenant_id, call.call_id)
        for tenant_id, call in traced
        if call.skipped
        or (tenant_id, call.response_id) in replies
        or (call.is_event and (tenant_id, call.run_id) in proxied)
    }


def _nested(db: Connection, traced: list[tuple[int, TracedCall]]) -> set[CallKey]:
    """A call's span directly inside another's is the same call.

    The outer one is dropped if it has no response id, or else the inner one if that has none. With two ids, both stay.
    """
    rows = [(call.span, tenant_id, call.parent, call.started_at, call.droppable_id) for tenant_id, call in traced]
    stored = [
        *_find(db, "spans", {call.parent for _, call in traced if call.parent}),
        *_find(db, "children", {call.span for _, call in traced}),
    ]
    _write_spans(db, rows)
    droppable = {(tenant_id, span): call_id for span, tenant_id, _, _, call_id in (*stored, *rows)}
    return {
        (tenant_id, duplicate)
        for _, tenant_id, parent, _, call_id in (*stored, *rows)
        if (tenant_id, parent) in droppable and (duplicate := droppable[tenant_id, parent] or call_id)
    }


def _at_custom_hosts(db: Connection, traced: list[tuple[int, TracedCall]], kept: list[Entry]) -> list[Entry]:
    """The calls of the conversations that go to a custom host, old and new, to be filed again with that provider."""
    runs = {custom_host_span(call.run_id): call.run_id for _, call in traced if call.is_event and call.run_id}
    elsewhere = {(row.tenant_id, runs[row.span]) for row in _find(db, "spans", set(runs))}
    earlier = [
        (tenant_id, to_evidence(row))
        for tenant_id, run_id in {(tenant_id, call.run_id) for tenant_id, call in traced if call.span in runs}
        for row in db.execute(select(calls).filter_by(tenant_id=tenant_id, run_id=run_id, origin=int(Source.TRACE)))
    ]
    return [
        (tenant_id, replace(call, resolved_model=concrete(call.model, CUSTOM_HOST)))
        for tenant_id, call in (*earlier, *kept)
        if (tenant_id, call.run_id) in elsewhere
    ]


def _replies(entries: Iterable[Entry]) -> set[tuple[int, str]]:
    return {(tenant_id, call.response_id) for tenant_id, call in entries if call.response_id}


def _find(db: Connection, query: str, values: set[Any]) -> Sequence[Row[Any]]:
    return db.execute(_queries(db.dialect)[query], {"keys": as_list(values)}).all() if values else ()


@cache
def _queries(dialect: Dialect) -> dict[str, Any]:
    # Some servers give every reply the same id, so neither of these may read all of the calls that have one.
    c, replies = calls.c, given_rows(dialect, "keys", {"tenant_id": Integer(), "response_id": Name})
    traced = select(c.tenant_id, c.call_id).where(c.origin == const(Source.TRACE))
    same = (c.response_id == replies.c.response_id) & (c.tenant_id == replies.c.tenant_id)
    untraced = select(c.origin).where(same, c.origin != const(Source.TRACE)).limit(1).scalar_subquery()
    return {
        "traced": by_keys(dialect, traced, c.tenant_id, c.response_id),
        "untraced": select(replies).where(untraced.is_not(None)),
        "spans": select(spans).where(among(dialect, "keys", spans.c.span)),
        "children": select(spans).where(among(dialect, "keys", spans.c.parent)),
    }
