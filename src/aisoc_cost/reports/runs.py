"""Runs, a page at a time."""

from typing import Any

from sqlalchemy import Connection

from aisoc_cost.cost.evidence import Id
from aisoc_cost.ledger import runs
from aisoc_cost.ledger.read.calls import Sort
from aisoc_cost.ledger.runs import Run
from aisoc_cost.reports.cursors import Page, Place, paged


def page(db: Connection, tenant_id: int, limit: int, cursor: str | None, sort: Sort = "time", **only: Any) -> Page[Run]:
    """The newest first, or the most expensive. `only` has the filters of `ledger.runs.page`."""

    def read(count: int, after: Any, ascending: bool) -> list[Run]:
        return runs.page(db, tenant_id, count, after, sort=sort, ascending=ascending, **only)

    def position(run: Run) -> tuple[int, str]:
        return run.started_at if sort == "time" else run.totals.rank, run.run_id

    return paged(read, position, tuple[Place, Id], limit, cursor)
