"""Roles that the operator has pinned at a provider. Their calls go straight there, past the gateway."""

import os

from msgspec import Struct

from aisoc_cost.cost.models import ALIAS_PREFIX, ROLES, concrete
from aisoc_cost.dialects import chat, embeddings, gemini, messages, responses
from aisoc_cost.dialects.api import Api
from aisoc_cost.errors import UserError
from aisoc_cost.settings import url_from, variables_under

CHAT, RESPONSES, MESSAGES, EMBEDDINGS = chat.API, responses.API, messages.API, embeddings.API
PIN_PREFIX, URL_PREFIX = "AISOC_MODEL_PIN_", "AISOC_PROVIDER_URL_"

_OPENAI = (CHAT, RESPONSES, EMBEDDINGS)
# Each provider's base URL as its own SDK takes it, the path below that, its key's variable, and the APIs it speaks.
PROVIDERS: dict[str, tuple[str | None, str, str | None, tuple[Api, ...]]] = {
    "openai": ("https://api.openai.com/v1", "", "OPENAI_API_KEY", _OPENAI),
    "anthropic": ("https://api.anthropic.com", "/v1", "ANTHROPIC_API_KEY", (MESSAGES,)),
    "azure": (None, "/openai/v1", "AZURE_OPENAI_API_KEY", _OPENAI),
    "gemini": ("https://generativelanguage.googleapis.com", "/v1beta/openai", "GEMINI_API_KEY", (CHAT, EMBEDDINGS)),
    "groq": ("https://api.groq.com", "/openai/v1", "GROQ_API_KEY", (CHAT, RESPONSES)),
    "mistral": ("https://api.mistral.ai", "/v1", "MISTRAL_API_KEY", (CHAT, EMBEDDINGS)),
    "deepseek": ("https://api.deepseek.com", "", "DEEPSEEK_API_KEY", (CHAT, RESPONSES)),
    "openrouter": ("https://openrouter.ai/api/v1", "", "OPENROUTER_API_KEY", _OPENAI),
    "xai": ("https://api.x.ai/v1", "", "XAI_API_KEY", (CHAT, RESPONSES)),
    "ollama": ("http://127.0.0.1:11434", "/v1", None, (*_OPENAI, MESSAGES)),
    "hosted_vllm": (None, "", None, (*_OPENAI, MESSAGES)),
    "lm_studio": ("http://127.0.0.1:1234/v1", "", None, _OPENAI),
}


class Pin(Struct, frozen=True):
    variable: str
    provider: str
    name: str
    addresses: dict[Api, tuple[str, dict[str, str]]]
    """The base URL and the headers for each API that the provider speaks."""

    @property
    def model(self) -> str:
        return f"{self.provider}/{self.name}"


def from_environment() -> dict[str, Pin]:
    """By alias."""
    urls = {name: url_from(f"{URL_PREFIX}{name.upper()}", url) for name, url in variables_under(URL_PREFIX).items()}
    for provider in urls.keys() - PROVIDERS.keys():
        raise UserError(f"{URL_PREFIX}{provider.upper()} names no provider. The providers are {', '.join(PROVIDERS)}.")
    return {f"{ALIAS_PREFIX}{role}": _pin(role, value, urls) for role, value in variables_under(PIN_PREFIX).items()}


def _pin(role: str, value: str, urls: dict[str, str]) -> Pin:
    variable = f"{PIN_PREFIX}{role.upper()}"
    if role not in ROLES:
        raise UserError(f"{variable} names no role. The roles are {', '.join(ROLES)}.")
    provider, _, name = (concrete(value) or "").partition("/")
    provider = provider.lower().removesuffix("_chat")
    if provider not in PROVIDERS or not name:
        raise UserError(f"{variable} must be provider/model, with one of these providers: {', '.join(PROVIDERS)}.")
    default_url, path, key_variable, apis = PROVIDERS[provider]
    url = urls.get(provider, default_url)
    if url is None:
        raise UserError(f"{variable} needs its provider's address. Set {URL_PREFIX}{provider.upper()}.")
    key = os.environ.get(key_variable or f"{provider.upper()}_API_KEY", "").strip()
    if key_variable and not key and provider not in urls:
        raise UserError(f"{variable} needs its provider's key. Set {key_variable}.")
    url = url.removesuffix(path)
    headers = {"x-api-key": key} if provider == "anthropic" else {"authorization": f"Bearer {key}"}
    addresses = dict.fromkeys(apis, (url + path, headers if key else {}))
    if MESSAGES in apis:
        addresses[MESSAGES] = (url + path, addresses[MESSAGES][1] | {"anthropic-version": "2023-06-01"})
    if provider == "gemini":
        addresses[gemini.API] = (url + gemini.API.version, {"x-goog-api-key": key} if key else {})
    return Pin(variable, provider, name, addresses)
