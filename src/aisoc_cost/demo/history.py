"""The demo's ledger: three tenants, with their keys, calls, runs, bills, statements and budgets."""

import asyncio
import random
from collections import Counter, defaultdict
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from aisoc_cost.admin import budgets, keys, prices, tenants, terms
from aisoc_cost.admin.entry import DEFAULT_TENANT
from aisoc_cost.budgets.caps import Caps
from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, MINUTE, SECOND
from aisoc_cost.cost.evidence import Evidence, Outcome
from aisoc_cost.cost.models import split
from aisoc_cost.cost.money import NANO_PER_USD
from aisoc_cost.cost.period import Period
from aisoc_cost.demo import people
from aisoc_cost.demo.traffic import Traffic
from aisoc_cost.ledger import bills, runs
from aisoc_cost.ledger.keys import DEFAULT_SCOPES, Key
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.prices.own import NewPrice
from aisoc_cost.reports.statements import months
from aisoc_cost.server.state import AppState


class Customer(Struct, frozen=True):
    name: str
    time_zone: str
    runs_a_day: int
    keys: dict[str, dict[str, str]]
    """Each key's name and tags."""
    budgets: dict[str, Caps]
    """By what each covers."""


_AGENT = {"triage-agent": {"team": "soc", "env": "prod"}}
_TEAMS = {"hunt-notebook": {"team": "hunting", "env": "prod"}, "staging-ci": {"team": "platform", "env": "staging"}}
_BUDGETS = {
    "tenant": Caps(soft_usd=Decimal(80), hard_usd=Decimal(120), window="month"),
    "each:user": Caps(soft_usd=Decimal(4), hard_usd=Decimal(25), window_seconds=7 * 86_400),
    "tag:env=staging": Caps(hard_usd=Decimal(50), window_seconds=30 * 86_400),
}
_USED_UP = {"tenant": Caps(hard_usd=Decimal(5), window_seconds=30 * 86_400)}
CUSTOMERS = (
    Customer(DEFAULT_TENANT, "UTC", 14, _AGENT | _TEAMS, _BUDGETS),
    Customer("harbour-bank", "America/New_York", 5, _AGENT, {"tenant": Caps(hard_usd=Decimal(50), window="month")}),
    Customer("kestrel-health", "Europe/Berlin", 3, _AGENT, _USED_UP),
)
OPERATOR_NAME = "Demo Security Services"
_TERMS = {"harbour-bank": ("20", "USD"), "kestrel-health": ("15", "EUR")}
_RATES = {"EUR": Decimal("0.92")}
_USD_PER_1000_SEARCHES = 8
_AGREED_FEE = NewPrice.model_validate(
    {"model": "openai/gpt-4o-mini", "other": {"web_searches": _USD_PER_1000_SEARCHES}}
)
_ALERTS = (
    "Impossible travel for a finance account",
    "Encoded PowerShell started by a spreadsheet",
    "A storage bucket was made public",
    "Regular beacons from a build server",
    "Many failed sign-ins, then a success",
)
_VERDICTS = ("benign",) * 5 + ("false_positive",) * 3 + ("true_positive",) * 2 + ("needs_review",)
# Events are appended run by run, which would slow the start if every run had them.
_RUNS_WITH_EVENTS = 120


async def add(app: AppState) -> None:
    traffic = Traffic.seeded()
    for customer in CUSTOMERS:
        who, its_keys = await asyncio.to_thread(_set_up, app, customer)
        its_runs = traffic.runs(its_keys, customer.runs_a_day, has_loop=customer.name == DEFAULT_TENANT)
        made = await asyncio.to_thread(list, its_runs)
        calls = [call for run in made for call in run]
        await app.writer.file([(who.tenant_id, call) for call in calls])
        await asyncio.to_thread(_finish_runs, who, made, traffic.chance)
        await asyncio.to_thread(_add_bills, who, calls)
        for covers, caps in customer.budgets.items():
            await asyncio.to_thread(budgets.save, who, covers, caps)
        # A call that is reported after its month was closed shows as an adjustment on the next statement.
        closed = Period.month_of(clock.to_date(clock.today()), customer.time_zone).previous.previous
        await asyncio.to_thread(months.close, who, months.month_name(closed), _RATES, OPERATOR_NAME)
        late = next(call for call in calls if call.started_at > closed.start and call.step == "report")
        await app.writer.file([(who.tenant_id, replace(late, call_id=f"{late.call_id}-late"))])


def _set_up(app: AppState, customer: Customer) -> tuple[Principal, list[Key]]:
    labels = (keys.KeyLabels(name=name, tags=tags) for name, tags in sorted(customer.keys.items()))
    made = [keys.create_with_tenant(app.operator, customer.name, one, DEFAULT_SCOPES).key for one in labels]
    who = app.operator.enter(customer.name)
    tenants.change(who, time_zone=customer.time_zone)
    prices.set_price(who, _AGREED_FEE)
    if customer.name in _TERMS:
        terms.change(who, *_TERMS[customer.name], charge_estimates=False)
    if customer.name == DEFAULT_TENANT:
        people.add(who, app.sessions)
    return who, made


def _finish_runs(who: Principal, made: list[list[Evidence]], chance: random.Random) -> None:
    outcomes = {
        str(calls[0].run_id): {
            "started_at": calls[0].started_at - SECOND,
            "status": "failed" if calls[-1].outcome is Outcome.FAILED else "completed",
            "completed_at": calls[-1].started_at + MINUTE,
            "verdict": "needs_review" if calls[-1].outcome is Outcome.FAILED else chance.choice(_VERDICTS),
            "alert_summary": chance.choice(_ALERTS),
        }
        for calls in made
    }
    with who.write() as db:
        runs.save(db, who.tenant_id, outcomes, clock.now())
        for run_id in list(outcomes)[-_RUNS_WITH_EVENTS:]:
            run = runs.get(db, who.tenant_id, run_id)
            events = (
                (run.started_at, "alert", "intake", run.alert_summary or ""),
                (run.started_at + 2 * MINUTE, "tool_call", "investigator", "Searched the sign-in logs"),
                (run.completed_at or 0, "verdict", "investigator", f"Decided: {str(run.verdict).replace('_', ' ')}"),
            )
            runs.append(db, who.tenant_id, run_id, [runs.Event(0, *event) for event in events])


def _add_bills(who: Principal, calls: list[Evidence]) -> None:
    """OpenAI's bill for each of the last 30 days, with one day on which some calls bypassed the proxy."""
    lines: dict[int, Counter[tuple[str | None, str]]] = defaultdict(Counter)
    for call in calls:
        if call.reported_nano and 1 <= clock.today() - call.started_at // DAY <= 30:
            searches = call.usage.other.get("web_searches", 0) if call.usage else 0
            charged = call.reported_nano + searches * _USD_PER_1000_SEARCHES * NANO_PER_USD // 1000
            lines[call.started_at // DAY][split(call.resolved_model or "")[1], "tokens"] += charged
    lines[clock.today() - 6]["gpt-4.1", "tokens"] += 9 * NANO_PER_USD
    with who.write() as db:
        bills.replace(db, who.tenant_id, [bills.Bill("openai", day, dict(billed)) for day, billed in lines.items()])
