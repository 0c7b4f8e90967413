"""Who is at the other end of a request. A list price belongs to a host, not to whatever calls itself gpt-4o."""

import re
from functools import lru_cache

OLLAMA_PORT = 11434

_HOSTS = {
    r"([\w-]+\.)?api\.openai\.com": "openai",
    r"api\.anthropic\.com": "anthropic",
    r"generativelanguage\.googleapis\.com": "gemini",
    r"([\w-]+-)?aiplatform\.([\w-]+\.)*googleapis\.com": "vertex_ai",
    r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com": "azure",
    r"bedrock-(runtime|mantle)\.[\w-]+\.(amazonaws\.com|api\.aws)": "bedrock",
    r"(api\.)?openrouter\.ai": "openrouter",
    r"api\.groq\.com": "groq",
    r"api\.mistral\.ai": "mistral",
    r"api\.deepseek\.com": "deepseek",
    r"api\.x\.ai": "xai",
    r"api\.together\.(xyz|ai)": "together_ai",
    r"api\.fireworks\.ai": "fireworks_ai",
    r"api\.cerebras\.ai": "cerebras",
    r"api\.cohere\.(ai|com)": "cohere",
    r"api\.perplexity\.ai": "perplexity",
    r"api\.moonshot\.ai": "moonshot",
    r"api\.voyageai\.com": "voyage",
    # Not `ollama`, which means one's own hardware.
    r"(api\.)?ollama\.com": "ollama.com",
}


@lru_cache(maxsize=256)
def known(host: str) -> str | None:
    """The provider whose own host this is."""
    return next((provider for pattern, provider in _HOSTS.items() if re.fullmatch(pattern, host)), None)


def unknown(scheme: str, host: str, port: int | None) -> str:
    """The name for any other host. It has a dot or a port, so that a container called `openai` is not OpenAI."""
    if port == OLLAMA_PORT:
        return "ollama"
    return host if port is None and "." in host else f"{host}:{port or (443 if scheme == 'https' else 80)}"
