"""The gate. It runs inside the transaction that opens calls, with the tenant locked, so racing replicas take turns."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from aisoc_cost.budgets import history, rule
from aisoc_cost.budgets.meter import Amounts, Meter
from aisoc_cost.budgets.policy import Allowance, Policy
from aisoc_cost.budgets.rule import Amount, Refused
from aisoc_cost.budgets.standing import Standing
from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import SECOND, Micros, to_datetime
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.ledger import budgets, runs
from aisoc_cost.ledger.tenants import Tenant
from aisoc_cost.ledger.write.open_calls import OpenCall
from aisoc_cost.ledger.write.writer import Decision

_MOST_REFUSALS_KEPT = 10_000


class Refusal(UserError):
    status = 402
    headers: Mapping[str, str] = {"x-should-retry": "false"}

    def __init__(self, refused: Refused, why: str, lifts_at: Micros | None = None) -> None:
        super().__init__(f"deterministic_only: {why} Self-hosted models still answer.")
        self.details = {
            "code": "deterministic_only",
            "budget": refused.cause,
            "covers": refused.allowance.budget.covers,
            "lifts_at": lifts_at and to_datetime(lifts_at),
        }


class NeedsSize(UserError):
    """The call was not sized, and a budget has been set since the tenant's last call."""


class Breaker:
    def __init__(self, wait_seconds: float) -> None:
        self._wait = wait_seconds * SECOND
        self._gates: dict[int, TenantGate | None] = {}

    def note_filed(self, db: Connection, entries: Sequence[tuple[int, Evidence]]) -> None:
        pass

    def judge(self, db: Connection, calls: Sequence[OpenCall]) -> list[Decision]:
        decisions: list[Decision] = list(calls)
        hosted = defaultdict(list)
        for index, call in enumerate(calls):
            if call.hold.hosted:
                hosted[call.tenant_id].append(index)
        locked = budgets.lock_tenants_with_any(db, hosted) if hosted else {}
        for tenant_id, indexes in hosted.items():
            gate = self._gate(db, tenant_id, locked.get(tenant_id))
            if gate and gate.can_refuse:
                judged = gate.judge(db, locked[tenant_id], [calls[index] for index in indexes])
                for index, decision in zip(indexes, judged, strict=True):
                    decisions[index] = self._unless_overdue(calls[index]) if decision == "wait" else decision
        return decisions

    def may_refuse(self, tenant_id: int) -> bool:
        """False if the tenant had no cap at its last call. It spares sizing a request, and the gate checks it."""
        gate = self._gates.get(tenant_id)
        return gate.can_refuse if gate else tenant_id not in self._gates

    def is_capped(self, tenant_id: int, call: Evidence) -> bool:
        """Whether a cap on money or tokens covers a call that has just been admitted."""
        gate = self._gates.get(tenant_id)
        return gate is not None and any(one.budget.caps.has_hard_cap for one in gate.covering(call))

    def _gate(self, db: Connection, tenant_id: int, tenant: Tenant | None) -> "TenantGate | None":
        gate = self._gates.get(tenant_id) if tenant else None
        if tenant and (gate is None or gate.version != (tenant.budget_revision, tenant.time_zone)):
            gate = TenantGate(db, tenant)
        self._gates[tenant_id] = gate
        return gate

    def _unless_overdue(self, call: OpenCall) -> Decision:
        if clock.now() - call.evidence.started_at > self._wait:
            return Unavailable("Calls in flight hold the rest of the budget. Try again once they finish.")
        return "wait"


class TenantGate:
    """One tenant's budgets, for as long as they stay unchanged."""

    def __init__(self, db: Connection, tenant: Tenant) -> None:
        self.version = (tenant.budget_revision, tenant.time_zone)
        self._policy, self._meter = Policy.read(db, tenant), Meter()
        self.can_refuse = any(budget.caps.can_refuse for budget in self._policy.budgets.values())
        self._explained: dict[Allowance, tuple[object, str, Micros | None]] = {}

    def covering(self, call: Evidence) -> list[Allowance]:
        return self._policy.covering(call.key_id, call.user, call.tags, call.run_id)

    def judge(self, db: Connection, tenant: Tenant, calls: list[OpenCall]) -> list[Decision]:
        if not all(call.hold.sized for call in calls):
            sized = iter(self.judge(db, tenant, [call for call in calls if call.hold.sized]))
            return [next(sized) if call.hold.sized else NeedsSize() for call in calls]
        now, drawing = clock.now(), [(call.hold, self.covering(call.evidence)) for call in calls]
        asked: Amounts = defaultdict(Amount)
        for hold, allowances in drawing:
            for one in allowances:
                if one.budget.caps.has_hard_cap:
                    asked[one] = asked[one].plus(hold)
        judged = list(zip(calls, rule.judge(drawing, *self._meter.read(db, tenant, asked, now)), strict=True))
        if refused := [(call.evidence, one) for call, one in judged if isinstance(one, Refused)]:
            causes = Counter((one.allowance.budget.covers, str(one.cause)) for _, one in refused)
            budgets.count_refusals(db, tenant.id, causes, now)
            degraded = {call.run_id: {"deterministic_only": True} for call, _ in refused if call.run_id}
            runs.save(db, tenant.id, degraded, now)
        return [
            self._refusal(db, call, one) if isinstance(one, Refused) else "wait" if one == "wait" else call
            for call, one in judged
        ]

    def _refusal(self, db: Connection, call: OpenCall, refused: Refused) -> Refusal:
        if refused.cause != "unpriced_model":
            return Refusal(refused, *self._explain(db, refused, self._meter.standings[refused.allowance]))
        budget, model = refused.allowance.budget, call.evidence.model
        why = f"The budget for {budget.name} refuses hosted models with no price, and none is known for {model}."
        allow = ", or set the budget's `unpriced` to `allow`" if budget.caps.unpriced is None else ""
        history.record_refusal(db, refused, why)
        return Refusal(refused, f"{why} Check the name, or give its model a price{allow}.")

    def _explain(self, db: Connection, refused: Refused, standing: Standing) -> tuple[str, Micros | None]:
        """Finding when a cap lifts takes a dozen queries, which a flood of refused calls must not each repeat."""
        known = self._explained.get(refused.allowance)
        if known is None or known[0] != standing.spent or 0 < (known[2] or 0) <= standing.now:
            if len(self._explained) >= _MOST_REFUSALS_KEPT:
                self._explained.clear()
            lifts_at = standing.lifts_at(db)
            known = self._explained[refused.allowance] = (standing.spent, standing.sentence(lifts_at), lifts_at)
            if refused.cause == "run_cap":
                history.record_refusal(db, refused, known[1])
            else:
                history.record(db, refused.allowance.budget.tenant_id, [standing])
        return known[1:]
