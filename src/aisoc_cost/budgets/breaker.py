"""Admitting calls. It runs inside the writer's transaction with the tenant locked, so racing replicas take turns."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal

from sqlalchemy import Connection

from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.standing import Standing, reached, run_sentence
from aisoc_cost.cost.clock import SECOND, Micros, to_datetime
from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.ledger import runs, tenants
from aisoc_cost.ledger.read import spend
from aisoc_cost.ledger.write.open_calls import OpenCall
from aisoc_cost.ledger.write.writer import Verdict

Cause = Literal["hard_cap", "token_cap", "run_cap", "unpriced_model"]


class Refusal(UserError):
    status = 402

    def __init__(self, cause: Cause, why: str, lifts_at: Micros | None = None) -> None:
        super().__init__(f"deterministic_only: {why} Self-hosted models still answer.")
        self.cause, self.why, self.lifts_at = cause, why, lifts_at
        self.details = {"code": "deterministic_only", "budget": cause, "lifts_at": lifts_at and to_datetime(lifts_at)}


class Breaker:
    def __init__(self, defaults: Caps, wait_seconds: float) -> None:
        self.defaults, self._wait_seconds = defaults, wait_seconds
        self._tripped: dict[int, tuple[object, Refusal]] = {}

    def __call__(self, db: Connection, calls: Sequence[OpenCall]) -> list[Verdict]:
        verdicts: list[Verdict] = ["admit"] * len(calls)
        hosted = defaultdict(list)
        for index, call in enumerate(calls):
            if call.hold.hosted:
                hosted[call.tenant_id].append(index)
        if hosted:
            for tenant in tenants.lock(db, hosted, with_own_budget=not self.defaults.can_refuse).values():
                caps = self.defaults.of(tenant)
                if caps.can_refuse:
                    indexes = hosted[tenant.id]
                    judged = self._judge(db, Standing.read(db, tenant.id, caps), [calls[index] for index in indexes])
                    for index, verdict in zip(indexes, judged, strict=True):
                        verdicts[index] = verdict
        return verdicts

    def _judge(self, db: Connection, standing: Standing, calls: list[OpenCall]) -> list[Verdict]:
        """A call goes ahead while spend and the other calls' holds are under the cap. Only spend refuses one."""
        caps, tenant_id, used = standing.caps, standing.tenant_id, standing.spend
        tripped = self._trip(db, standing) if standing.state == "deterministic_only" else None
        nano, tokens = used.nano + standing.held_nano, used.hosted_tokens + standing.held_tokens
        run_ids = set() if caps.run_nano is None else {call.evidence.run_id for call in calls if call.evidence.run_id}
        run_spent, run_held = spend.of_runs(db, tenant_id, run_ids) if run_ids else (Counter(), Counter())
        verdicts: list[Verdict] = []
        for call in calls:
            run = call.evidence.run_id or ""
            run_cap = caps.run_nano if run else None
            if tripped:
                verdicts.append(Refusal(tripped.cause, tripped.why, tripped.lifts_at))
            elif run_cap is not None and run_spent[run] >= run_cap:
                verdicts.append(Refusal("run_cap", run_sentence(db, tenant_id, run, run_cap)))
            elif caps.unpriced == "refuse" and not call.hold.priced:
                why = f"The budget refuses hosted models with no price, and none is known for {call.evidence.model}."
                verdicts.append(Refusal("unpriced_model", f"{why} Check the name, or give its model a price."))
            elif standing.full(nano, tokens) or (run and reached(run_spent[run] + run_held[run], run_cap)):
                verdicts.append(self._wait(call, standing.now))
            else:
                verdicts.append("admit")
                nano, tokens = nano + call.hold.nano, tokens + call.hold.tokens
                run_held[run] += call.hold.nano
        refused = [
            (call, verdict) for call, verdict in zip(calls, verdicts, strict=True) if isinstance(verdict, Refusal)
        ]
        if refused:
            spend.count_refusals(db, tenant_id, Counter(refusal.cause for _, refusal in refused), standing.now)
            degraded = {name: {"deterministic_only": True} for call, _ in refused if (name := call.evidence.run_id)}
            runs.save(db, tenant_id, degraded, standing.now)
        return verdicts

    def _wait(self, call: OpenCall, now: Micros) -> Verdict:
        if now - call.evidence.started_at > self._wait_seconds * SECOND:
            return Unavailable("Calls in flight hold the rest of the budget. Try again once they finish.")
        return "wait"

    def _trip(self, db: Connection, standing: Standing) -> Refusal:
        # Working out when it lifts walks the window, which a flood of refused calls must not do each time.
        key = (standing.caps, standing.spend, standing.now // (10 * SECOND))
        known = self._tripped.get(standing.tenant_id)
        if known is None or known[0] != key:
            lifts_at = standing.lifts_at(db)
            cause: Cause = "hard_cap" if reached(standing.spend.nano, standing.caps.hard_nano) else "token_cap"
            known = self._tripped[standing.tenant_id] = (key, Refusal(cause, standing.sentence(lifts_at), lifts_at))
        return known[1]
