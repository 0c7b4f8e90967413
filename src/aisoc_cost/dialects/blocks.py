"""A usage block that has been passed on without its reply, as by a gateway's hook, its callback or a trace."""

from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects import gemini, messages, openai_usage
from aisoc_cost.dialects.usage import Json


def read_usage(block: Json, model: str | None = None) -> Usage | None:
    """Its keys tell which API it is from. Raises ValueError for counts that cannot be true."""
    if "promptTokenCount" in block:
        return gemini.read_usage(block)
    if "prompt_tokens" in block or ("total_tokens" in block and "cache_read_input_tokens" not in block):
        return openai_usage.read_usage(block, model)
    return messages.read_usage(block)
