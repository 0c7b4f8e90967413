"""Roles that the operator has pinned at a provider. Their calls go straight there, and the list prices them."""

import os

from aisoc_cost.cost.models import ALIAS_PREFIX, ROLES, SELF_HOSTED_PROVIDERS, concrete
from aisoc_cost.errors import UserError
from aisoc_cost.routing.providers import PROVIDERS, Target, variables
from aisoc_cost.settings import url_from, variables_under

PIN_PREFIX, URL_PREFIX = "AISOC_MODEL_PIN_", "AISOC_PROVIDER_URL_"


def from_environment() -> dict[str, Target]:
    """By alias."""
    urls = {name: url_from(f"{URL_PREFIX}{name.upper()}", url) for name, url in variables_under(URL_PREFIX).items()}
    for provider in urls.keys() - PROVIDERS.keys():
        raise UserError(f"{URL_PREFIX}{provider.upper()} names no provider. The providers are {', '.join(PROVIDERS)}.")
    return {f"{ALIAS_PREFIX}{role}": _pin(role, value, urls) for role, value in variables_under(PIN_PREFIX).items()}


def _pin(role: str, value: str, urls: dict[str, str]) -> Target:
    variable = f"{PIN_PREFIX}{role.upper()}"
    if role not in ROLES:
        raise UserError(f"{variable} names no role. The roles are {', '.join(ROLES)}.")
    provider, _, name = (concrete(value) or "").partition("/")
    provider = provider.lower().removesuffix("_chat")
    if provider not in PROVIDERS or not name:
        raise UserError(f"{variable} must be provider/model, with one of these providers: {', '.join(PROVIDERS)}.")
    url, path = urls.get(provider, PROVIDERS[provider].url), PROVIDERS[provider].path
    if url is None:
        raise UserError(f"{variable} needs its provider's address. Set {URL_PREFIX}{provider.upper()}.")
    key = os.environ.get(key_variable := variables(provider, "API_KEY")[-1], "").strip()
    if not key and provider not in (*SELF_HOSTED_PROVIDERS, *urls):
        raise UserError(f"{variable} needs its provider's key. Set {key_variable}.")
    return Target(provider, name, url.removesuffix(f"{path}/openai").removesuffix(path) + path, key, variable)
