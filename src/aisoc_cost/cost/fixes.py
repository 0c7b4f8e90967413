"""What an operator can do about each reason, with the lines to copy."""

import json
import shlex
from collections.abc import Sequence

from msgspec import Struct

from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.models import ALIAS_PREFIX, ROLES
from aisoc_cost.cost.states import MissingRates, NotMeasured, Reason
from aisoc_cost.cost.usage import KINDS, MAIN_KINDS, REFUSAL, UPSTREAM_CHARGE


class Fix(Struct, frozen=True):
    advice: str
    options: list[tuple[str, str]] = []
    """Each with what it does, and the command or config that does it."""


_SEE_THE_BILL = "`aisoc-cost reconcile` shows what the provider billed."
_ADVICE = {
    Reason.NO_USAGE: "Ask for usage on streams, and let the gateway's callback reach /api/v1/ingest/litellm.",
    Reason.MODEL_UNKNOWN: "Send the call through the proxy, or report it with `resolved_model` or a `provider`.",
    Reason.FAILED: "Each call's page says why it failed. Providers seldom bill a failure; `aisoc-cost reconcile` shows"
    " if one did.",
    Reason.SUBSCRIPTION: "Nothing to do: the plan's fee, and any use beyond the plan, are on its own invoice.",
    Reason.IN_FLIGHT: "Nothing to do: it settles when the reply ends.",
    Reason.OUTCOME_UNKNOWN: "The gateway's callback settles it, or `aisoc-cost import litellm` if it keeps a log.",
    Reason.RECORDED_BEFORE_PROVENANCE: "Nothing can recover it. `aisoc-cost bills import` shows what those days cost.",
}
_ADVICE_FOR_TRACES = {
    Reason.NO_USAGE: "Its span has no token counts. Have the agent ask for usage on streams, and read them to the end.",
    Reason.MODEL_UNKNOWN: "Its span names no model, or only an alias. Send the call through the proxy.",
}

# For a reply with no counts, by its API.
_ADVICE_FOR_APIS = {
    "images": f"An image's counts are in the last event of its stream, which never came. {_SEE_THE_BILL}",
    "transcriptions": "Ask for `json`, or at Groq and for a translation `verbose_json`. No other has the length.",
    "speech": "This model is billed by the token, and audio has no counts. Ask for `stream_format: sse`, which does.",
    "rerank": f"The reply did not say how many search units or tokens it used. {_SEE_THE_BILL}",
    "moderations": f"The reply counts nothing, and this provider does not say that it is free. {_SEE_THE_BILL}",
    "embeddings": f"The reply did not count its input. {_SEE_THE_BILL}",
}
_ADVICE_FOR_UNCOUNTED = {
    UPSTREAM_CHARGE: "The gateway drops OpenRouter's full charge from a stream. Load the hook, which passes it on.",
    REFUSAL: "The model may have declined, which is often free. Only the Messages API's reply says whether it was.",
    "cache_lifetime": "The event does not say how long its cache write lives. Upgrade Claude Code, or use the proxy.",
    "cache_storage": "The gateway stored a cache at Google, which is billed by the hour. Leave out `cache_control`.",
    "warm_up": f"It has no output, so it may have been a warm-up, which is free. {_SEE_THE_BILL}",
}
_ADVICE_FOR_STATUSES = {
    ("400", "413", "422"): "The provider turned the request down, so change the request.",
    ("401", "403"): "The provider refused the operator's key, or its access to this model.",
    ("402",): "The operator's account at the provider is out of credit.",
    ("404",): "The provider does not know this model or address. Check the deployment.",
    ("408", "504"): "It took too long. Stream the reply, or ask for less.",
    ("429",): "The provider's rate limit or quota was reached. Slow down, raise it, or give the name a fallback.",
    ("500", "502", "503", "529"): "The fault is the provider's. Try again, or give the name a fallback.",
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
    if cost.reason is Reason.FAILED:
        return Fix(_why_it_failed(call.error))
    if cost.reason is Reason.NO_USAGE and (advice := _why_no_usage(call)):
        return Fix(advice)
    return fix(cost.reason, call.model, call.resolved_model, tenant, cost.missing, traced=call.source == Source.TRACE)


def _why_it_failed(error: str | None) -> str:
    status = (error or "").partition(" ")[0]
    advice = next((advice for statuses, advice in _ADVICE_FOR_STATUSES.items() if status in statuses), None)
    cause = f"It failed with {error}." if error else "Its source did not say why it failed."
    return " ".join(filter(None, (cause, advice, "Providers seldom bill a failure.")))


def _why_no_usage(call: Evidence) -> str | None:
    if call.miscounted:
        return f"The reply's counts cannot be true, so nothing was priced from them. {_SEE_THE_BILL}"
    if call.guessed and call.outcome == Outcome.SUCCESS:
        return "The gateway had no counts from the provider, or its hook cannot tell. `aisoc-cost doctor` says which."
    if uncounted := call.beyond_counts:
        names = ", ".join(what.replace("_", " ") for what in uncounted)
        general = f"It may be billed for {names}, which this reply gives no way to count. {_SEE_THE_BILL}"
        return next(filter(None, map(_ADVICE_FOR_UNCOUNTED.get, uncounted)), general)
    return _ADVICE_FOR_APIS.get(call.api or "")


def _price_it(model: str, resolved_model: str, tenant: str, missing: Sequence[MissingRates], traced: bool) -> Fix:
    kinds = list(dict.fromkeys(kind for one in missing for kind in one.kinds))
    if UPSTREAM_CHARGE in kinds:
        return Fix(_ADVICE_FOR_UNCOUNTED[UPSTREAM_CHARGE])
    units = dict.fromkeys(KINDS[kind].rate if kind in KINDS else "for a unit that you name" for kind in kinds)
    what = f"Estimate past and future calls, in dollars {' or '.join(units)}"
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
        words += [f"--{kind.replace('_', '-')}", "USD"] if kind in MAIN_KINDS else ["--rate", f"{kind}=USD"]
        words += [] if kind in KINDS else ["--unit", f"{kind}=UNIT"]
    tier = [f"--service-tier={missing.service_tier}"] if missing.service_tier else []
    return shlex.join([*words, *tier, "--", missing.model])


def _entry(model: str, resolved_model: str) -> str:
    alias, name = (json.dumps(text, ensure_ascii=False) for text in (model, resolved_model))
    return f"- model_name: {alias}\n  litellm_params:\n    model: {name}"
