"""The usage blocks of the OpenAI, Anthropic and Gemini APIs, and their dialects, as one set of counts."""

import math
import re
from collections import Counter
from typing import Any

from aisoc_cost.cost.evidence import MAX_TOKENS
from aisoc_cost.cost.labels import is_text
from aisoc_cost.cost.usage import Usage

Json = dict[str, Any]

_STANDARD_TIERS = frozenset({"", "default", "standard", "auto", "on_demand", "global", "not_available"})
_REGIONAL_HOST = re.compile(r"(^|//)[\w-]+\.api\.openai\.com(?![\w.-])")
_NOTHING: Json = {}

# For each place in a usage block, the kind that a count there is billed as. None is for a count that is free, or that
# is read by name. A count that is not listed gets a kind of its own, which has no rate.
_TOOLS = {
    "web_search_requests": "web_searches",
    "code_execution_requests": "code_sessions",
    **dict.fromkeys(("web_fetch_requests", "tool_search_requests", "advisor_requests")),
}
_PLAIN = """text_tokens cached_tokens cache_write_tokens cache_creation_tokens reasoning_tokens thinking_tokens
    accepted_prediction_tokens rejected_prediction_tokens cached_text_tokens tool_use_tokens"""
_INPUT = {
    "audio_tokens": "input_audio",
    "image_tokens": "input_image",
    "video_tokens": "input_video",
    "web_search_requests": "web_searches",
    **dict.fromkeys(_PLAIN.split()),
}
_OUTPUT = {"audio_tokens": "output_audio", "image_tokens": "output_image", **dict.fromkeys(_PLAIN.split())}
_LIFETIMES = {
    "ephemeral_1h_input_tokens": "cache_write_1h",
    "ttl_12h_tokens": "cache_write_12h",
    **dict.fromkeys(("ephemeral_5m_input_tokens", "ttl_30m_tokens")),
}
_MAIN = """prompt_tokens completion_tokens input_tokens output_tokens total_tokens cache_read_input_tokens
    cache_creation_input_tokens prompt_cache_hit_tokens prompt_cache_miss_tokens num_cached_tokens"""
_TOP = {"num_server_side_tools_used": "server_tools", **dict.fromkeys(f"{_MAIN} {_PLAIN}".split())}
_COUNT_ENDINGS = ("_tokens", "_requests", "_calls", "_queries", "_used", "_seconds")


def name(value: Any) -> str | None:
    """A name from another program, if it is one that the ledger can hold."""
    return value if is_text(value) else None


def kind_name(text: object) -> str:
    """Another program's name for something billed, in the form that an operator can set a rate for."""
    return re.sub(r"^[^a-z]*", "", re.sub(r"[^a-z0-9]", "_", str(text)[:60].lower())) or "unknown"


def part(block: Json, key: str) -> Json:
    value = block.get(key)
    return value if isinstance(value, dict) else _NOTHING


def objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def service_tier(*names: object) -> str | None:
    """None for the standard tier. Two surcharges at once make a name that no price list has."""
    special = [tier for value in names if (tier := (name(value) or "").lower()) not in _STANDARD_TIERS]
    return "+".join(dict.fromkeys(special)) or None


def region(url: object) -> str | None:
    """A tier for a host that charges more than the list, which has only the global rate."""
    return "regional" if isinstance(url, str) and _REGIONAL_HOST.search(url) else None


def read_usage(block: Json, *tiers: object) -> Usage | None:
    """None when the block has no counts, or counts that cannot be right."""
    try:
        if "promptTokenCount" in block:
            usage = _gemini(block)
        elif "prompt_tokens" in block:
            usage = _openai(block, "prompt_tokens", "completion_tokens")
        elif "total_tokens" in block and "cache_read_input_tokens" not in block:
            usage = _openai(block, "input_tokens", "output_tokens")
        else:
            usage = _anthropic(block)
        if len(steps := objects(block.get("iterations"))) > 1:
            usage = _in_steps([_anthropic(step) for step in steps[:1_000]])
        usage.other |= _kinds(block, _TOP) | _kinds(part(block, "server_tool_use"), _TOOLS)
    except ValueError:
        return None
    if not usage.tokens or usage.input > MAX_TOKENS or (usage.output or 0) > MAX_TOKENS:
        return None
    if usage.cache_read > usage.input:
        # Nothing says which of the two counts was billed.
        usage.other["excess_cached_tokens"], usage.cache_read = usage.cache_read - usage.input, usage.input
    usage.cache_write = min(usage.cache_write, usage.input - usage.cache_read)
    usage.service_tier = service_tier(
        *tiers, usage.service_tier, block.get("service_tier"), block.get("speed"), block.get("inference_geo")
    )
    return usage


def _count(block: Json, key: str) -> int:
    value = block.get(key)
    if value is None:
        return 0
    if type(value) not in (int, float) or not 0 <= value <= 2 * MAX_TOKENS or value != int(value):
        raise ValueError(key)
    return int(value)


def _kinds(block: Json, known: dict[str, str | None]) -> dict[str, int]:
    """The counts that have a rate of their own, or that we do not recognise: unknown usage is not free."""
    found = {}
    for key, value in block.items():
        if value and type(value) in (int, float):
            kind = known[key] if key in known else kind_name(key) if key.endswith(_COUNT_ENDINGS) else None
            if kind and not key.startswith("_"):
                found[kind] = math.ceil(value) if 0 < value < 1_000_000 else _count(block, key)
    return found


def _openai(block: Json, input_key: str, output_key: str) -> Usage:
    asked, answered = _count(block, input_key), _count(block, output_key)
    usage = Usage(asked, answered)
    if details := part(block, f"{input_key}_details"):
        usage.cache_read = _count(details, "cached_tokens")
        usage.cache_write = _count(details, "cache_write_tokens") or _count(details, "cache_creation_tokens")
        lifetimes = part(details, "cache_write_tokens_details") or part(details, "cache_creation_token_details")
        usage.other = _kinds(details, _INPUT) | _kinds(lifetimes, _LIFETIMES)
        if cached_audio := _count(part(details, "cached_tokens_details"), "audio_tokens"):
            usage.other["cache_audio_read"] = cached_audio
    if details := part(block, f"{output_key}_details"):
        usage.other |= _kinds(details, _OUTPUT)
    if not usage.cache_read:
        cached = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")
        usage.cache_read = next((_count(block, key) for key in cached if block.get(key)), 0)
    # Only the total shows Mistral's audio input, and Gemini's and xAI's reasoning.
    if (unlisted := _count(block, "total_tokens") - asked - answered) > 0:
        if unlisted == usage.other.get("input_audio") or not (input_key in block or output_key in block):
            usage.input += unlisted
        else:
            usage.output = answered + unlisted
    return usage


def _anthropic(block: Json) -> Usage:
    read, written = _count(block, "cache_read_input_tokens"), _count(block, "cache_creation_input_tokens")
    asked, lifetimes = _count(block, "input_tokens") + read + written, _kinds(part(block, "cache_creation"), _LIFETIMES)
    model = name(block.get("model")) if "type" in block else None
    return Usage(asked, _count(block, "output_tokens"), read, written, lifetimes, model=model)


def _in_steps(steps: list[Usage]) -> Usage:
    """Anthropic's top-level counts leave out the steps that compact a context or ask another model."""
    return Usage(
        sum(step.input for step in steps),
        sum(step.output or 0 for step in steps),
        sum(step.cache_read for step in steps),
        sum(step.cache_write for step in steps),
        dict(sum((Counter(step.other) for step in steps), Counter())),
        steps=tuple(steps),
    )


_MODALITIES = {"IMAGE": "image", "VIDEO": "video", "AUDIO": "audio", "2": "image", "3": "video", "4": "audio"}
_MODAL_KINDS = {"promptTokensDetails": "input_{}", "candidatesTokensDetails": "output_{}"}


def _gemini(block: Json) -> Usage:
    usage = Usage(
        _count(block, "promptTokenCount") + _count(block, "toolUsePromptTokenCount"),
        _count(block, "candidatesTokenCount") + _count(block, "thoughtsTokenCount"),
        _count(block, "cachedContentTokenCount"),
    )
    for key, kind in _MODAL_KINDS.items():
        for detail in objects(block.get(key)):
            if modality := _MODALITIES.get(str(detail.get("modality"))):
                usage.other[kind.format(modality)] = _count(detail, "tokenCount")
    for detail in objects(block.get("cacheTokensDetails")):
        if _MODALITIES.get(str(detail.get("modality"))) == "audio":
            usage.other["cache_audio_read"] = _count(detail, "tokenCount")
    usage.other = {kind: count for kind, count in usage.other.items() if count}
    traffic = str(block.get("trafficType", "1"))
    usage.service_tier = service_tier(block.get("serviceTier"), traffic != "1" and traffic.removeprefix("ON_DEMAND_"))
    return usage
