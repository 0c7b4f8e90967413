"""A call, with the evidence behind its figure."""

from typing import Literal

from msgspec.structs import asdict
from pydantic import Field

from aisoc_cost.cost import fixes, wording
from aisoc_cost.cost.dimensions import SourceName
from aisoc_cost.cost.evidence import Outcome, Source
from aisoc_cost.cost.figures import Figures, Shape, WirePeriod, WireSum, WireTime, figures, optional_usd
from aisoc_cost.cost.states import Doubt, Estimated, Measured, NotMeasured, Price, Reason, Rule, State
from aisoc_cost.ledger.read import calls

Status = Literal["pending", "unknown", "failed", "cancelled", "success"]


class PriceUsed(Shape):
    source: str = Field(description="A price list's version, or `operator`.")
    model: str
    rates: dict[str, str] = Field(description="Dollars per million tokens or characters, per hour, or per thousand.")
    steps: "list[PriceUsed]" = Field(description="The rates of each of the call's steps, if it ran in steps.")

    @classmethod
    def of(cls, price: Price) -> "PriceUsed":
        rates = {kind: f"{usd:f}" for kind, usd in price.rates}
        return cls(source=price.source, model=price.model, rates=rates, steps=[cls.of(step) for step in price.steps])


class CallEvidence(Shape):
    source: SourceName = Field(description="The most trusted of the accounts that were merged.")
    sources: dict[str, SourceName] = Field(description="Where accounts were merged, whose each claim is.")
    via_gateway: bool
    route: str | None
    doubt: Doubt | None = Field(description="Why the reported cost was not believed.")
    floor_usd: float | None = Field(description="The least that an unpriced call cost, or null. Never summed.")
    cache_hit: bool
    cache_uncounted: bool = Field(description="Its source leaves out cached tokens, so an estimate may be too high.")
    service_tier: str | None
    other_usage: dict[str, int]
    uncounted: list[str] = Field(description="What bears on its bill though nothing counted it.")
    reported_cost_usd: float | None = Field(description="Null if nothing, or only a gateway's zero, was reported.")
    historical_cost_usd: float | None = Field(description="What another tool once booked, or null. Never summed.")


class Call(Figures):
    call_id: str
    started_at: WireTime
    model: str
    resolved_model: str | None
    provider: str | None
    run_id: str | None
    case_id: str | None
    step: str | None
    key: str | None = Field(description="The id of the key that made or reported it.")
    user: str | None
    tags: dict[str, str]
    response_id: str | None
    api: str | None = Field(description="Such as `chat` or `messages`, if its source said.")
    status: Status
    error: str | None = Field(description="If it failed, the HTTP status and the provider's error code.")
    truncated: bool = Field(description="The output limit cut its reply off.")
    call_count: int = Field(description="1, unless an imported row stands for several calls.")
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    latency_ms: int | None
    state: State
    reason: Reason | None = Field(description="Why it is not measured.")
    rule: Rule | None = Field(description="Why it is measured or estimated.")
    explanation: str
    fix: str | None = Field(description="For a call that is not measured, what would give such calls a figure.")
    fix_lines: list[str]
    price: PriceUsed | None
    evidence: CallEvidence

    @classmethod
    def of(cls, call: calls.Call, tenant: str) -> "Call":
        """`tenant` is the name to write in a fix's commands."""
        known, why = call.evidence, call.basis
        usage, cost = known.usage, call.cost
        price = cost.price if isinstance(cost, Estimated) else None
        fix = fixes.for_call(known, cost, tenant) if isinstance(cost, NotMeasured) else None
        evidence = asdict(known) | {
            "source": Source(known.source).name.lower(),
            "sources": {claim: source.name.lower() for claim, source in (known.sources or {}).items()},
            "doubt": None if isinstance(cost, Measured) else cost.doubt,
            "floor_usd": optional_usd(cost.floor if isinstance(cost, NotMeasured) else None),
            "cache_hit": bool(known.cache_hit),
            "service_tier": usage and usage.service_tier,
            "other_usage": usage.other if usage else {},
            "uncounted": known.beyond_counts,
            "reported_cost_usd": optional_usd(known.reported_nano),
            "historical_cost_usd": optional_usd(known.historical_nano),
        }
        derived = {
            "provider": known.provider,
            "key": known.key_id,
            "tags": known.tags or {},
            **{
                f"{kind}_tokens": usage and getattr(usage, kind)
                for kind in ("input", "output", "cache_read", "cache_write")
            },
            "status": Outcome(known.outcome).name.lower(),
            "state": call.cost.state,
            "reason": why if isinstance(why, Reason) else None,
            "rule": why if isinstance(why, Rule) else None,
            "explanation": wording.WHY[why],
            "price": price and PriceUsed.of(price),
            "fix": fix and fix.advice,
            "fix_lines": [line for _, line in fix.options] if fix else [],
            "evidence": evidence,
        }
        return cls.model_validate(asdict(known) | figures(call.totals) | derived)


class CallPage(Shape):
    items: list[Call]
    next_cursor: str | None
    period: WirePeriod | None = Field(description="Null if no days were named.")
    total: WireSum | None = Field(
        description="Of all matching calls, pruned ones too. Null after the first page, or if it cannot be summed."
    )
