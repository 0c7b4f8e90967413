"""`gateway.yaml`: a plain LiteLLM config that is the operator's to edit, and the settings that are laid over it."""

import os
import re
import urllib.request
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml

from aisoc_cost.cost.models import ALIAS_PREFIX, ROLES, runs_on_own_hardware
from aisoc_cost.errors import UserError, first_line
from aisoc_cost.folders import private_folder

FILE_NAME = "gateway.yaml"
CALLBACK_KEY_VARIABLE = "AISOC_CALLBACK_AUTHORIZATION"
NO_MODEL = (
    "No model is set up. Set a provider's key, such as OPENAI_API_KEY or ANTHROPIC_API_KEY, or pull a model into a"
    f" running Ollama, or add one to {FILE_NAME} in the data folder; then start aisoc-cost again."
)
# A small chat model of each provider, for the roles and the console's examples. At Azure, the customer names them.
SMALL_MODELS = {
    "openai": "gpt-4o-mini",
    "anthropic": "claude-haiku-4-5",
    "gemini": "gemini-2.5-flash",
    "mistral": "mistral-small-latest",
    "deepseek": "deepseek-v4-flash",
    "xai": "grok-4.3",
    "groq": "openai/gpt-oss-20b",
    "openrouter": "openai/gpt-4o-mini",
    "cohere": "command-r7b-12-2024",
}

_HEADER = "# A plain LiteLLM config, and yours to edit. A running server takes up each change.\n"
_UNFILLED = "# While it is left like this, each start looks for a provider and fills it in.\nmodel_list: []\n"
# Each provider with its key's variable, and how the names of its models start when a client leaves the provider out.
_WILDCARDS = {
    "openai": ("OPENAI_API_KEY", "gpt- chatgpt- codex- o1 o3 o4 text-embedding- whisper- tts- omni-moderation-"),
    "anthropic": ("ANTHROPIC_API_KEY", "claude-"),
    "gemini": ("GEMINI_API_KEY", "gemini-"),
    "mistral": ("MISTRAL_API_KEY", "mistral- ministral- magistral- codestral- devstral- voxtral-"),
    "cohere": ("COHERE_API_KEY", "rerank-"),
    "deepseek": ("DEEPSEEK_API_KEY", "deepseek-"),
    "xai": ("XAI_API_KEY", "grok-"),
    "groq": ("GROQ_API_KEY", ""),
    "openrouter": ("OPENROUTER_API_KEY", ""),
    "azure": ("AZURE_OPENAI_API_KEY", ""),
}
# The addresses that LiteLLM does not find in the environment by itself, or not on every route.
_ADDRESSES = {"azure": "AZURE_OPENAI_ENDPOINT", "gemini": "GEMINI_API_BASE"}
_CALLBACK = "aisoc_cost_ledger"
_HOOKS = ("aisoc_cost_hook.hook", "aisoc_cost_bundled.hook")
# LiteLLM reads these before it looks values up in the environment, and none of them is a secret.
_READ_EARLY = re.compile(r"model|model_name|include|callbacks|\w+_ref")
# LiteLLM keeps to these only with a database of its own, or until it is next started. Each has its like in a budget.
_MONEY_CAP = re.compile(r"(\w+_)?max_(\w+_)?budget(_per_\w+)?|\w+_budget_config")
_BUDGET_FOR = {"user": " --each user", "key": " --each key", "tag": " --tag NAME=VALUE"}


class _Entry(msgspec.Struct):
    model_name: str
    litellm_params: dict[str, Any]


class _Shape(msgspec.Struct):
    model_list: list[_Entry] | None = None
    litellm_settings: dict[str, Any] | None = None
    general_settings: dict[str, Any] | None = None
    callback_settings: dict[str, Any] | None = None


def load(data_dir: Path) -> dict[str, Any] | None:
    """The operator's config, written first if there is none. None if no provider could be found for it."""
    path = private_folder(data_dir) / FILE_NAME
    try:
        if not path.exists() or path.read_bytes().partition(b"\n")[2] == _UNFILLED.encode():
            first = _hosted_model(("openai", "anthropic")) or _ollama_model() or _hosted_model(SMALL_MODELS)
            models = ({ALIAS_PREFIX + role: first for role in ROLES} if first else {}) | _wildcards()
            write(path, _HEADER + (model_list(models) if models else _UNFILLED))
            if not models:
                return None
        config: dict[str, Any] = yaml.safe_load(path.read_bytes())
        for entry in msgspec.convert(config, _Shape).model_list or ():
            if not isinstance(entry.litellm_params.get("model"), str):
                raise msgspec.ValidationError(f"{entry.model_name} has no `model` in its `litellm_params`")
        included = config.get("include") if isinstance(config.get("include"), list) else ()
        _refuse_what_cannot_work(
            path, [config, *(yaml.safe_load((path.parent / str(name)).read_bytes()) for name in included or ())]
        )
    except OSError as error:
        raise UserError(f"Cannot use {error.filename or path}: {error.strerror}. Check its permissions.") from None
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        # Not the parser's full message, which quotes the line and so perhaps a key.
        mark = getattr(error, "problem_mark", None)
        problem = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else first_line(error)
        raise UserError(f"{path} is broken ({problem}). Fix it, or delete it to get a new one.") from None
    return config


def _refuse_what_cannot_work(path: Path, configs: list[Any]) -> None:
    """All are named at once, since a config that comes from another gateway may have several."""
    problems = [problem for name in sorted(set(_settings_in(configs))) if (problem := _problem_with(name))]
    if problems:
        raise UserError(f"{path} sets {' It also sets '.join(problems)}")


def _problem_with(name: str) -> str | None:
    if name == "general_settings.database_url":
        return f"`{name}`, but the bundled gateway uses no database. Remove it."
    if not _MONEY_CAP.fullmatch(name.rpartition(".")[2]):
        return None
    covers = next((option for word, option in _BUDGET_FOR.items() if word in name), "")
    return (
        f"`{name}`, a cap that would not hold here. Remove it, and set a budget instead:"
        f" `aisoc-cost budget set --tenant NAME{covers} --hard-usd DOLLARS --window month`."
    )


def _settings_in(config: Any) -> Iterator[str]:
    """The name of each setting that has a value, after that of its section. YAML's references may form a loop."""
    waiting, seen = [("", config)], set()
    while waiting:
        section, value = waiting.pop()
        if isinstance(value, dict | list) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, list):
                waiting += [(section, item) for item in value]
            else:
                yield from (f"{section}.{name}".removeprefix(".") for name, item in value.items() if item)
                waiting += [(str(name), item) for name, item in value.items()]


def unset_variables(config: dict[str, Any] | None) -> list[str]:
    named = re.findall(r"os\.environ/(\w+)", str((config or {}).get("model_list")))
    return [variable for variable in dict.fromkeys(named) if not os.environ.get(variable)]


def write(path: Path, text: str) -> None:
    path.touch(0o600)
    path.write_text(text, encoding="utf-8")


def model_list(by_name: dict[str, dict[str, str]]) -> str:
    models = [{"model_name": name, "litellm_params": dict(one)} for name, one in by_name.items()]
    return yaml.safe_dump({"model_list": models}, sort_keys=False, default_flow_style=None, width=120)


def opened_providers(config: dict[str, Any]) -> list[str]:
    """The providers whose models can be called without being listed one by one."""
    models = (entry["litellm_params"]["model"] for entry in config.get("model_list") or ())
    return list(dict.fromkeys(model.partition("/")[0] for model in models if "*" in model))


def overlaid(config: dict[str, Any], callback_url: str | None) -> tuple[str, dict[str, str]]:
    """The config as the gateway runs it, and the variables that it names. Any value may be a key, so none is in it."""
    variables: dict[str, str] = {}

    def by_reference(value: Any, key: str = "") -> Any:
        if isinstance(value, dict) and not _READ_EARLY.fullmatch(key):
            return {name: by_reference(item, str(name)) for name, item in value.items()}
        if isinstance(value, list):
            return [by_reference(item) if isinstance(item, dict) else item for item in value]
        if not isinstance(value, str) or _READ_EARLY.fullmatch(key) or value.startswith(("os.environ/", "oidc/")):
            return value
        # LiteLLM would read these as true or false.
        if value.strip().lower() in ("", "true", "false"):
            return value
        variables[variable := f"AISOC_CONFIG_{len(variables)}"] = value
        return f"os.environ/{variable}"

    # With a secret manager, LiteLLM would look each variable up there.
    if "key_management_system" not in (config.get("general_settings") or {}):
        config = by_reference(config)
    own = {**(config.get("litellm_settings") or {}), "telemetry": False, "turn_off_message_logging": True}
    general = {**(config.get("general_settings") or {}), "master_key": "os.environ/LITELLM_MASTER_KEY"}
    # The proxy checks whose response an id names, and an encrypted id would not outlive the gateway's key.
    general["disable_responses_id_security"] = True
    callbacks, others = dict(config.get("callback_settings") or {}), own.get("callbacks") or []
    own["callbacks"] = [
        *_HOOKS,
        *(one for one in (others if isinstance(others, list) else [others]) if one not in _HOOKS),
    ]
    if callback_url:
        own["callbacks"].append(_CALLBACK)
        callbacks[_CALLBACK] = {
            "callback_type": "generic_api",
            "endpoint": callback_url,
            "headers": {"Authorization": f"os.environ/{CALLBACK_KEY_VARIABLE}"},
            "max_retries": 6,
            "retry_delay": 1,
        }
    sections = {"litellm_settings": own, "general_settings": general, "callback_settings": callbacks}
    return yaml.safe_dump(config | sections), variables


def _wildcards() -> dict[str, dict[str, str]]:
    models = {}
    for provider, (variable, starts) in _WILDCARDS.items():
        address = _ADDRESSES.get(provider)
        has_address = bool(address and os.environ.get(address))
        if os.environ.get(variable) and (has_address or provider != "azure"):
            parameters = {"api_key": f"os.environ/{variable}"}
            parameters |= {"api_base": f"os.environ/{address}"} if has_address else {}
            models[f"{provider}/*"] = {"model": f"{provider}/*", **parameters}
            models |= {f"{start}*": {"model": f"{provider}/{start}*", **parameters} for start in starts.split()}
    return models


def _hosted_model(providers: Iterable[str]) -> dict[str, str] | None:
    opened = _wildcards()
    for provider in providers:
        if wildcard := opened.get(f"{provider}/*"):
            return wildcard | {"model": f"{provider}/{SMALL_MODELS[provider]}"}
    return None


def _ollama_model() -> dict[str, str] | None:
    host = (os.environ.get("OLLAMA_API_BASE") or os.environ.get("OLLAMA_HOST") or "127.0.0.1").rstrip("/")
    base = host if "://" in host else f"http://{host}{'' if ':' in host else ':11434'}"
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{base}/api/tags", timeout=1) as reply:
            models = [f"ollama_chat/{model['name']}" for model in msgspec.json.decode(reply.read())["models"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    usable = (model for model in models if runs_on_own_hardware(model) and "embed" not in model)
    return next(({"model": model, "api_base": base} for model in usable), None)
