"""A made-up month in a security team, in all three states. The real classifier gives each call its state."""

import asyncio
import random
from collections import Counter, defaultdict
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from aisoc_cost.budgets import caps
from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, MINUTE, SECOND, Micros
from aisoc_cost.cost.evidence import Evidence, Outcome, Report, Source
from aisoc_cost.cost.models import split
from aisoc_cost.cost.usage import Usage
from aisoc_cost.ledger import bills, runs
from aisoc_cost.prices.book import PriceBook
from aisoc_cost.prices.published import bundled
from aisoc_cost.server.state import AppState

MODELS = {
    "triage": "hosted_vllm/Qwen2.5-32B-Instruct",
    "recon": "openai/gpt-4o-mini",
    "investigation": "openai/gpt-4.1",
    "copilot": "openai/gpt-4o",
    "summary": "openai/gpt-4o-mini",
    "report": "openai/gpt-4o",
    "nl": "hosted_vllm/Qwen2.5-32B-Instruct",
    "hunt": "openai/acme-hunter-1",
    "detection": "openai/gpt-4.1-mini",
}
_PINNED = {"report": "anthropic/claude-sonnet-4-5"}
_ALERTS = (
    "Impossible travel for a finance account",
    "Encoded PowerShell started by a spreadsheet",
    "A storage bucket was made public",
    "Regular beacons from a build server",
    "Many failed sign-ins, then a success",
)
_VERDICTS = ("benign",) * 5 + ("false_positive",) * 3 + ("true_positive",) * 2 + ("needs_review",)


async def add(app: AppState, tenant_id: int) -> None:
    chance, now, book = random.Random(7), clock.now(), PriceBook(bundled())
    calls: list[Evidence] = []
    outcomes: dict[str, dict[str, Any]] = {}
    for day in range(clock.today() - 29, clock.today() + 1):
        weekend = clock.to_date(day).weekday() > 4
        length = max(1, min(DAY, now - 30 * MINUTE - day * DAY))
        for start in sorted(
            chance.randrange(length) for _ in range(chance.randint(8, 14) if weekend else chance.randint(18, 38))
        ):
            run_id, case_id = f"run-{4100 + len(outcomes)}", f"CASE-{2200 + len(outcomes) // 3 + chance.randrange(3)}"
            made = _calls(chance, book, min(day * DAY + start, now - 30 * MINUTE), run_id, case_id)
            calls += made
            outcomes[run_id] = {
                "started_at": made[0].started_at - SECOND,
                "status": "completed",
                "completed_at": made[-1].started_at + MINUTE,
                "verdict": chance.choice(_VERDICTS),
                "alert_summary": chance.choice(_ALERTS),
            }
    await app.writer.file([(tenant_id, call) for call in calls])
    await asyncio.to_thread(_describe, app, tenant_id, outcomes)
    await asyncio.to_thread(_bill, app, tenant_id, calls)


def _calls(chance: random.Random, book: PriceBook, at: Micros, run_id: str, case_id: str) -> list[Evidence]:
    roles = ["triage", *["recon"] * chance.randint(1, 3), *["investigation"] * chance.randint(0, 7)]
    roles += [role for role, share in (("hunt", 0.3), ("summary", 1), ("report", 0.4)) if chance.random() < share]
    made = []
    for index, role in enumerate(roles):
        call = Evidence(
            f"{run_id}-{index}",
            Source.BATCH,
            Outcome.SUCCESS,
            at := at + chance.randint(5, 90) * SECOND,
            f"aisoc-{role}",
            run_id,
            case_id,
            role,
            latency_ms=chance.randint(400, 6_000),
            resolved_model=_PINNED.get(role, MODELS[role]),
            via_gateway=role not in _PINNED,
        )
        if chance.random() < 0.01:
            made.append(replace(call, outcome=Outcome.FAILED))
            continue
        call = replace(call, usage=Usage(chance.randint(2_000, 60_000), chance.randint(150, 2_500)))
        charged = book.estimate(call) if call.via_gateway else None
        made.append(replace(call, report=Report(charged.priced) if charged else None))
    return made


def _describe(app: AppState, tenant_id: int, outcomes: dict[str, dict[str, Any]]) -> None:
    with app.database.write() as db:
        runs.save(db, tenant_id, outcomes, clock.now())
        for run_id, run in outcomes.items():
            events = (
                (run["started_at"], "alert", "intake", run["alert_summary"]),
                (
                    (run["started_at"] + run["completed_at"]) // 2,
                    "tool_call",
                    "investigator",
                    "Searched the sign-in logs",
                ),
                (run["completed_at"], "verdict", "investigator", f"Decided: {run['verdict'].replace('_', ' ')}"),
            )
            runs.append(db, tenant_id, run_id, [runs.Event(0, *event) for event in events])
        caps.change(
            db,
            tenant_id,
            app.caps,
            caps.Caps(soft_usd=Decimal(200), hard_usd=Decimal(300), window_seconds=30 * 86_400),
        )


def _bill(app: AppState, tenant_id: int, calls: list[Evidence]) -> None:
    """OpenAI's bill for each past day, with one day on which something spent past the proxy."""
    lines: dict[int, Counter[tuple[str | None, str]]] = defaultdict(Counter)
    for call in calls:
        if call.reported_nano and call.started_at // DAY < clock.today():
            lines[call.started_at // DAY][split(call.resolved_model or "")[1], "tokens"] += call.reported_nano
    lines[clock.today() - 6]["gpt-4.1", "tokens"] *= 10
    with app.database.write() as db:
        bills.replace(db, tenant_id, [bills.Bill("openai", day, dict(billed)) for day, billed in lines.items()])
