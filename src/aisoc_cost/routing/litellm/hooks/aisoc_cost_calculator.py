"""Prices a direct call with LiteLLM's own calculator, from the counts that the proxy read in its reply."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import litellm
from litellm.litellm_core_utils.litellm_logging import Logging
from litellm.llms.openai.data_residency import infer_openai_data_residency
from litellm.types.llms.openai import ResponsesAPIResponse
from litellm.types.rerank import RerankResponse
from litellm.types.utils import ModelResponse, TranscriptionResponse, Usage

Json = dict[str, Any]

# LiteLLM's name for each kind of usage that it has a rate for.
_INPUT = {"input_audio": "audio_tokens", "input_image": "image_tokens", "input_video": "video_tokens"}
_OUTPUT = {"output_audio": "audio_tokens", "output_image": "image_tokens", "output_video": "video_tokens"}
_SEARCHES = ("web_searches", "web_search_previews", "grounded_prompts")


def price(asked: Json, counts: Json) -> tuple[float, float, float]:
    """Dollars: the total, the total before any discount or margin, and tools' fees. Zeros if it has no price."""
    logging, other = _logging(asked["model"]), counts.get("other", {})
    # Its own entry for one of Google's moving aliases has the rates of whichever model that once stood for.
    is_alias = asked["provider"] == "gemini" and asked["model"].endswith("-latest")
    model = (is_alias and asked["answered_by"]) or asked["model"]
    tier, *surcharges = (counts.get("service_tier") or "").split("+")
    searches = max(other.get(kind, 0) for kind in _SEARCHES)
    items = ["web_search_call"] * searches + ["file_search_call"] * other.get("storage_searches", 0)
    logging.cost_breakdown = None
    try:
        usage = _usage(counts, other, searches)
        # Anthropic's surcharges are read from the usage, and other providers' from the tier.
        if asked["provider"] == "anthropic":
            usage.speed = "fast" if "fast" in (tier, *surcharges) else None
            usage.inference_geo, tier = "us" if "us" in (tier, *surcharges) else None, tier.removeprefix("fast")
        facts = {"model": asked["answered_by"] or asked["model"], "usage": usage}
        output = [{"type": kind, "status": "completed"} for kind in items]
        reply = ResponsesAPIResponse.model_construct(**facts, output=output) if items else ModelResponse(**facts)
        call = {"completion_response": reply, "call_type": "completion"} if usage.total_tokens else _by_unit(other)
        total = litellm.completion_cost(
            **call,
            model=model,
            custom_llm_provider=asked["provider"],
            custom_pricing=asked["own_rates"],
            router_model_id=asked["id"],
            base_model=asked["base_model"],
            service_tier=tier or None,
            data_residency=infer_openai_data_residency(asked["provider"], asked["api_base"]),
            standard_built_in_tools_params={"web_search_options": asked},
            litellm_logging_obj=logging,
        )
    except Exception:  # This is how it says that it has no price.
        return 0, 0, 0
    parts = logging.cost_breakdown or {}
    if parts.get("original_cost") == 0:  # It has no rate for these counts, and the total is only a fixed margin.
        return 0, 0, 0
    return total, parts.get("original_cost") or total, parts.get("tool_usage_cost") or 0


def _by_unit(other: dict[str, int]) -> Json:
    """A call that has no tokens. Raises KeyError for a kind that the calculator cannot price from a count."""
    if "audio_seconds" in other:
        transcript = TranscriptionResponse(text="")
        transcript.duration = other["audio_seconds"]
        return {"completion_response": transcript, "call_type": "transcription"}
    if "input_characters" in other:
        return {"completion_response": None, "call_type": "speech", "prompt": "a" * other["input_characters"]}
    ranking = RerankResponse(meta={"billed_units": {"search_units": other["search_units"]}})
    return {"completion_response": ranking, "call_type": "rerank"}


def _usage(counts: Json, other: dict[str, int], searches: int) -> Usage:
    asked, answered = counts["input"], counts["output"] or 0
    read, written, for_an_hour = counts.get("cache_read", 0), counts.get("cache_write", 0), other.get("cache_write_1h")
    details: Json = {name: other[kind] for kind, name in _INPUT.items() if kind in other}
    details |= {"cached_tokens": read, "cache_creation_tokens": written, "web_search_requests": searches or None}
    if "cache_audio_read" in other:
        details["cached_tokens_details"] = {"audio_tokens": other["cache_audio_read"]}
    if for_an_hour:
        lifetimes = {"ephemeral_5m_input_tokens": written - for_an_hour, "ephemeral_1h_input_tokens": for_an_hour}
        details["cache_creation_token_details"] = lifetimes
    return Usage(
        prompt_tokens=asked,
        completion_tokens=answered,
        total_tokens=asked + answered,
        prompt_tokens_details=details,
        completion_tokens_details={name: other[kind] for kind, name in _OUTPUT.items() if kind in other} or None,
        server_tool_use={"web_search_requests": searches} if searches else None,
    )


@lru_cache(maxsize=256)
def _logging(model: str) -> Logging:
    """The calculator leaves the parts of its figure in one of these."""
    return Logging(model, None, False, "completion", datetime.now(UTC), "aisoc-cost", "aisoc-cost")
