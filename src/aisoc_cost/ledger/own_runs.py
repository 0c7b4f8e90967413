"""Runs as one user sees them. A run starts with their first call in it, and holds only their calls and notes."""

from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, Select, select, tuple_

from aisoc_cost.cost import clock
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger import runs
from aisoc_cost.ledger.database import time_limit
from aisoc_cost.ledger.read.query import Query, breakdown, by_value
from aisoc_cost.ledger.runs import NOTES, Listing, Place, Run
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.runs import runs as run_rows
from aisoc_cost.ledger.sql import Condition, among, as_list, page_of

# How many of the most expensive runs are looked at for a page, before more are.
_CANDIDATES = (256, 8_192, None)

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
    case_id, until = listing.case_id, listing.until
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
        ranked = replace(theirs, since=listing.since)
        if until is not None and until < clock.now():
            # Runs that started later would crowd these out.
            ranked = ranked.where("run_id", by_value(db, replace(ranked, until=until), "run_id").keys() - {None})
        listed = _by_cost(db, ranked, found, limit, after, listing.ascending)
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
    db: Connection, query: Query, found: Select[Any], limit: int, after: Place | None, ascending: bool
) -> list[Any]:
    found = found.where(among(db.dialect, "ids", _c.run_id))
    for count in _CANDIDATES:
        top = breakdown(db, query, ["run_id"], count)
        is_all = len(top.groups) == top.group_count
        # Runs that cost the same as the last of these may be missing, so none of those is taken.
        least = -1 if is_all else top.groups[-1].totals.rank
        places = [(group.totals.rank, run_id) for group in top.groups if (run_id := group.by["run_id"])]
        places = [
            one for one in places if one[0] > least and (not after or (one > after if ascending else one < after))
        ]
        firsts = {row.run_id: row for row in db.execute(found, {"ids": as_list(run_id for _, run_id in places)})}
        listed = [firsts[run_id] for _, run_id in sorted(places, reverse=not ascending) if run_id in firsts]
        if is_all or (after[0] > least if after and ascending else len(listed) >= limit):
            break
    return listed[:limit]


def _their_part(db: Connection, tenant_id: int, user: str, run: Run, first: Any) -> Run:
    is_theirs = run.author == user
    return replace(
        run,
        **({} if is_theirs else {**dict.fromkeys(NOTES), "iterations": 0}),
        case_id=(first and first.case_id) or (run.case_id if is_theirs else None),
        started_at=first.started_at if first else run.started_at,
        event_count=run.event_count and runs.count_events(db, tenant_id, run.run_id, 0, user),
    )
