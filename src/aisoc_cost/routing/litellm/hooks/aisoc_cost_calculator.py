"""Prices a direct call with LiteLLM's own calculator, as a dry run of that call left it set up."""

import re
from contextvars import ContextVar
from typing import Any

import litellm
from aisoc_cost_hook import Json, wrap
from litellm.cost_calculator import cost_per_token
from litellm.llms.vertex_ai.gemini.vertex_and_google_ai_studio_gemini import VertexGeminiConfig
from litellm.responses.utils import ResponseAPILoggingUtils
from litellm.types.llms.openai import ResponsesAPIResponse
from litellm.types.utils import ModelResponse, Usage

MAX_SHORTCUTS = 64

_BESIDE_TOKENS = re.compile("tool|search|cost")
_lookups: ContextVar[list[tuple[Json, float]] | None] = ContextVar("aisoc_cost_lookups", default=None)


class Calculator:
    def __init__(self, logging: Any) -> None:
        self.provider: str = logging.model_call_details["custom_llm_provider"]
        self.model: str = logging.model
        self.own_rates: bool = logging.custom_pricing_for(None)
        self._logging = logging
        self._shortcuts: dict[tuple[str | None, ...], Json] = {}

    def price(self, model: str | None, tier: str | None, block: Json, tools: dict[str, int]) -> list[float]:
        """Dollars: the total, the total before any discount or margin, and tools' fees. Zeros if it has no price.

        `block` is the provider's usage block, and `tools` counts the billed items of a Responses reply by their type.
        """
        try:
            usage, kind = self._usage(block), (model, tier, block.get("service_tier"), block.get("trafficType"))
            only_tokens = not tools and not any(map(_BESIDE_TOKENS.search, block))
            if only_tokens and (arguments := self._shortcuts.get(kind)):
                counts = {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
                total = sum(cost_per_token(**arguments, **counts, usage_object=usage))
                return [total, total, 0]
            lookups: list[tuple[Json, float]] = []
            _lookups.set(lookups)
            self._logging.cost_breakdown = None
            total = self._logging.response_cost_calculator(self._reply(model, tier, usage, tools)) or 0
        except Exception:
            return [0, 0, 0]
        # Finding the model's entry takes most of the time. If the whole figure came from one, go straight to it again.
        if only_tokens and total and lookups and lookups[-1][1] == total and len(self._shortcuts) < MAX_SHORTCUTS:
            settled = lookups[-1][0].items()
            varying = ("_tokens", "usage_object", "response")
            self._shortcuts[kind] = {name: value for name, value in settled if value and not name.endswith(varying)}
        parts = self._logging.cost_breakdown or {}
        return [total, parts.get("original_cost") or total, parts.get("tool_usage_cost") or 0]

    def _usage(self, block: Json) -> Usage:
        if "prompt_tokens" in block:
            return Usage(**block)
        if "promptTokenCount" in block:
            return VertexGeminiConfig._calculate_usage({"usageMetadata": block})
        if self.provider == "anthropic" or "total_tokens" not in block:
            return litellm.AnthropicConfig().calculate_usage(block, None)
        return ResponseAPILoggingUtils.transform_response_api_usage_to_chat_usage(block)

    def _reply(self, model: str | None, tier: str | None, usage: Usage, tools: dict[str, int]) -> Any:
        facts = {"model": model or self.model, "usage": usage, "service_tier": tier}
        if not tools:
            return ModelResponse(**facts)
        item = {"status": "completed", "action": {"type": "search"}}
        output = [item | {"type": kind} for kind, count in tools.items() for _ in range(count)]
        return ResponsesAPIResponse.model_construct(**facts, output=output)


def _note_lookup(original: Any, *args: Any, **arguments: Any) -> Any:
    costs = original(*args, **arguments)
    if (lookups := _lookups.get()) is not None:
        lookups.append((arguments, sum(costs)))
    return costs


wrap("cost_calculator:cost_per_token", _note_lookup)
