"""Budgets and events as JSON, for the API and the command line."""

from datetime import datetime

from pydantic import BaseModel, Field

from aisoc_cost.budgets.caps import Caps, Unpriced, Window
from aisoc_cost.budgets.standing import BudgetState, Standing
from aisoc_cost.budgets.status import BudgetCheck, Summary
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.figures import Display, Figures, figures, optional_usd
from aisoc_cost.cost.money import to_wire
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import events

MOST_ALLOWANCES = 100


class CapsInForce(BaseModel):
    """A null cap is no cap."""

    hard_usd: float | None
    soft_usd: float | None
    run_usd: float | None
    hard_tokens: int | None
    window: Window
    window_seconds: int
    time_zone: str
    unpriced: Unpriced

    @classmethod
    def of(cls, caps: Caps) -> "CapsInForce":
        amounts = {
            name: optional_usd(getattr(caps, f"{name[:-4]}_nano")) for name in ("hard_usd", "soft_usd", "run_usd")
        }
        return cls(**caps.model_dump() | amounts | {"unpriced": caps.unpriced or "allow"})


class Floors(BaseModel):
    """The least that some unpriced calls are known to have cost. A budget counts it, and no sum of costs does."""

    at_least_usd: float
    at_least_call_count: int
    display: Display

    @classmethod
    def of(cls, spent: Totals) -> "Floors":
        display = Display.of(wording.floors(spent))
        return cls(at_least_usd=to_wire(spent.floor_nano), at_least_call_count=spent.floor_count, display=display)


class Use(BaseModel):
    spend: Figures = Field(description="`unpriced_call_count` is the hosted calls whose cost the budget cannot see.")
    floors: Floors
    hosted_tokens: int


def _use(one: Standing) -> Use:
    return Use(spend=Figures(**figures(one.spent)), floors=Floors.of(one.spent), hosted_tokens=one.used.tokens)


class Allowance(Use):
    value: str | None = Field(
        description="The user, key id or tag value. Null for the tenant, and for calls with none."
    )
    state: BudgetState


class BudgetSummary(BaseModel):
    covers: str = Field(examples=["tenant", "key:1a2b3c4d5e", "user:ada", "tag:env=prod", "each:user", "each:key"])
    locked: bool
    state: BudgetState = Field(description="The worst of its allowances.")
    caps: CapsInForce
    allows_unpriced_wildcards: bool = Field(description="It says `unpriced: allow` itself, and not by default.")
    window_start: datetime
    allowances: list[Allowance] = Field(description=f"The fullest first, and at most {MOST_ALLOWANCES}.")
    allowance_count: int
    refused_call_count: int = Field(description="By this budget, in its window.")
    warning: str | None = Field(None, description="After a change, it names the keys that can avoid this budget.")

    @classmethod
    def of(cls, summary: Summary, warning: str | None = None) -> "BudgetSummary":
        budget, shown = summary.budget, summary.standings[:MOST_ALLOWANCES]
        return cls(
            covers=budget.covers,
            locked=budget.locked,
            state=summary.state,
            caps=CapsInForce.of(budget.caps),
            allows_unpriced_wildcards=budget.caps.unpriced == "allow",
            window_start=clock.to_datetime(summary.since),
            allowances=[Allowance(value=one.allowance.value, state=one.state, **dict(_use(one))) for one in shown],
            allowance_count=len(summary.standings),
            refused_call_count=summary.refusals.total(),
            warning=warning,
        )


class Budgets(BaseModel):
    items: list[BudgetSummary]


class Budget(Use):
    """The state, message and `lifts_at` take in every budget that covers the caller. The figures are the tenant's."""

    state: BudgetState
    use_llm: bool = Field(description="False if a call to a hosted model would be refused.")
    message: str
    caps: CapsInForce
    window_start: datetime
    lifts_at: datetime | None
    open_hold_count: int = Field(description="Calls in flight that hold a part of a budget.")
    refused_call_count: int = Field(description="In the window. They were never made, so they have no state.")
    budgets: list[BudgetSummary] = Field(description="Each budget that covers the caller, with the caller's allowance.")

    @classmethod
    def of(cls, answer: BudgetCheck) -> "Budget":
        own = answer.covering[0]
        return cls(
            **dict(_use(own.standings[0])),
            state=answer.state,
            use_llm=answer.state != "deterministic_only",
            message=answer.message,
            caps=CapsInForce.of(own.budget.caps),
            window_start=clock.to_datetime(own.since),
            lifts_at=None if answer.lifts_at is None else clock.to_datetime(answer.lifts_at),
            open_hold_count=answer.open_holds,
            refused_call_count=answer.refused_calls,
            budgets=list(map(BudgetSummary.of, answer.covering)),
        )


class TenantEvent(BaseModel):
    event_id: int
    at: datetime
    event: str = Field(examples=["soft", "tripped", "lifted"])
    message: str
    link: str | None = Field(description="A path in the console.")

    @classmethod
    def of(cls, one: events.Event) -> "TenantEvent":
        return cls(event_id=one.id, at=clock.to_datetime(one.at), event=one.kind, message=one.message, link=one.link)


class TenantEvents(BaseModel):
    items: list[TenantEvent]
    next_cursor: str | None = None
