"""Which calls may skip the bundled gateway, decided from its config and the request alone."""

import os
import re
from collections.abc import Collection
from functools import lru_cache

from aisoc_cost.cost.models import SELF_HOSTED_PROVIDERS
from aisoc_cost.dialects.api import Api
from aisoc_cost.dialects.usage import Json, part
from aisoc_cost.errors import BadRequest
from aisoc_cost.routing.catalog import Catalog
from aisoc_cost.routing.providers import CHAT, GEMINI, PROVIDERS, Target, variables

DIRECT = "direct"

_DEFAULTS = "temperature top_p seed max_tokens max_completion_tokens reasoning_effort thinking service_tier"
# The settings that the proxy applies itself, or that do nothing to a name with one deployment.
_HARMLESS = {
    "litellm_params": f"""{_DEFAULTS} model custom_llm_provider api_key api_base api_version organization extra_headers
        base_model drop_params additional_drop_params allowed_openai_params weight order litellm_credential_name""",
    "litellm_settings": """telemetry turn_off_message_logging drop_params set_verbose json_logs cost_discount_config
        cost_margin_config fallbacks context_window_fallbacks content_policy_fallbacks default_fallbacks""",
    "router_settings": """fallbacks context_window_fallbacks content_policy_fallbacks default_fallbacks
        model_group_alias routing_strategy disable_cooldowns""",
    "general_settings": "master_key disable_responses_id_security disable_spend_logs",
}
_SECTIONS = ("callback_settings", "environment_variables", "credential_list", "include", *_HARMLESS)
# The calculator is told neither how long a call took nor how much of its output was reasoning.
_RATE, _UNCOUNTED_RATE = re.compile(r"_cost_\w*(token|query)|_token_cost"), re.compile("_per_(second|reasoning)")
# Without one of these, LiteLLM takes a deployment's `rpm` or `tpm` only for how many calls it may have in flight.
_CHECKS_RATES = re.compile("enforce_model_rate_limits|enable_pre_call_checks': True|usage-based-routing")
# LiteLLM rewrites these keys, and the provider might pass over them with no error.
_REWRITTEN = {
    "deepseek": ("reasoning_effort", "thinking"),
    "groq": ("web_search_options",),
    "hosted_vllm": ("thinking",),
    "mistral": ("seed", "reasoning_effort", "thinking"),
    "xai": ("web_search_options",),
}


@lru_cache(maxsize=4096)
def target(catalog: Catalog, name: str) -> Target | str:
    """The one deployment that serves a name, or else the reason to use the gateway, in which "it" is the gateway."""
    if catalog.config is None:
        return "it is not the bundled one"
    found = catalog.entries(name)
    if len(found) != 1:
        return "the model has several deployments" if found else "no deployment serves the model"
    (entry, model), environment = found[0], os.environ | part(catalog.config, "environment_variables")
    given, (provider, _, own_name) = entry["litellm_params"], (model or "").partition("/")
    if provider not in PROVIDERS or re.match("(responses|o_series|gpt5_series)/", own_name):
        return f"it translates the call for {provider or name}"

    def setting(key: str, *endings: str) -> str:
        named = (environment.get(variable) for ending in endings for variable in variables(provider, ending))
        return str(given.get(key) or next(filter(None, named), "")).strip()

    base, key = _base_url(provider, setting("api_base", "BASE_URL", "API_BASE")), setting("api_key", "API_KEY")
    if not base or key.startswith(("oidc/", "sk-ant-oat")) or not (key or provider in SELF_HOSTED_PROVIDERS):
        return "it finds the deployment's address or credentials"
    version, organization = setting("api_version", "API_VERSION"), setting("organization", "ORGANIZATION")
    headers = {"openai-organization": organization} if organization and provider == "openai" else {}
    dropped = given.get("additional_drop_params") or []
    drops = dropped or given.get("drop_params") or part(catalog.config, "litellm_settings").get("drop_params")
    return Target(
        provider,
        own_name,
        base,
        key,
        serves=name,
        api_version=version if provider == "azure" and version[:1].isdigit() else None,
        extra_headers=headers | {header.lower(): str(value) for header, value in part(given, "extra_headers").items()},
        defaults={key: given[key] for key in _DEFAULTS.split() if given.get(key) is not None},
        dropped=dropped if drops else None,
        pricing=entry["pricing"] | {"model": own_name, "provider": provider, "api_base": base},
        fallbacks=tuple(catalog.plain_fallbacks(name)),
        obstacle=_obstacle(catalog, catalog.config, name, entry),
    )


@lru_cache(maxsize=4096)
def why_not(to: Target, api: Api) -> str | None:
    """Why no call to a deployment in this API can be direct."""
    is_translated = to.provider == "ollama" or (to.provider == "gemini" and api is not GEMINI)
    if is_translated or api not in PROVIDERS[to.provider].apis or not api.keys.issuperset(to.defaults):
        return f"it translates the call for {to.provider}"
    return to.obstacle


def required(catalog: Catalog, name: str, api: Api) -> Target:
    """The deployment for a call that cannot be metered through the gateway. Only a guardrail keeps it from going."""
    if isinstance(to := target(catalog, name), str):
        why = f"{name} needs the gateway: {to}"
    elif api not in PROVIDERS[to.provider].apis:
        why = f"{name} is at {to.provider}, which is not known to speak that API"
    elif catalog.config and catalog.config.get("guardrails"):
        why = "that would skip the gateway's guardrails"
    else:
        return to
    raise BadRequest(
        f"This {api.title} call can be metered only if it goes straight to its provider, but {why}."
        " Use a name that has one deployment, with an API key, in the bundled gateway."
    )


def adaptation(to: Target, keys: Collection[str]) -> str | None:
    """What the gateway would do to a call with these body keys, which no error would show to be missing."""
    for key in _REWRITTEN.get(to.provider, ()):
        if key in keys or key in to.defaults:
            return f"it rewrites `{key}` for {to.provider}"
    return None if to.dropped is None else "it drops parameters"


def predicted_route(catalog: Catalog, name: str) -> str:
    """The route of a plain call to this name, in its provider's own API."""
    if isinstance(to := target(catalog, name), str):
        return f"gateway: {to}"
    # Of Cohere's APIs we speak only Rerank.
    api = CHAT if to.provider == "cohere" and "rerank" not in to.name else PROVIDERS[to.provider].apis[0]
    why = why_not(to, api) or adaptation(to, ())
    return f"gateway: {why}" if why else DIRECT


def _base_url(provider: str, given: str) -> str | None:
    """LiteLLM expects `api_base` to end in the API's version, except at Azure, Anthropic and Mistral."""
    url, path, given = PROVIDERS[provider].url, PROVIDERS[provider].path, given.rstrip("/")
    if not given:
        # DeepSeek keeps to a tool's schema only at the address that LiteLLM uses.
        return url and url + ("/beta" if provider == "deepseek" else path)
    if provider == "azure":
        return given.partition("/openai")[0] + path if "/deployments/" not in given else None
    return given.removesuffix("/messages").removesuffix(path) + path if provider in ("anthropic", "mistral") else given


def _obstacle(catalog: Catalog, config: Json, name: str, entry: Json) -> str | None:
    if not catalog.allows_direct_routes:
        return "AISOC_DIRECT_ROUTES is off"
    unknown = [section for section, value in config.items() if value and section not in _SECTIONS]
    for section, known in _HARMLESS.items():
        chosen = (key for key, value in part(config | entry, section).items() if value or key == "ssl_verify")
        unknown += [key for key in chosen if key not in known.split() and not _RATE.search(key)]
    unknown += filter(_UNCOUNTED_RATE.search, entry["own_rates"])
    # The proxy's own connections would not have these.
    unknown += [variable for variable in ("SSL_VERIFY", "SSL_CERTIFICATE") if os.environ.get(variable)]
    unknown += filter(re.compile("(?i)proxy|ssl").search, part(config, "environment_variables"))
    if unknown and unknown[0] in ("rpm", "tpm") and not _CHECKS_RATES.search(str(config.get("router_settings"))):
        return f"`{unknown[0]}` limits only its calls at once; for a limit a minute, use `budget set --{unknown[0]}`"
    if unknown:
        return f"it applies the setting `{unknown[0]}`"
    return "it has fallbacks of a kind that only it can choose" if catalog.has_special_fallbacks(name) else None
