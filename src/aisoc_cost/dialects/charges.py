"""What a reply says that a call cost: the provider's own charge, and the gateway's figure."""

import re
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from aisoc_cost.cost.evidence import Report
from aisoc_cost.cost.models import concrete, is_moving_alias, split
from aisoc_cost.cost.money import NanoUsd, reported_nano
from aisoc_cost.cost.usage import UPSTREAM_CHARGE
from aisoc_cost.dialects.raw_json import Fields
from aisoc_cost.dialects.usage import Json, name, part

# The total, then the total before a discount or margin. Other headers share their prefix, and none is a total.
COST_HEADERS = ("x-litellm-response-cost", "x-litellm-response-cost-original")
TOOL_COST_HEADER = "x-litellm-response-cost-tool-usage"
# Where our hook in the gateway leaves its notes: under this key of a usage block or a record, or in this header.
HOOK_KEY, HOOK_HEADER = "aisoc_cost", "x-aisoc-hook"

_CACHE_CONTROL = re.compile(rb'"cache_control"\s*:')


def hook_notes(headers: Mapping[str, str], block: Json) -> Json:
    try:
        return part(block, HOOK_KEY) or msgspec.json.decode(headers.get(HOOK_HEADER, "{}"), type=Json)
    except (ValueError, RecursionError):
        return {}


def gateway_report(total: object, original: object = None, tools: object = None) -> Report | None:
    if total is None and original is None:
        return None
    before = reported_nano(original) or None
    nano = reported_nano(total) or before
    return Report(nano, None if before == nano else before, reported_nano(tools)) if nano else None


def header_report(headers: Mapping[str, str]) -> Report | None:
    return gateway_report(*map(headers.get, (*COST_HEADERS, TOOL_COST_HEADER)))


def stated_charge(block: Json) -> NanoUsd | None:
    """The charge that a usage block states, if it states one."""
    cost = block.get("cost")
    if type(ticks := block.get("cost_in_usd_ticks")) is int and 0 < ticks < 2**63:
        return reported_nano(ticks / 1e10)
    nano = reported_nano(cost.get("total_cost", cost.get("usd")) if isinstance(cost, dict) else cost)
    if nano is not None and block.get("is_byok"):
        # OpenRouter's own charge is then only its fee; the provider bills the rest.
        upstream = reported_nano(part(block, "cost_details").get("upstream_inference_cost"))
        return None if upstream is None else nano + upstream
    return nano


def best_report(gateway: Report | None, block: Json, notes: Json, *, from_provider: bool = False) -> Report | None:
    """The provider's own charge outranks the gateway's sum, unless that is at rates that the operator has set.

    A gateway writes its figure into a stream's usage block too, as a bare `cost`.
    """
    block, from_provider = (notes["usage"], True) if notes and part(notes, "usage") else (block, from_provider)
    if gateway and notes.get("own_rates"):
        return replace(gateway, own_rates=True)
    if "cost" not in block and "cost_in_usd_ticks" not in block:
        return gateway
    is_providers = "is_byok" in block or block.get("cost_in_usd_ticks") or isinstance(block.get("cost"), dict)
    stated = stated_charge(block) if from_provider or is_providers else None
    # Only OpenRouter and its like mean it when they state a zero.
    if stated or (stated == 0 and block.get("is_byok") is False):
        agrees = gateway and (gateway.original_nano or gateway.nano) == stated
        return replace(gateway, by_provider=True) if gateway and agrees else Report(stated, by_provider=True)
    return gateway


def is_guess(notes: Json, *, streamed: bool) -> bool:
    """A hook that cannot watch the gateway's counting cannot tell a stream's true counts from made-up ones."""
    return bool(notes.get("guessed") or (streamed and notes.get("unwatched")))


def behind_alias(routed: str | None, named: object, report: Report | None) -> tuple[str | None, Report | None]:
    """A gateway prices a provider's moving alias as what it once stood for. The model that answered outranks that."""
    if not (routed and is_moving_alias(routed) and (model := name(named))) or not model.startswith("gemini-"):
        return routed, report
    return concrete(model, routed.partition("/")[0]), report if report and report.own_rates else None


def unseen_charges(report: Report | None, model: str | None) -> tuple[str, ...]:
    """In a stream, a gateway drops OpenRouter's note that the operator's own provider key was billed as well."""
    is_whole = report is not None and (report.by_provider or report.own_rates)
    return (UPSTREAM_CHARGE,) if model and split(model)[0] == "openrouter" and not is_whole else ()


def added_by_deployment(notes: Json) -> tuple[str, ...]:
    """What a gateway's deployment adds to a request, which is billed and which no reply counts."""
    return ("guardrail",) if notes.get("guardrail") else ()


def makes_stored_cache(model: str, asked: Fields) -> bool:
    """LiteLLM turns `cache_control` into a cache at Gemini, whose storage is billed by the hour."""
    provider, own_name = split(model)
    prompt = (memoryview(asked[key]) for key in ("messages", "system", "input", "tools") if key in asked)
    return provider == "google" and "gemini" in own_name and any(map(_CACHE_CONTROL.search, prompt))
