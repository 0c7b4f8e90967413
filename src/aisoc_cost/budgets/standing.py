"""Where a tenant stands against its caps, and the words for it."""

from bisect import bisect_left
from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.budgets.caps import Caps
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import SECOND, Micros
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger import runs, tenants
from aisoc_cost.ledger.read import spend
from aisoc_cost.ledger.read.spend import Spend

BudgetState = Literal["ok", "soft", "deterministic_only"]


class Standing(Struct, frozen=True):
    tenant_id: int
    caps: Caps
    now: Micros
    spend: Spend
    held_nano: NanoUsd
    held_tokens: int

    @classmethod
    def read(cls, db: Connection, tenant_id: int, caps: Caps) -> "Standing":
        now = clock.now()
        return cls(tenant_id, caps, now, *spend.since(db, tenant_id, caps.span(now)[0], now))

    @property
    def state(self) -> BudgetState:
        if self.full(self.spend.nano, self.spend.hosted_tokens):
            return "deterministic_only"
        return "soft" if reached(self.spend.nano, self.caps.soft_nano) else "ok"

    def full(self, nano: NanoUsd, tokens: int) -> bool:
        return reached(nano, self.caps.hard_nano) or reached(tokens, self.caps.hard_tokens)

    def lifts_at(self, db: Connection) -> Micros | None:
        """When a tripped breaker will lift if nothing more is spent. None if only a higher cap would lift it."""
        if self.state != "deterministic_only" or self.full(0, 0):
            return None
        start, end = self.caps.span(self.now)
        if end is not None:
            return end
        step = spend.precision(start, self.now)

        def is_under(later_start: Micros) -> bool:
            left = spend.after(db, self.tenant_id, later_start)
            return not self.full(left.nano, left.hosted_tokens)

        starts = range(start - start % step, self.now + 2 * step, step)
        index = bisect_left(starts, True, key=is_under)
        return starts[index] + self.caps.window_seconds * SECOND if index < len(starts) else None

    def sentence(self, lifts_at: Micros | None) -> str:
        caps = self.caps
        if caps.hard_nano is not None and reached(self.spend.nano, caps.hard_nano):
            cap = f"has reached its hard cap of {wording.dollars(caps.hard_nano)}"
        elif reached(self.spend.hosted_tokens, caps.hard_tokens):
            cap = f"has reached its cap of {caps.hard_tokens:,} hosted tokens, with {self.spend.hosted_tokens:,} used"
        elif caps.soft_nano is not None and self.state == "soft":
            cap = f"has reached its soft cap of {wording.dollars(caps.soft_nano)}"
        else:
            cap = "is under its caps"
        words = f"The budget for the {caps.label} {cap}. Spend: {wording.display(self.spend.totals)}"
        if self.spend.cut_off.calls:
            words += f", and for streams that were cut off, {wording.cut_off(self.spend.cut_off)}"
        if self.state != "deterministic_only":
            return f"{words}."
        when = f"at {clock.to_datetime(lifts_at):%Y-%m-%dT%H:%M:%SZ}" if lifts_at else "when the cap is raised"
        return f"{words}. It lifts {when}."


class Report(Struct, frozen=True):
    """A standing, with all that someone who asks about it is told."""

    standing: Standing
    state: BudgetState
    message: str
    lifts_at: Micros | None
    open_holds: int
    refusals: dict[str, int]

    @classmethod
    def read(cls, db: Connection, tenant_id: int, defaults: Caps, run_id: str | None = None) -> "Report":
        caps = defaults.of(tenants.get(db, tenant_id))
        standing = Standing.read(db, tenant_id, caps)
        state, lifts_at = standing.state, standing.lifts_at(db)
        message = standing.sentence(lifts_at)
        if run_id and caps.run_nano is not None and spend.of_runs(db, tenant_id, [run_id])[0][run_id] >= caps.run_nano:
            state, lifts_at, message = "deterministic_only", None, run_sentence(db, tenant_id, run_id, caps.run_nano)
        refusals = spend.refusals_since(db, tenant_id, caps.span(standing.now)[0])
        return cls(standing, state, message, lifts_at, spend.open_holds(db, tenant_id), refusals)


def reached(amount: int, cap: int | None) -> bool:
    return cap is not None and amount >= cap


def run_sentence(db: Connection, tenant_id: int, run_id: str, cap: NanoUsd) -> str:
    try:
        spent = f" Spend: {wording.display(runs.get(db, tenant_id, run_id).totals)}."
    except NotFound:
        spent = ""
    return f"The budget for one run has reached its cap of {wording.dollars(cap)}.{spent} It lifts for a new run."
