"""The usage blocks of the OpenAI, Anthropic and Gemini APIs, and their dialects, as one set of counts."""

from collections import Counter
from typing import Any

import msgspec

from aisoc_cost.cost.evidence import MAX_ID_LENGTH, MAX_TOKENS
from aisoc_cost.cost.money import NanoUsd, reported_nano

Json = dict[str, Any]

_STANDARD_TIERS = frozenset({"", "default", "standard", "auto", "on_demand", "global", "not_available"})
_NOTHING: Json = {}


class Usage(msgspec.Struct):
    input: int
    """Cached tokens included."""
    output: int
    """Reasoning included."""
    cache_read: int = 0
    cache_write: int = 0
    other: dict[str, int] = {}
    """Parts of the counts above, and uses of tools, that have rates of their own."""
    service_tier: str | None = None

    def fields(self) -> Json:
        """As the fields of a call's evidence."""
        return {
            "input_tokens": self.input,
            "output_tokens": self.output,
            "cache_read_tokens": self.cache_read,
            "cache_write_tokens": self.cache_write,
            "other_usage": encode_other(self.other),
            "service_tier": self.service_tier,
        }


def encode_other(counts: dict[str, int]) -> str | None:
    used = {kind: count for kind, count in counts.items() if count}
    return msgspec.json.encode(used, order="sorted").decode() if used else None


def name(value: object) -> str | None:
    """A name from another program, if it is one that the ledger can hold."""
    return value if isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and "\0" not in value else None


def part(block: Json, key: str) -> Json:
    value = block.get(key)
    return value if isinstance(value, dict) else _NOTHING


def objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def service_tier(*names: object) -> str | None:
    """None for the standard tier. Two surcharges at once make a name that no price list has."""
    special = [tier for value in names if (tier := (name(value) or "").lower()) not in _STANDARD_TIERS]
    return "+".join(dict.fromkeys(special)) or None


def read_usage(block: Json, tier: object = None) -> Usage | None:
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
    except ValueError:
        return None
    if not (usage.input or usage.output) or usage.input > MAX_TOKENS or usage.output > MAX_TOKENS:
        return None
    usage.cache_read = min(usage.cache_read, usage.input)
    usage.cache_write = min(usage.cache_write, usage.input - usage.cache_read)
    usage.service_tier = service_tier(
        tier, usage.service_tier, block.get("service_tier"), block.get("speed"), block.get("inference_geo")
    )
    return usage


def read_cost(block: Json) -> NanoUsd | None:
    """The charge that a usage block states, if it states one."""
    cost = block.get("cost")
    if cost is None:
        ticks = block.get("cost_in_usd_ticks")
        return reported_nano(ticks / 1e10) if type(ticks) is int and 0 < ticks < 2**63 else None
    nano = reported_nano(cost.get("total_cost") if isinstance(cost, dict) else cost)
    if nano is not None and block.get("is_byok"):
        # OpenRouter's own charge is then only its fee; the provider bills the rest.
        upstream = reported_nano(part(block, "cost_details").get("upstream_inference_cost"))
        return None if upstream is None else nano + upstream
    return nano


def _count(block: Json, key: str) -> int:
    value = block.get(key)
    if value is None:
        return 0
    if type(value) not in (int, float) or not 0 <= value <= 2 * MAX_TOKENS or value != int(value):
        raise ValueError(key)
    return int(value)


def _openai(block: Json, input_key: str, output_key: str) -> Usage:
    usage = Usage(_count(block, input_key), _count(block, output_key))
    if asked := part(block, f"{input_key}_details"):
        usage.cache_read = _count(asked, "cached_tokens")
        usage.cache_write = _count(asked, "cache_write_tokens") or _count(asked, "cache_creation_tokens")
        usage.other = {
            "input_audio": _count(asked, "audio_tokens"),
            "input_image": _count(asked, "image_tokens"),
            "cache_write_1h": _count(part(asked, "cache_creation_token_details"), "ephemeral_1h_input_tokens"),
        }
    if answered := part(block, f"{output_key}_details"):
        usage.other["output_audio"] = _count(answered, "audio_tokens")
        usage.other["output_image"] = _count(answered, "image_tokens")
    if tools := part(block, "server_tool_use"):
        usage.other["web_searches"] = _count(tools, "web_search_requests")
    if not usage.cache_read:
        usage.cache_read = _count(block, "prompt_cache_hit_tokens") or _count(block, "num_cached_tokens")
    # Only the total shows Mistral's audio input, and Gemini's and xAI's reasoning.
    if (unlisted := _count(block, "total_tokens") - usage.input - usage.output) > 0:
        if unlisted == usage.other.get("input_audio") or not (input_key in block or output_key in block):
            usage.input += unlisted
        else:
            usage.output += unlisted
    return usage


def _anthropic(block: Json) -> Usage:
    usage = Usage(0, 0)
    other = Counter({"web_searches": _count(part(block, "server_tool_use"), "web_search_requests")})
    for step in objects(block.get("iterations")) or [block]:
        read, written = _count(step, "cache_read_input_tokens"), _count(step, "cache_creation_input_tokens")
        usage.input += _count(step, "input_tokens") + read + written
        usage.output += _count(step, "output_tokens")
        usage.cache_read += read
        usage.cache_write += written
        other["cache_write_1h"] += _count(part(step, "cache_creation"), "ephemeral_1h_input_tokens")
        other["steps_on_another_model"] += "model" in step
    usage.other = dict(other)
    return usage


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
    traffic = str(block.get("trafficType", "1"))
    usage.service_tier = service_tier(block.get("serviceTier"), traffic != "1" and traffic.removeprefix("ON_DEMAND_"))
    return usage
