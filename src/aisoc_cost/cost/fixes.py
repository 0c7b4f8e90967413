"""What an operator can do about each reason, with the lines to copy."""

import json
import shlex
from collections.abc import Sequence

from msgspec import Struct

from aisoc_cost.cost.evidence import Evidence, Source
from aisoc_cost.cost.models import ALIAS_PREFIX, ROLES
from aisoc_cost.cost.states import MissingRates, NotMeasured, Reason
from aisoc_cost.cost.usage import UPSTREAM_CHARGE


class Fix(Struct, frozen=True):
    advice: str
    options: list[tuple[str, str]] = []
    """Each with what it does, and the command or config that does it."""


_OPTIONS = ("input", "output", "cache_read", "cache_write")
_ADVICE = {
    Reason.NO_USAGE: "Ask for usage on streams, and let the gateway's callback reach /api/v1/ingest/litellm.",
    Reason.MODEL_UNKNOWN: "Send the call through the proxy, or report it with `resolved_model` or a `provider`.",
    Reason.FAILED: "Fix what makes it fail. Providers seldom bill a failure; `aisoc-cost reconcile` shows if one did.",
    Reason.IN_FLIGHT: "Nothing to do: it settles when the reply ends.",
    Reason.OUTCOME_UNKNOWN: "The gateway's callback settles it, or `aisoc-cost import litellm` if it keeps a log.",
    Reason.RECORDED_BEFORE_PROVENANCE: "Nothing can recover it. `aisoc-cost bills import` shows what those days cost.",
}
_ADVICE_FOR_TRACES = {
    Reason.NO_USAGE: "Its span has no token counts. Have the agent ask for usage on streams, and read them to the end.",
    Reason.MODEL_UNKNOWN: "Its span names no model, or only an alias. Send the call through the proxy.",
}


def fix(
    reason: Reason,
    model: str,
    resolved_model: str | None,
    tenant: str,
    missing: Sequence[MissingRates] = (),
    *,
    traced: bool = False,
) -> Fix:
    """Names come from callers, so each is quoted for the shell or the YAML that it lands in."""
    if reason is Reason.NO_PUBLISHED_PRICE and resolved_model:
        missing = missing or [MissingRates(resolved_model, ("input", "output"))]
        return _price_it(model, resolved_model, tenant, missing, traced)
    if traced and reason in _ADVICE_FOR_TRACES:
        return Fix(_ADVICE_FOR_TRACES[reason])
    if reason is Reason.BYPASSED_GATEWAY and resolved_model:
        options = [("Add it to gateway.yaml", _entry(model, resolved_model))]
        if (role := model.removeprefix(ALIAS_PREFIX)) in ROLES:
            options.append(("Then remove the pin", f"unset AISOC_MODEL_PIN_{role.upper()}"))
        return Fix("Send it through the gateway, where a self-hosted model is measured as free.", options)
    return Fix(_ADVICE.get(reason, _ADVICE[Reason.MODEL_UNKNOWN]))


def for_call(call: Evidence, cost: NotMeasured, tenant: str) -> Fix:
    return fix(cost.reason, call.model, call.resolved_model, tenant, cost.missing, traced=call.source == Source.TRACE)


def _price_it(model: str, resolved_model: str, tenant: str, missing: Sequence[MissingRates], traced: bool) -> Fix:
    kinds = list(dict.fromkeys(kind for one in missing for kind in one.kinds))
    if UPSTREAM_CHARGE in kinds:
        return Fix("The gateway drops OpenRouter's full charge from a stream. Load the hook, which passes it on.")
    what = "Estimate past and future calls, in dollars per million tokens or per thousand uses"
    options = [(what, _command(one, tenant)) for one in missing]
    advice = f"It lacks a rate for {', '.join(kind.replace('_', ' ') for kind in kinds)}"
    if tier := missing[0].service_tier:
        advice += f" in the tier {tier}"
    elif missing[0].model == resolved_model and {"input", "output"} <= set(missing[0].kinds):
        if traced:
            options.append(
                ("If a listed provider is behind it, in the agent", "OTEL_RESOURCE_ATTRIBUTES=aisoc.provider=NAME")
            )
            return Fix(f"{advice}. Give the model a price, or name its provider.", options)
        rates = "    input_cost_per_token: USD\n    output_cost_per_token: USD"
        options += [
            (
                "Measure future calls, in gateway.yaml, in dollars per token",
                f"{_entry(model, resolved_model)}\n{rates}",
            ),
            ("If it runs on your own hardware", f"AISOC_SELF_HOSTED_MODELS={shlex.quote(resolved_model)}"),
        ]
        return Fix(f"{advice}. Give the model a price, or declare it self-hosted.", options)
    return Fix(f"{advice}.", options)


def _command(missing: MissingRates, tenant: str) -> str:
    words = ["aisoc-cost", "prices", "set", "--tenant", tenant]
    for kind in missing.kinds:
        words += [f"--{kind.replace('_', '-')}", "USD"] if kind in _OPTIONS else ["--rate", f"{kind}=USD"]
    tier = [f"--service-tier={missing.service_tier}"] if missing.service_tier else []
    return shlex.join([*words, *tier, "--", missing.model])


def _entry(model: str, resolved_model: str) -> str:
    alias, name = (json.dumps(text, ensure_ascii=False) for text in (model, resolved_model))
    return f"- model_name: {alias}\n  litellm_params:\n    model: {name}"
