"""The one rule that decides a call's state. The first match wins."""

from typing import Protocol

from msgspec.structs import replace

from aisoc_cost.cost.evidence import Evidence, Outcome
from aisoc_cost.cost.models import SelfHosted, runs_on_own_hardware
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.states import Cost, Doubt, Estimated, Measured, MissingRates, NotMeasured, Reason, Rule

_UNANSWERED = {
    Outcome.PENDING: Reason.IN_FLIGHT,
    Outcome.UNKNOWN: Reason.OUTCOME_UNKNOWN,
    Outcome.FAILED: Reason.FAILED,
}


class Prices(Protocol):
    def doubt(self, call: Evidence) -> Doubt | None: ...
    def estimate(self, call: Evidence) -> Estimated | None: ...
    def floor(self, call: Evidence) -> NanoUsd | None: ...
    def missing(self, call: Evidence) -> tuple[MissingRates, ...]: ...


def classify(call: Evidence, prices: Prices, self_hosted: SelfHosted) -> Cost:
    model, unanswered = call.resolved_model, _UNANSWERED.get(call.outcome)
    if call.historical_nano is not None:
        return NotMeasured(Reason.RECORDED_BEFORE_PROVENANCE)
    if call.subscription:
        return NotMeasured(Reason.SUBSCRIPTION)
    if not unanswered:
        if call.cache_hit:
            return Measured(0, Rule.CACHE_HIT)
        if not call.via_gateway and model in self_hosted:
            return NotMeasured(Reason.BYPASSED_GATEWAY)
        if model and self_hosted.declared(model):
            return Measured(0, Rule.DECLARED_SELF_HOSTED)
    doubt = prices.doubt(call) if call.report else None
    # A provider may state a zero in a reply that then fails, and still bill the call.
    if call.report and not doubt and (call.report.nano or not unanswered):
        return Measured(call.report.nano, Rule.REPORTED if call.report.nano else Rule.NOT_BILLED)
    if unanswered:
        return NotMeasured(unanswered, None if model in self_hosted else prices.floor(call), doubt)
    if model is None:
        return NotMeasured(Reason.MODEL_UNKNOWN, prices.floor(call), doubt)
    if runs_on_own_hardware(model):
        return Measured(0, Rule.SELF_HOSTED)
    if call.usage is None or call.usage.output is None or call.beyond_counts:
        return NotMeasured(Reason.NO_USAGE, prices.floor(call), doubt)
    if estimate := prices.estimate(call):
        return replace(estimate, doubt=doubt) if doubt else estimate
    return NotMeasured(Reason.NO_PUBLISHED_PRICE, prices.floor(call), doubt, prices.missing(call))
