"""Runs, a page at a time."""

from typing import NamedTuple

from sqlalchemy import Connection

from aisoc_cost.cost.evidence import Id
from aisoc_cost.ledger import runs
from aisoc_cost.reports.cursors import Place, from_cursor, to_cursor


class Page(NamedTuple):
    runs: list[runs.Run]
    next_cursor: str | None


def page(db: Connection, tenant_id: int, limit: int, cursor: str | None, **only: str | None) -> Page:
    """Newest first. `only` is any of `case_id`, `status` and `verdict`."""
    found = runs.page(db, tenant_id, limit + 1, from_cursor(cursor, tuple[Place, Id]), **only)
    last = found[limit - 1] if len(found) > limit else None
    return Page(found[:limit], to_cursor((last.started_at, last.run_id)) if last else None)
