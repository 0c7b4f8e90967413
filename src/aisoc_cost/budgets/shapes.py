"""Budgets and events as JSON, for the API and the command line."""

from datetime import date

from pydantic import Field

from aisoc_cost.budgets.caps import Caps, Unpriced, Window
from aisoc_cost.budgets.standing import BudgetState, Standing
from aisoc_cost.budgets.status import BudgetCheck, Summary
from aisoc_cost.cost import wording
from aisoc_cost.cost.figures import Display, Shape, WireTime, WireTotals, optional_usd
from aisoc_cost.cost.money import to_wire
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import events

MOST_ALLOWANCES = 100


class CapsInForce(Shape):
    """A null cap is no cap."""

    hard_usd: float | None
    soft_usd: float | None
    run_usd: float | None
    hard_tokens: int | None
    rpm: int | None
    tpm: int | None
    window: Window
    window_seconds: int
    time_zone: str
    unpriced: Unpriced
    expires: date | None
    contact: str | None

    @classmethod
    def of(cls, caps: Caps) -> "CapsInForce":
        nanos = {"hard_usd": caps.hard_nano, "soft_usd": caps.soft_nano, "run_usd": caps.run_nano}
        amounts = {name: optional_usd(nano) for name, nano in nanos.items()}
        return cls(**caps.model_dump() | amounts | {"unpriced": caps.unpriced or "allow"})


class Floors(Shape):
    """The least that some unpriced calls are known to have cost. A budget counts it, and no sum of costs does."""

    at_least_usd: float
    at_least_call_count: int
    display: Display

    @classmethod
    def of(cls, spent: Totals) -> "Floors":
        return cls(
            at_least_usd=to_wire(spent.floor_nano), at_least_call_count=spent.floor_count, display=wording.floors(spent)
        )


class Use(Shape):
    spend: WireTotals = Field(description="`unpriced_call_count` is the hosted calls whose cost the budget cannot see.")
    floors: Floors
    hosted_tokens: int


def _use(one: Standing) -> Use:
    return Use(spend=one.spent, floors=Floors.of(one.spent), hosted_tokens=one.used.tokens)


class Allowance(Use):
    value: str | None = Field(
        description="The user, key id or tag value. Null for the tenant, and for calls with none."
    )
    state: BudgetState
    replaced: list[str] = Field(description="The caps that do not apply, because its own budget has them.")

    @classmethod
    def of(cls, one: Standing) -> "Allowance":
        replaced = sorted(one.allowance.replaced)
        return cls(value=one.allowance.value, state=one.state, replaced=replaced, **dict(_use(one)))


class BudgetSummary(Shape):
    covers: str = Field(examples=["tenant", "key:1a2b3c4d5e", "user:ada", "tag:env=prod", "each:user", "each:key"])
    window: Window
    locked: bool
    state: BudgetState = Field(description="The worst of its allowances.")
    caps: CapsInForce
    allows_unpriced_wildcards: bool = Field(description="It says `unpriced: allow` itself, and not by default.")
    window_start: WireTime
    allowances: list[Allowance] = Field(description=f"The fullest first, and at most {MOST_ALLOWANCES}.")
    allowance_count: int
    refused_call_count: int | None = Field(description="By this budget, in its window. Null if they may be others'.")
    warning: str | None = Field(None, description="After a change, it names the keys that can avoid this budget.")
    change: str | None = Field(None, description="After a change, what was done, and which other budgets apply.")

    @classmethod
    def of(cls, summary: Summary, warning: str | None = None, change: str | None = None) -> "BudgetSummary":
        budget, shown = summary.budget, summary.standings[:MOST_ALLOWANCES]
        return cls(
            covers=budget.covers,
            window=budget.caps.window,
            locked=budget.locked,
            state=summary.state,
            caps=CapsInForce.of(budget.caps),
            allows_unpriced_wildcards=budget.caps.unpriced == "allow",
            window_start=summary.since,
            allowances=list(map(Allowance.of, shown)),
            allowance_count=len(summary.standings),
            refused_call_count=summary.refusals.total(),
            warning=warning,
            change=change,
        )


class Budgets(Shape):
    items: list[BudgetSummary]


class SharedBudget(Shape):
    """A budget that covers other callers too, as a key without `read` sees it."""

    covers: str
    window: Window
    state: BudgetState
    lifts_at: WireTime | None


class BudgetAnswer(Shape):
    """It takes in every budget that covers the caller."""

    state: BudgetState
    use_llm: bool = Field(description="False if a cap would refuse a hosted call, or long-held holds would fail it.")
    message: str
    lifts_at: WireTime | None
    budgets: list[BudgetSummary | SharedBudget] = Field(
        description="Each that covers the caller, with their allowance."
    )

    @classmethod
    def of(cls, answer: BudgetCheck) -> "BudgetAnswer":
        return cls(
            state=answer.state,
            use_llm=answer.use_llm,
            message=answer.message,
            lifts_at=answer.lifts_at,
            budgets=[_as_seen(summary, answer) for summary in answer.covering],
        )


def _as_seen(summary: Summary, answer: BudgetCheck) -> BudgetSummary | SharedBudget:
    budget, allowance = summary.budget, summary.standings[0].allowance
    if not answer.may_see(allowance):
        lifts_at = answer.lifts[allowance]
        return SharedBudget(covers=budget.covers, window=budget.caps.window, state=summary.state, lifts_at=lifts_at)
    seen = BudgetSummary.of(summary)
    if budget.is_for_each and not answer.may_see(answer.covering[0].standings[0].allowance):
        seen.refused_call_count = None
    return seen


class Budget(BudgetAnswer, Use):
    """For a key with `read` or `admin`. The figures are those of the fullest budget for the whole tenant."""

    caps: CapsInForce
    window_start: WireTime
    open_hold_count: int = Field(description="Calls in flight that hold a part of a budget.")
    refused_call_count: int = Field(description="In the window. They were never made, so they have no state.")
    change: str | None = Field(None, description="After a change, what was done, and which other budgets apply.")

    @classmethod
    def of(cls, answer: BudgetCheck, change: str | None = None) -> "Budget":
        own = answer.covering[0]
        return cls(
            **dict(BudgetAnswer.of(answer)),
            **dict(_use(own.standings[0])),
            caps=CapsInForce.of(own.budget.caps),
            window_start=own.since,
            open_hold_count=answer.open_holds,
            refused_call_count=answer.refused_calls,
            change=change,
        )


def as_seen(answer: BudgetCheck) -> Budget | BudgetAnswer:
    return (Budget if answer.may_see(answer.covering[0].standings[0].allowance) else BudgetAnswer).of(answer)


class TenantEvent(Shape):
    event_id: int
    at: WireTime
    event: str = Field(examples=["soft", "tripped", "lifted"])
    message: str
    link: str | None = Field(description="A path in the console.")

    @classmethod
    def of(cls, one: events.Event) -> "TenantEvent":
        return cls(event_id=one.id, at=one.at, event=one.kind, message=one.message, link=one.link)


class TenantEvents(Shape):
    items: list[TenantEvent]
    next_cursor: str | None = None
