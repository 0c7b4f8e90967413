"""Runs, their events and their timelines, a page at a time."""

from typing import Any

from aisoc_cost.cost.evidence import Id
from aisoc_cost.ledger import own_runs, runs
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read import calls
from aisoc_cost.ledger.read.calls import Call, Sort
from aisoc_cost.ledger.runs import Run
from aisoc_cost.reports.cursors import Page, Place, from_cursor, paged, to_cursor

_BEGINNING = (-1, -1)


def page(who: Principal, limit: int, cursor: str | None, sort: Sort = "time", **only: Any) -> Page[Run]:
    """The newest first, or the most expensive. `only` has the filters of `ledger.runs.Listing`."""

    def read(count: int, after: Any, ascending: bool) -> list[Run]:
        listing = runs.Listing(sort, ascending, **only)
        with who.read_own() as db:
            if who.only_user is None:
                return runs.page(db, who.tenant_id, listing, count, after)
            return own_runs.page(db, who.tenant_id, who.only_user, listing, count, after)

    def position(run: Run) -> tuple[int, str]:
        return run.started_at if sort == "time" else run.totals.rank, run.run_id

    return paged(read, position, tuple[Place, Id], limit, cursor)


def get(who: Principal, run_id: str) -> Run:
    with who.read_own() as db:
        if who.only_user is None:
            return runs.get(db, who.tenant_id, run_id)
        return own_runs.get(db, who.tenant_id, who.only_user, run_id)


def events(who: Principal, run_id: str, since: int, limit: int) -> tuple[list[runs.Event], int]:
    """Those numbered after `since`, and how many of them there are in all."""
    get(who, run_id)
    with who.read_own() as db:
        found = runs.events(db, who.tenant_id, run_id, since, limit, who.only_user)
        return found, runs.count_events(db, who.tenant_id, run_id, since, who.only_user)


def timeline(who: Principal, run_id: str, limit: int, cursor: str | None) -> Page[runs.Event | Call]:
    """A run's events and calls together, the oldest first."""
    after = from_cursor(cursor, tuple[tuple[Place, Place], tuple[Place, Place]])
    last_event, last_call = after or (_BEGINNING, _BEGINNING)
    with who.read_own() as db:
        entries: list[runs.Event | Call] = [
            *runs.events_by_time(db, who.tenant_id, run_id, last_event, limit + 1, who.only_user),
            *calls.page(db, who.query().where("run_id", [run_id]), limit + 1, last_call, ascending=True),
        ]
    entries.sort(key=lambda entry: entry.position[0])
    shown = entries[:limit]
    last_event = max([last_event, *(entry.position for entry in shown if isinstance(entry, runs.Event))])
    last_call = max([last_call, *(entry.position for entry in shown if isinstance(entry, Call))])
    return Page(shown, to_cursor((last_event, last_call)) if len(entries) > limit else None, None)
