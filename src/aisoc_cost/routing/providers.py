"""The providers that the proxy can call by itself, and how to address a model at one."""

import re
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec import Struct

from aisoc_cost.cost.models import concrete
from aisoc_cost.dialects import (
    chat,
    completions,
    embeddings,
    gemini,
    images,
    messages,
    moderations,
    rerank,
    responses,
    speech,
    transcriptions,
)
from aisoc_cost.dialects.api import Api

CHAT, RESPONSES, MESSAGES, EMBEDDINGS, GEMINI = chat.API, responses.API, messages.API, embeddings.API, gemini.API
COMPLETIONS, IMAGES, MODERATIONS, SPEECH = completions.API, images.API, moderations.API, speech.API
TRANSCRIPTIONS, RERANK = transcriptions.API, (rerank.V2, rerank.V1)
_OPENAI = (CHAT, RESPONSES, EMBEDDINGS, COMPLETIONS)
_MEDIA = (IMAGES, TRANSCRIPTIONS, SPEECH)


class Provider(NamedTuple):
    url: str | None
    """Its base URL, as its own SDK takes it."""
    path: str = ""
    """What lies between that URL and an API's paths."""
    apis: tuple[Api, ...] = (CHAT,)
    variables: tuple[str, ...] = ()
    """What stands before `_API_KEY` and `_API_BASE`, where that is not its name, in the order that LiteLLM looks."""


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "", (*_OPENAI, *_MEDIA, MODERATIONS)),
    "anthropic": Provider("https://api.anthropic.com", "/v1", (MESSAGES,)),
    "azure": Provider(None, "/openai/v1", (*_OPENAI, *_MEDIA), ("AZURE", "AZURE_OPENAI")),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com", "/v1beta", (CHAT, EMBEDDINGS, GEMINI), ("GOOGLE", "GEMINI")
    ),
    "groq": Provider("https://api.groq.com", "/openai/v1", (CHAT, RESPONSES, TRANSCRIPTIONS, SPEECH)),
    "mistral": Provider(
        "https://api.mistral.ai", "/v1", (CHAT, EMBEDDINGS, TRANSCRIPTIONS, MODERATIONS), ("MISTRAL_AZURE", "MISTRAL")
    ),
    "deepseek": Provider("https://api.deepseek.com", "", (CHAT, RESPONSES)),
    "openrouter": Provider("https://openrouter.ai/api/v1", "", (*_OPENAI, *RERANK)),
    "xai": Provider("https://api.x.ai/v1", "", (CHAT, RESPONSES, IMAGES)),
    "cohere": Provider("https://api.cohere.com", "", RERANK, ("COHERE", "CO")),
    "cerebras": Provider("https://api.cerebras.ai/v1"),
    "deepinfra": Provider("https://api.deepinfra.com/v1/openai"),
    "moonshot": Provider("https://api.moonshot.ai/v1"),
    "nebius": Provider("https://api.studio.nebius.ai/v1"),
    "novita": Provider("https://api.novita.ai/v3/openai"),
    "nvidia_nim": Provider("https://integrate.api.nvidia.com/v1"),
    "perplexity": Provider("https://api.perplexity.ai", variables=("PERPLEXITYAI", "PERPLEXITY")),
    "sambanova": Provider("https://api.sambanova.ai/v1"),
    "together_ai": Provider("https://api.together.ai/v1", "", (CHAT, *_MEDIA, *RERANK), ("TOGETHER", "TOGETHER_AI")),
    "ollama": Provider("http://127.0.0.1:11434", "/v1", (*_OPENAI, MESSAGES)),
    "hosted_vllm": Provider(None, "", (*_OPENAI, MESSAGES, *_MEDIA, *RERANK)),
    "lm_studio": Provider("http://127.0.0.1:1234/v1", "", _OPENAI),
    "llamafile": Provider("http://127.0.0.1:8080/v1"),
}
# LiteLLM gives these chat's output limit by its older name.
TAKE_MAX_TOKENS = ("groq", "mistral", "xai", "cerebras", "deepinfra", "moonshot", "nebius", "nvidia_nim", "sambanova")
_KEY_HEADERS = {"anthropic": "x-api-key", "azure": "api-key"}


class Target(Struct, frozen=True, eq=False, dict=True):
    """One model at one provider's account, which a pin or a deployment names."""

    provider: str
    name: str
    """The provider's name for the model."""
    base: str
    """The URL that an API's paths follow."""
    key: str
    pinned_by: str | None = None
    """The pin's variable. The fields below are a deployment's."""
    serves: str = ""
    """The name that callers use."""
    api_version: str | None = None
    """Azure's, if it is one of the dated ones."""
    extra_headers: dict[str, str] = {}
    defaults: dict[str, Any] = {}
    dropped: list[str] | None = None
    """None unless the gateway drops parameters for it. Then, those that it always drops."""
    pricing: dict[str, Any] = {}
    """What the gateway's calculator needs to know of it."""
    fallbacks: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why the gateway has to see its calls, if it does."""

    @cached_property
    def model(self) -> str:
        return concrete(self.name, self.provider) or f"{self.provider}/{self.name}"

    def url(self, api: Api, path: str) -> str:
        if self.api_version:
            place = "" if api is RESPONSES else f"/deployments/{quote(self.name, safe='')}"
            return f"{self.base.removesuffix('/v1')}{place}{path}{'?&'['?' in path]}api-version={self.api_version}"
        if self.provider == "cohere":
            return re.sub(r"/v[12](/rerank)?$", "", self.base) + api.version + path
        if self.provider == "deepseek" and api is not CHAT:
            return self.base.removesuffix("/beta") + path
        return f"{self.base}/openai{path}" if self.provider == "gemini" and api is not GEMINI else self.base + path

    def headers(self, api: Api, callers: dict[str, str]) -> dict[str, str]:
        headers = dict(callers)
        if api is MESSAGES:
            headers.setdefault("anthropic-version", "2023-06-01")
        if self.key:
            name = "x-goog-api-key" if api is GEMINI else _KEY_HEADERS.get(self.provider)
            headers[name or "authorization"] = self.key if name else f"Bearer {self.key}"
        for name, value in self.extra_headers.items():
            headers[name] = f"{headers[name]},{value}" if name == "anthropic-beta" and name in callers else value
        return headers


def variables(provider: str, ending: str) -> list[str]:
    return [f"{start}_{ending}" for start in PROVIDERS[provider].variables or (provider.upper(),)]
