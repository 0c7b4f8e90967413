"""The usage block that OpenAI's APIs share, with what other providers and gateways have added to it."""

import re

from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects.usage import UNLISTED, Json, Known, checked, count, kinds, part, read_by_name, service_tier

LIFETIMES: Known = {
    "ephemeral_1h_input_tokens": "cache_write_1h",
    "ttl_12h_tokens": "cache_write_12h",
    **read_by_name("ephemeral_5m_input_tokens ttl_30m_tokens"),
}
SERVER_TOOLS: Known = {
    "web_search_requests": "web_searches",
    "code_execution_requests": "code_sessions",
    **read_by_name("web_fetch_requests tool_search_requests advisor_requests"),
}
_INPUT: Known = {
    "audio_tokens": "input_audio",
    "image_tokens": "input_image",
    "video_tokens": "input_video",
    "web_search_requests": "web_searches",
    "cached_tokens_details": {"audio_tokens": "cache_audio_read", **read_by_name("text_tokens image_tokens")},
    **dict.fromkeys(("cache_write_tokens_details", "cache_creation_token_details"), LIFETIMES),
    **read_by_name("text_tokens cached_tokens cache_write_tokens cache_creation_tokens cached_text_tokens"),
    "tool_use_tokens": None,
}
_OUTPUT: Known = {
    "audio_tokens": "output_audio",
    "image_tokens": "output_image",
    **read_by_name(
        "text_tokens reasoning_tokens thinking_tokens accepted_prediction_tokens rejected_prediction_tokens"
    ),
}
_CACHE_READS = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens")
_BLOCK: Known = {
    **dict.fromkeys(("prompt_tokens_details", "input_tokens_details", "input_token_details"), _INPUT),
    **dict.fromkeys(("completion_tokens_details", "output_tokens_details"), _OUTPUT),
    "server_tool_use": SERVER_TOOLS,
    "image_tokens": "input_image",
    "num_server_side_tools_used": "server_tools",
    **dict.fromkeys(_CACHE_READS),
    **read_by_name("prompt_tokens completion_tokens input_tokens output_tokens total_tokens reasoning_tokens"),
    **read_by_name("cache_creation_input_tokens prompt_cache_miss_tokens context_details"),
}
_THINKS_OUTSIDE_THE_OUTPUT = re.compile("gemini|grok")


def read_usage(block: Json, model: str | None) -> Usage | None:
    """`model` is for `allow_for_total`. Raises ValueError for counts that cannot be true."""
    is_chat = "prompt_tokens" in block
    input_key, output_key = ("prompt_tokens", "completion_tokens") if is_chat else ("input_tokens", "output_tokens")
    asked, answered = count(block, input_key), count(block, output_key)
    usage = Usage(asked, answered, other=kinds(block, _BLOCK))
    if any((details := part(block, f"{input_key}_details")).values()):
        usage.cache_read = count(details, "cached_tokens")
        usage.cache_write = count(details, "cache_write_tokens") or count(details, "cache_creation_tokens")
    if not usage.cache_read and (key := next(filter(block.get, _CACHE_READS), None)):
        usage.cache_read = count(block, key)
    usage.cache_write = usage.cache_write or count(block, "cache_creation_input_tokens")
    if input_key in block or output_key in block:
        allow_for_total(usage, count(block, "total_tokens"), model)
    else:
        usage.input = count(block, "total_tokens")  # Voyage states nothing else.
    if answered and not usage.input:
        raise ValueError("output with no input")
    usage.service_tier = service_tier(block.get("service_tier"), block.get("speed"), block.get("inference_geo"))
    return checked(usage)


def allow_for_total(usage: Usage, total: int, model: str | None) -> None:
    """If the stated total exceeds its parts, add the excess to the count that this provider is known to leave short."""
    if (unlisted := total - usage.tokens) <= 0:
        return
    if unlisted == usage.other.get("input_audio"):  # Mistral leaves audio out of the input.
        usage.input += unlisted
    elif model and _THINKS_OUTSIDE_THE_OUTPUT.search(model):
        usage.output = (usage.output or 0) + unlisted
    else:
        usage.other[UNLISTED] = unlisted
