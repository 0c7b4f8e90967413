"""Admitting or refusing calls, inside the transaction that opens them. The tenant is locked, so replicas take turns."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.budgets import history, refusals, rule
from aisoc_cost.budgets.meter import Meter
from aisoc_cost.budgets.policy import Allowance, Policy, for_run
from aisoc_cost.budgets.rates import Rates
from aisoc_cost.budgets.refusals import Refusal
from aisoc_cost.budgets.rule import RATE_CAUSES, Amount, Coverage, Refused
from aisoc_cost.budgets.standing import Standing
from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import NEVER, SECOND, Micros
from aisoc_cost.cost.evidence import Evidence, Source
from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.ledger import budgets, runs
from aisoc_cost.ledger.rows import Entry
from aisoc_cost.ledger.tenants import Tenant
from aisoc_cost.ledger.write.open_calls import OpenCall
from aisoc_cost.ledger.write.writer import Decision

_MOST_KEPT = 10_000


class NeedsSize(UserError):
    """The call was not sized, and a budget has been set since the tenant's last call."""


class Breaker:
    def __init__(self, wait_seconds: float) -> None:
        self._wait = round(wait_seconds * SECOND)
        self._gates: dict[int, TenantGate | None] = {}

    def judge(self, db: Connection, calls: Sequence[OpenCall]) -> list[Decision]:
        decisions: list[Decision] = list(calls)
        by_tenant = defaultdict(list)
        for index, call in enumerate(calls):
            by_tenant[call.tenant_id].append(index)
        locked = budgets.lock_tenants_with_any(db, by_tenant)
        now = clock.now()
        for tenant_id, indexes in by_tenant.items():
            gate = self._gate(db, tenant_id, locked.get(tenant_id), now)
            if gate and gate.can_refuse:
                judged = gate.judge(db, locked[tenant_id], [calls[index] for index in indexes], now)
                for index, decision in zip(indexes, judged, strict=True):
                    decisions[index] = decision
        return decisions

    def note_filed(self, db: Connection, entries: Sequence[Entry]) -> None:
        ended = defaultdict(list)
        for tenant_id, call in entries:
            if call.source == Source.REPLY and (gate := self._gates.get(tenant_id)) and gate.limits_tokens:
                ended[gate].append(call)
        for gate, calls in ended.items():
            gate.rates.end(db, calls, clock.now())

    def may_refuse(self, tenant_id: int) -> bool:
        """False if the tenant had no cap at its last call. It spares sizing a request, and the gate checks it."""
        gate = self._gates.get(tenant_id)
        return gate.can_refuse if gate else tenant_id not in self._gates

    def _gate(self, db: Connection, tenant_id: int, tenant: Tenant | None, now: Micros) -> "TenantGate | None":
        gate = self._gates.get(tenant_id) if tenant else None
        if tenant and (gate is None or not gate.is_current(tenant, now)):
            gate = TenantGate(db, tenant, gate.rates if gate else Rates(tenant_id), self._wait)
        self._gates[tenant_id] = gate
        return gate


class TenantGate:
    """One tenant's budgets, for as long as they stay unchanged."""

    def __init__(self, db: Connection, tenant: Tenant, rates: Rates, wait: Micros) -> None:
        self.rates, self._wait = rates, wait
        self._version = (tenant.budget_revision, tenant.time_zone)
        self._policy, self._meter = Policy.read(db, tenant), Meter()
        all_caps = [budget.caps for budget in self._policy.budgets.values()]
        self._ends_at = min((caps.ends_at for caps in all_caps if caps.ends_at), default=NEVER)
        self.can_refuse = any(caps.can_refuse for caps in all_caps)
        self.limits_tokens = any(caps.tpm for caps in all_caps)
        self._caps_runs = any(caps.run_usd is not None for caps in all_caps)
        self._by_labels = lru_cache(_MOST_KEPT)(self._cover)
        self._lifts: dict[Allowance, tuple[Amount, Micros | None]] = {}

    def is_current(self, tenant: Tenant, now: Micros) -> bool:
        return self._version == (tenant.budget_revision, tenant.time_zone) and now < self._ends_at

    def judge(self, db: Connection, tenant: Tenant, calls: list[OpenCall], now: Micros) -> list[Decision]:
        if not all(call.hold.sized for call in calls):
            sized = iter(self.judge(db, tenant, [call for call in calls if call.hold.sized], now))
            return [next(sized) if call.hold.sized else NeedsSize() for call in calls]
        covered = [(call.hold, self._coverage(call.evidence)) for call in calls]
        capped = [(hold, coverage.capped) for hold, coverage in covered if hold.hosted and coverage.capped]
        spent, held = self._meter.read(db, tenant, capped, now) if capped else ({}, {})
        if any(coverage.rate_limits for _, coverage in covered):
            self.rates.follow(db, now)
        decisions: list[Decision] = []
        admitted, stopped = [], []
        verdicts = rule.judge(covered, spent, held, self.rates.minutes)
        for call, (_, coverage), found in zip(calls, covered, verdicts, strict=True):
            if found:
                decisions.append(decision := self._hold_back(db, call, found, now))
                stopped += [(call.evidence, decision)] if isinstance(decision, Refusal) else []
            else:
                # It is dated now, so that it is booked in the window that has judged it, however long it waited.
                hold = replace(call.hold, capped=True) if coverage.capped and call.hold.hosted else call.hold
                decisions.append(OpenCall(call.tenant_id, replace(call.evidence, started_at=now), hold))
                admitted.append((call, coverage.rate_limits))
        self.rates.admit(db, admitted, now)
        if stopped:
            _record_refusals(db, tenant.id, stopped, now)
        return decisions

    def _coverage(self, call: Evidence) -> Coverage:
        found = self._by_labels(call.key_id, call.user, tuple(call.tags.items()) if call.tags else ())
        if self._caps_runs and (of_run := for_run(found.allowances, call.run_id)):
            return Coverage([*found.allowances, *of_run], [*found.capped, *of_run], found.rate_limits)
        return found

    def _cover(self, key_id: str | None, user: str | None, tags: tuple[tuple[str, str], ...]) -> Coverage:
        return Coverage.of(self._policy.covering(key_id, user, dict(tags)))

    def _hold_back(self, db: Connection, call: OpenCall, found: list[Refused], now: Micros) -> Decision:
        """Of several refusals, the caller is told the one that lasts longest."""
        firm = [one for one in found if not one.must_wait]
        if not firm and now - call.evidence.started_at <= self._wait:
            return "wait"
        if not firm and found[0].cause not in RATE_CAUSES:
            return Unavailable(f"{found[0].allowance.title} is held by calls in flight. Try again once they finish.")
        candidates = [self._refusal(db, call, one, now) for one in firm or found]
        return max(candidates, key=lambda one: (one.status == 402, one.lifts_at or NEVER))

    def _refusal(self, db: Connection, call: OpenCall, refused: Refused, now: Micros) -> Refusal:
        allowance = refused.allowance
        budget = allowance.budget
        contact = self._policy.contact(budget) or f"For more, ask {'the operator' if budget.locked else 'an admin'}."
        if refused.cause in RATE_CAUSES:
            (limit,) = (one for one in Coverage.of([allowance]).rate_limits if one.cause == refused.cause)
            return refusals.by_rate(refused, limit, self.rates.lifts_at(limit, now), now, contact)
        if refused.cause == "large_batch":
            return refusals.of_batch(refused, call.hold, contact)
        if refused.cause == "unpriced_model":
            history.record_refusal(db, refused, why := refusals.of_unpriced(refused, call.evidence.model))
            allow = ", or set the budget's `unpriced` to `allow`" if budget.caps.unpriced is None else ""
            return Refusal(refused, f"{why} Check the name, or give its model a price{allow}.", contact)
        standing = self._meter.standings[allowance]
        return refusals.by_cap(refused, standing, self._lifts_at(db, refused, standing), contact)

    def _lifts_at(self, db: Connection, refused: Refused, standing: Standing) -> Micros | None:
        """Finding it takes a dozen queries, which a flood of refused calls must not each repeat."""
        allowance = refused.allowance
        known = self._lifts.get(allowance)
        if known is None or known[0] != standing.used or 0 < (known[1] or 0) <= standing.now:
            if len(self._lifts) >= _MOST_KEPT:
                self._lifts.clear()
            known = self._lifts[allowance] = (standing.used, standing.lifts_at(db))
            if refused.cause == "run_cap":
                history.record_refusal(db, refused, standing.sentence(known[1], stored=True))
            else:
                whole = replace(standing, allowance=allowance.budget.allowance_of(allowance.value))
                history.record(db, allowance.budget.tenant_id, [whole])
        return known[1]


def _record_refusals(db: Connection, tenant_id: int, stopped: list[tuple[Evidence, Refusal]], now: Micros) -> None:
    budgets.count_refusals(db, tenant_id, Counter((one.allowance.budget.id, one.cause) for _, one in stopped), now)
    degraded = {call.run_id: {"deterministic_only": True} for call, one in stopped if call.run_id and one.status == 402}
    runs.save(db, tenant_id, degraded, now)
