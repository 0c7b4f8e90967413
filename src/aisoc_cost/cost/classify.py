"""The one rule that decides a call's state. The first match wins."""

from collections.abc import Callable

from aisoc_cost.cost.evidence import Evidence, Outcome
from aisoc_cost.cost.models import SelfHosted, runs_on_own_hardware
from aisoc_cost.cost.states import Cost, Estimated, Measured, NotMeasured, Reason, Rule

_UNANSWERED = {
    Outcome.PENDING: Reason.IN_FLIGHT,
    Outcome.UNKNOWN: Reason.OUTCOME_UNKNOWN,
    Outcome.FAILED: Reason.FAILED,
}


def classify(call: Evidence, estimate: Callable[[Evidence], Estimated | None], self_hosted: SelfHosted) -> Cost:
    model, unanswered = call.resolved_model, _UNANSWERED.get(call.outcome)
    if call.historical_nano is not None:
        return NotMeasured(Reason.RECORDED_BEFORE_PROVENANCE)
    if not unanswered:
        if call.cache_hit:
            return Measured(0, Rule.CACHE_HIT)
        if not call.via_gateway and model in self_hosted:
            return NotMeasured(Reason.BYPASSED_GATEWAY)
        if model and self_hosted.declared(model):
            return Measured(0, Rule.DECLARED_SELF_HOSTED)
    if call.reported_nano:
        if call.outcome == Outcome.CANCELLED:
            return Estimated(call.reported_nano, None)
        return Measured(call.reported_nano, Rule.REPORTED)
    if unanswered:
        return NotMeasured(unanswered)
    if model is None:
        return NotMeasured(Reason.MODEL_UNKNOWN)
    if runs_on_own_hardware(model):
        return Measured(0, Rule.SELF_HOSTED)
    if call.input_tokens is None or call.output_tokens is None:
        return NotMeasured(Reason.NO_USAGE)
    return estimate(call) or NotMeasured(Reason.NO_PUBLISHED_PRICE)
