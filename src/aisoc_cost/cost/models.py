"""Model names. A concrete model is written `provider/name`; an alias is only ever a name that was asked for."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

ROLES = ("triage", "recon", "investigation", "copilot", "summary", "report", "nl", "hunt", "detection")
ALIAS_PREFIX = "aisoc-"
SHORTEST_AUDIO_AT_GROQ = 10

SELF_HOSTED_PROVIDERS = frozenset(
    {"ollama", "ollama_chat", "hosted_vllm", "vllm", "lm_studio", "llamafile", "triton"}
    | {"xinference", "oobabooga", "infinity", "lemonade", "docker_model_runner"}
)

# Other spellings of a provider, mostly LiteLLM's prefixes, to the id that the price list uses.
_VENDORS = {
    "azure_ai": "azure",
    "azure_text": "azure",
    "bedrock": "aws",
    "bedrock_converse": "aws",
    "cohere_chat": "cohere",
    "fireworks_ai": "fireworks",
    "gemini": "google",
    "moonshot": "moonshotai",
    "ollama_chat": "ollama",
    "text-completion-openai": "openai",
    "together_ai": "together",
    "vertex_ai": "google",
    "vertex_ai_beta": "google",
    "voyage": "voyageai",
    "xai": "x-ai",
}

# Closed models have one maker, so their name alone settles the provider. Open weights have many.
_CLOSED = re.compile(
    r"(?P<openai>gpt-(?!oss)|chatgpt-|o\d(-|$)|text-embedding-(3|ada)|whisper-1$|tts-1|dall-e-|omni-moderation-)"
    r"|(?P<anthropic>claude-)|(?P<gemini>gemini-)|(?P<xai>grok-)",
    re.IGNORECASE,
)

_ROUTER = re.compile("model[-_]router", re.IGNORECASE)


def is_alias(model: str) -> bool:
    return model.rpartition("/")[2].lower().startswith(ALIAS_PREFIX)


def is_moving_alias(model: str) -> bool:
    """A provider's name for whichever of its models is newest, with that model's price."""
    return model.endswith("-latest") and split(model)[0] == "google"


def is_free(model: str) -> bool:
    """Its provider documents that it charges nothing for it."""
    provider, name = split(model)
    return provider == "openai" and name.startswith(("omni-moderation", "text-moderation"))


def billed_seconds(model: str | None, seconds: int) -> int:
    return max(seconds, SHORTEST_AUDIO_AT_GROQ) if seconds and split(model or "")[0] == "groq" else seconds


def billed_by_grounded_prompt(model: str) -> bool:
    """Later Gemini models are billed for each distinct query instead."""
    return "gemini-1." in model or "gemini-2." in model


@lru_cache(maxsize=4096)
def hidden_charges(asked: str, model: str | None) -> tuple[str, ...]:
    """What every call to a model is billed for, beyond what its reply counts."""
    provider, name = split(model or "")
    if provider == "azure" and _ROUTER.search(f"{asked} {name}"):
        return ("model_router",)
    return ("compound_system",) if provider == "groq" and "compound" in name else ()


def vendor(provider: str) -> str:
    return _VENDORS.get(provider.lower(), provider.lower())


@lru_cache(maxsize=4096)
def split(model: str) -> tuple[str, str]:
    """The vendor (empty if the name gives none) and the model's own name, both in lower case."""
    provider, slash, name = model.lower().partition("/")
    return (vendor(provider), name) if slash else ("", provider)


@lru_cache(maxsize=4096)
def concrete(name: str | None, provider: str | None = None) -> str | None:
    """`provider/name` as far as the provider is known, or None if `name` names no model."""
    if not name or is_alias(name):
        return None
    if provider:
        return name if split(name)[0] == vendor(provider) else f"{provider.lower()}/{name}"
    if "/" not in name and (maker := _CLOSED.match(name)):
        return f"{maker.lastgroup}/{name}"
    return name


@lru_cache(maxsize=4096)
def runs_on_own_hardware(model: str) -> bool:
    provider, name = split(model)
    return provider in SELF_HOSTED_PROVIDERS and not name.endswith("cloud")


class SelfHosted:
    """The models that the operator has declared self-hosted, as globs over `provider/name` or the bare name."""

    def __init__(self, globs: Iterable[str] = ()) -> None:
        self._globs = [glob.lower() for glob in globs]
        self.declared = lru_cache(maxsize=4096)(self._declared)

    def _declared(self, model: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in self._globs for name in (model.lower(), split(model)[1]))

    def __contains__(self, model: str | None) -> bool:
        return model is not None and (runs_on_own_hardware(model) or self.declared(model))
