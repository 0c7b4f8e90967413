"""Runs as one user sees them. A run starts with their first call in it, and holds only their calls and notes."""

from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, Select, select, tuple_

from aisoc_cost.errors import NotFound
from aisoc_cost.ledger import runs
from aisoc_cost.ledger.columns.duck import literal
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.database import time_limit
from aisoc_cost.ledger.read.query import Query
from aisoc_cost.ledger.runs import NOTES, Listing, Place, Run
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.runs import runs as run_rows
from aisoc_cost.ledger.sql import Condition, among, as_list, page_of

# How many of the most expensive runs are looked at for a page, before more are.
_CANDIDATES = (128, 8_192, None)

_c, _r, _before = calls.c, run_rows.c, calls.alias("earlier").c


def get(db: Connection, tenant_id: int, user: str, run_id: str) -> Run:
    """A run in which they had no part is as unknown as one that was never made."""
    run = runs.get(db, tenant_id, run_id, {"user": [user]})
    first = db.execute(_first_calls(tenant_id, user).where(_c.run_id == run_id)).first()
    if not run.models and run.author != user:
        raise NotFound("There is no such run.")
    return _their_part(db, tenant_id, user, run, first)


def page(
    db: Connection, tenant_id: int, user: str, listing: Listing, limit: int, after: Place | None = None
) -> list[Run]:
    """As `runs.page`."""
    case_id = listing.case_id
    theirs = Query(tenant_id, filters={"user": [user]} | ({} if case_id is None else {"case_id": [case_id]}))
    found = _first_calls(tenant_id, user, case_id).where(*listing.covers(_c.started_at))
    if listing.status is not None:
        found = found.where(_its_run(_r.status == listing.status))
    if listing.verdict is not None:
        found = found.where(_its_run((_r.verdict == listing.verdict) & (_r.author == user)))
    if listing.sort == "time":
        # This only says which index to walk.
        found = found.where(_c.user == user if case_id is None else _c.case_id == case_id)
        with time_limit(db):
            listed = list(db.execute(page_of(found, (_c.started_at, _c.run_id), after, listing.ascending, limit)))
    else:
        with Scan(db, replace(theirs, since=listing.since)) as their_calls:
            listed = _by_cost(db, their_calls, found, listing, limit, after)
    whole = runs.by_ids(db, theirs, [row.run_id for row in listed])
    return [_their_part(db, tenant_id, user, whole[row.run_id], row) for row in listed]


def _first_calls(tenant_id: int, user: str, case_id: str | None = None) -> Select[Any]:
    """The user's first call in each run, or their first for this case."""

    def is_theirs(call: Any) -> Condition:
        # Inside an expression, a label cannot draw the database away from the index of runs.
        of_user: Condition = (call.tenant_id == tenant_id) & (call.user.concat("") == user)
        return of_user if case_id is None else of_user & (call.case_id.concat("") == case_id)

    is_earlier = tuple_(_before.started_at, _before.id) < tuple_(_c.started_at, _c.id)
    earlier = select(_before.id).where(is_theirs(_before), _before.run_id == _c.run_id, is_earlier)
    return select(_c.run_id, _c.started_at, _c.case_id).where(is_theirs(_c), _c.run_id != "", ~earlier.exists())


def _its_run(condition: Condition) -> Condition:
    return select(_r.run_id).where(_r.tenant_id == _c.tenant_id, _r.run_id == _c.run_id, condition).exists()


def _by_cost(
    db: Connection, their_calls: Scan, found: Select[Any], listing: Listing, limit: int, after: Place | None
) -> list[Any]:
    """The columns put the runs in order, and the ledger says which of them belong in the list."""
    direction, beyond = ("ASC", ">") if listing.ascending else ("DESC", "<")
    conditions = ["run_id IS NOT NULL"]
    conditions += [] if listing.until is None else [f"min(started_at) < {listing.until:d}"]
    conditions += [] if after is None else [f"(rank, run_id) {beyond} ({after[0]:d}, {literal(after[1])})"]
    for count in _CANDIDATES:
        ranked = their_calls.select(f"""
            SELECT run_id, 2 * sum(measured_nano + estimated_nano) + (sum(unpriced_count) > 0)::INTEGER AS rank
            FROM calls GROUP BY run_id HAVING {" AND ".join(conditions)}
            ORDER BY rank {direction}, run_id {direction} LIMIT {literal(count)}
        """)
        ids = [run_id for run_id, _ in ranked]
        rows = db.execute(found.where(among(db.dialect, "ids", _c.run_id)), {"ids": as_list(ids)})
        firsts = {row.run_id: row for row in rows}
        if len(firsts) >= limit or len(ids) != count:
            break
    return [firsts[run_id] for run_id in ids if run_id in firsts][:limit]


def _their_part(db: Connection, tenant_id: int, user: str, run: Run, first: Any) -> Run:
    is_theirs = run.author == user
    return replace(
        run,
        **({} if is_theirs else {**dict.fromkeys(NOTES), "iterations": 0}),
        case_id=(first and first.case_id) or (run.case_id if is_theirs else None),
        started_at=first.started_at if first else run.started_at,
        event_count=run.event_count and runs.count_events(db, tenant_id, run.run_id, 0, user),
    )
