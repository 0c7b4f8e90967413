"""A usage block that has been passed on without its reply, as by a gateway's hook, its callback or a trace."""

import msgspec

from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects import gemini, messages, openai_usage
from aisoc_cost.dialects.usage import Json, name, part

_IN_ANTHROPICS_BLOCK = frozenset({"web_searches", "web_fetch", "advisor"})


def read_usage(block: Json, model: str | None = None) -> Usage | None:
    """Its keys tell which API it is from. Raises ValueError for counts that cannot be true."""
    if "promptTokenCount" in block:
        return gemini.read_usage(block, model)
    return messages.read_usage(block) if _is_anthropics(block) else openai_usage.read_usage(block, model)


def from_hook(notes: Json, model: str | None) -> Usage | None:
    """The provider's own counts, if the hook has passed them on. Raises ValueError for those that cannot be true."""
    block = part(notes, "usage")
    if "promptTokenCount" in block:
        grounding = msgspec.convert(part(notes, "grounding"), gemini.Grounding)
        return gemini.read_usage(block, name(notes.get("model")) or model, grounding)
    return read_usage(block, model_for_totals(model)) if block else None


def counted_by_hook(notes: Json) -> frozenset[str]:
    """The provider's tools whose uses its notes show, or that cost only their tokens."""
    block = part(notes, "usage")
    if "promptTokenCount" in block:
        return gemini.TOOLS
    return _IN_ANTHROPICS_BLOCK if block and _is_anthropics(block) else frozenset()


def model_for_totals(model: str | None) -> str | None:
    """The model to give `allow_for_total`. Only for xAI does a gateway price reasoning that the output leaves out."""
    return model if model and model.startswith("xai/") else None


def states_tier(notes: Json) -> bool:
    return any(part(notes, "usage").get(key) for key in ("service_tier", "serviceTier", "trafficType"))


def _is_anthropics(block: Json) -> bool:
    return "prompt_tokens" not in block and ("total_tokens" not in block or "cache_read_input_tokens" in block)
