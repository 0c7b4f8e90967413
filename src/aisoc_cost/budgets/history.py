"""Recording that an allowance has crossed a cap, or come back under it. Lock the tenant first, to record it once."""

from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import quote

from sqlalchemy import Connection

from aisoc_cost.budgets.policy import Budget
from aisoc_cost.budgets.rule import Refused
from aisoc_cost.budgets.standing import Standing
from aisoc_cost.cost import clock, wording
from aisoc_cost.ledger import budgets, events

PAGE = "/budgets"
# Lowering a cap for each user can trip a thousand allowances at once. More than this share one event.
MOST_EVENTS = 10
_SUMMARY_WORDS = {
    "soft": "reached their soft cap",
    "tripped": "reached their hard cap",
    "lifted": "come back under their hard cap",
    "cleared": "come back under their soft cap",
}


def changed(db: Connection, tenant_id: int, standings: Iterable[Standing]) -> list[tuple[str, Standing]]:
    """Those whose state is not the recorded one, each with the recorded one."""
    recorded = budgets.states(db, tenant_id)
    return [(was, one) for one in standings if (was := recorded.get(one.allowance.id, "ok")) != one.state]


def record(db: Connection, tenant_id: int, standings: Iterable[Standing]) -> None:
    crossings: dict[tuple[Budget, str], list[Standing]] = defaultdict(list)
    for was, one in changed(db, tenant_id, standings):
        budgets.save_state(db, tenant_id, one.allowance.id, one.state)
        for kind in _kinds(was, one):
            crossings[one.allowance.budget, kind].append(one)
    for (budget, kind), crossed in crossings.items():
        if len(crossed) > MOST_EVENTS:
            messages = [f"Under {budget.title}, {len(crossed):,} allowances have {_SUMMARY_WORDS[kind]}."]
        else:
            messages = [_message(db, kind, one) for one in crossed]
        for message in messages:
            events.add_event(db, tenant_id, kind, message, link=PAGE, notify=kind in ("soft", "tripped"))


def _kinds(was: str, now: Standing) -> list[str]:
    if now.state == "deterministic_only":
        return ["soft", "tripped"] if was == "ok" and now.past_soft_cap else ["tripped"]
    if was == "deterministic_only":
        return ["lifted"]
    return ["soft" if now.state == "soft" else "cleared"]


def _message(db: Connection, kind: str, one: Standing) -> str:
    soft = one.allowance.caps.soft_nano
    if kind == "soft" and one.state != "soft" and soft is not None:
        return f"{one.allowance.title} has passed its soft cap of {wording.dollars(soft)}."
    return one.sentence(one.lifts_at(db), stored=True)


def record_refusal(db: Connection, refused: Refused, why: str) -> None:
    """For the caps that have no lasting state: once for a run and its cap, and once a day for unpriced models."""
    budget, run_id = refused.allowance.budget, refused.allowance.value or ""
    if refused.cause == "run_cap":
        link = f"/investigations/{quote(run_id, safe='')}"
        key = f"run_stopped:{wording.stated(budget.caps.hard_nano)}:{run_id}"
        events.add_event(db, budget.tenant_id, "run_stopped", why, link=link, key=key)
    else:
        key = f"model_refused:{clock.today()}:{budget.covers}"
        events.add_event(db, budget.tenant_id, "model_refused", why, link=PAGE, key=key, notify=False)


def record_removal(db: Connection, budget: Budget, how: str = "was removed") -> None:
    if "deterministic_only" in budgets.forget_states(db, budget.tenant_id, budget.id):
        message = f"{budget.heading} {how}."
        events.add_event(db, budget.tenant_id, "lifted", message, link=PAGE, notify=False)
