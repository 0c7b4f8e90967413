"""Spend against each cap, and the breaker's history."""

from fastapi import APIRouter, Request, Response
from msgspec import Struct

from aisoc_cost.budgets.standing import Report
from aisoc_cost.cost import wording
from aisoc_cost.ledger import budgets
from aisoc_cost.server.console.access import Viewer
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp, Cursor, Place, from_cursor, to_cursor

PAGE = 25

router = APIRouter()


class Gauge(Struct, frozen=True):
    name: str
    cap: str
    percent_used: int
    app: list[tuple[str, float, float]]
    """Each part's state, start and length, in percent of the cap."""

    @classmethod
    def of(cls, name: str, words: str, cap: int, used: dict[str, int]) -> "Gauge":
        app, start = [], 0.0
        for state, amount in used.items():
            length = min(100 * amount / max(cap, 1), 100 - start)
            app.append((state, round(start, 2), round(length, 2)))
            start += length
        return cls(name, words, 100 * sum(used.values()) // cap if cap else 100, app)


@router.get("/budgets")
def show_budget(request: Request, key: Viewer, app: CurrentApp, cursor: Cursor = None) -> Response:
    with app.database.read() as db:
        report = Report.read(db, key.tenant_id, app.caps)
        history = budgets.history(db, key.tenant_id, PAGE + 1, from_cursor(cursor, Place))
    caps, spend = report.standing.caps, report.standing.spend
    money = {"measured": spend.totals.measured_nano, "estimated": (spend.totals + spend.cut_off).estimated_nano}
    limits = {"Hard cap": caps.hard_nano, "Soft cap": caps.soft_nano}
    gauges = [Gauge.of(name, wording.dollars(cap), cap, money) for name, cap in limits.items() if cap is not None]
    if caps.hard_tokens is not None:
        gauges.append(
            Gauge.of("Hosted tokens", f"{caps.hard_tokens:,}", caps.hard_tokens, {"measured": spend.hosted_tokens})
        )
    next_cursor = to_cursor(history[PAGE - 1].id) if len(history) > PAGE else None
    return render(
        request,
        "budgets.html",
        report=report,
        gauges=gauges,
        history=history[:PAGE],
        cursor=cursor,
        next_cursor=next_cursor,
    )
