"""Loaded only into the bundled gateway: it retries only refusals, and plans and prices the proxy's direct calls.

A plan comes from a dry run. An outline of the call goes through the whole gateway, and is stopped as it would leave
for the provider. That shows the URL, the headers and the body, and leaves the calculator set up as for a real call.
"""

import asyncio
import base64
import json
import os
import re
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import httpx2
import litellm
import orjson
from aisoc_cost_calculator import Calculator
from aisoc_cost_hook import KEY, Json, Notes, current, was_refused, wrap
from litellm.integrations.custom_logger import CustomLogger
from litellm.litellm_core_utils import get_model_cost_map
from litellm.proxy import proxy_server
from litellm.router_utils.fallback_event_handlers import get_fallback_model_group
from litellm.types.llms.anthropic import AnthropicMessagesRequestOptionalParams
from litellm.types.llms.openai import ResponsesAPIOptionalRequestParams

MAX_PLANS = 4_096

_PROVIDERS = "openai anthropic gemini groq mistral deepseek openrouter xai hosted_vllm lm_studio".split()  # noqa: SIM905
# The settings that a dry run shows in full, or that do nothing to a call which has one deployment to go to.
_HARMLESS = {
    "litellm_params": """model custom_llm_provider api_key api_base api_version organization extra_headers base_model
        drop_params additional_drop_params allowed_openai_params temperature top_p seed max_tokens reasoning_effort
        max_completion_tokens thinking service_tier weight order litellm_credential_name""",
    "litellm_settings": """telemetry turn_off_message_logging callbacks drop_params set_verbose json_logs
        cost_discount_config cost_margin_config fallbacks context_window_fallbacks content_policy_fallbacks
        default_fallbacks""",
    "router_settings": """fallbacks context_window_fallbacks content_policy_fallbacks default_fallbacks max_fallbacks
        model_group_alias routing_strategy disable_cooldowns retry_after""",
    "general_settings": "master_key disable_responses_id_security disable_spend_logs",
}
_RATE = re.compile(r"\w+_cost_\w*(token|query)\w*|cache_\w+_token_cost\w*")
_SECTIONS = ("model_list", "callback_settings", "environment_variables", "credential_list", "include", *_HARMLESS)
_OUR_CALLBACKS = ("aisoc_cost_hook.hook", "aisoc_cost_bundled.hook", "aisoc_cost_ledger")
_KNOWN_KEYS = {
    "/v1/responses": ResponsesAPIOptionalRequestParams.__annotations__,
    "/v1/messages": AnthropicMessagesRequestOptionalParams.__annotations__,
}

_calculators: dict[str, Calculator] = {}
_config = proxy_server.proxy_config.get_config_state()


class _DryRun(Notes):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.is_reported = False
        self.logging: Any = None
        self.request: asyncio.Future[Any] = asyncio.get_running_loop().create_future()


class Hook(CustomLogger):  # type: ignore[misc]
    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: object) -> None:
        if isinstance(notes := current.get(), _DryRun):
            notes.logging = kwargs.get("litellm_logging_obj")


def _unknown_setting(section: str, settings: Json) -> str | None:
    known = _HARMLESS[section].split()
    chosen = (name for name, value in settings.items() if value or (name == "ssl_verify" and value is not None))
    return next((name for name in chosen if name not in known and not _RATE.fullmatch(name)), None)


def _obstacle(model: str) -> str | None:
    """Why the gateway has to see this model's calls, if it does."""
    deployments = proxy_server.llm_router.get_model_list(model) if proxy_server.llm_router else []
    if len(deployments) != 1:
        return "the model has several deployments" if deployments else "no deployment serves the model"
    given = deployments[0]["litellm_params"]
    settings = [name for name, value in _config.items() if value and name not in _SECTIONS]
    settings += [_unknown_setting(section, _config.get(section) or {}) for section in _HARMLESS]
    settings += [_unknown_setting("litellm_params", given)]
    if any(name not in _OUR_CALLBACKS for name in _config["litellm_settings"]["callbacks"]):
        settings.append("callbacks")
    settings += [name for name, rate in deployments[0]["model_info"].items() if rate and "_per_second" in name]
    # The proxy's own connections would not have these.
    settings += [name for name in ("SSL_VERIFY", "SSL_CERTIFICATE") if os.environ.get(name)]
    settings += [name for name in _config.get("environment_variables") or () if re.search("(?i)proxy|ssl", name)]
    if setting := next(filter(None, settings), None):
        return f"it applies the setting `{setting}`"
    provider = given.get("custom_llm_provider") or given["model"].partition("/")[0]
    if "/" not in given["model"]:
        provider = litellm.get_llm_provider(given["model"], given.get("custom_llm_provider"))[1]
    return None if provider in _PROVIDERS else f"it translates the call for {provider}"


async def _plan(key: str, path: str, outline: Json, model: str) -> Json:
    if why := _obstacle(model):
        return {"why": why}
    notes, statuses = _DryRun(), []
    unread = [{"type": "http.request", "body": orjson.dumps(outline | {"disable_fallbacks": True, "num_retries": 0})}]

    async def receive() -> Json:
        return unread.pop() if unread else await asyncio.Future()

    async def send(message: Json) -> None:
        statuses.append(message.get("status"))

    authorization = f"Bearer {os.environ['LITELLM_MASTER_KEY']}".encode()
    headers = [(b"host", b"127.0.0.1"), (b"authorization", authorization), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "scheme": "http", "path": path, "query_string": b""}
    scope |= {"headers": headers, "client": ("127.0.0.1", 0), "server": ("127.0.0.1", 0), KEY: notes}
    run = asyncio.ensure_future(proxy_server.app(scope, receive, send))
    await asyncio.wait([run, notes.request], return_when=asyncio.FIRST_COMPLETED)
    run.cancel()
    if not notes.request.done():
        return {"why": "it would refuse the call", "lasts": statuses[0] != 429}
    request, router = notes.request.result(), proxy_server.llm_router
    sent = orjson.loads(request.content)
    if len(_calculators) >= MAX_PLANS:
        del _calculators[next(iter(_calculators))]
    calculator = _calculators[key] = Calculator(notes.logging)
    return {
        "url": str(request.url),
        "headers": dict(request.headers),
        # The gateway leaves out the keys that are newer than it is, but the provider should get them.
        "body": {name: outline[name] for name in outline.keys() - _KNOWN_KEYS.get(path, outline)} | sent,
        "provider": calculator.provider,
        "model": calculator.model,
        "own_rates": calculator.own_rates,
        "falls_back": bool(router.fallbacks and get_fallback_model_group(router.fallbacks, model)[0]),
        "falls_back_if_refused": bool(router.context_window_fallbacks or router.content_policy_fallbacks),
    }


def _intercept(library: Any) -> None:
    send, send_blocking = library.AsyncClient.send, library.Client.send

    async def intercepted(client: Any, request: Any, **options: Any) -> Any:
        notes = current.get()
        if isinstance(notes, _DryRun):
            notes.request.set_result(request)
            await asyncio.Future()
        # The proxy has made the first attempt itself. Given that answer, the gateway waits, retries or falls back.
        if notes and (replay := notes.headers.pop(b"x-aisoc-replay", None)):
            status, headers, body = json.loads(base64.b64decode(replay))
            notes.is_in_ledger = True
            return library.Response(status, headers=headers, content=body.encode(), request=request)
        return await send(client, request, **options)

    def intercepted_blocking(client: Any, request: Any, **options: Any) -> Any:
        if isinstance(current.get(), _DryRun):
            raise RuntimeError("A dry run sends nothing.")
        return send_blocking(client, request, **options)

    library.AsyncClient.send, library.Client.send = intercepted, intercepted_blocking


def _answer(loop: asyncio.AbstractEventLoop) -> None:
    """A line from the proxy is a batch of `[number, kind, arguments]`, and a line back one of `[number, answer]`."""
    link, lock = socket.create_connection(("127.0.0.1", int(os.environ["HOOK_LINK_PORT"]))), threading.Lock()
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.sendall(f"{os.environ['LITELLM_MASTER_KEY']}\n".encode())

    def reply(answers: list[Any]) -> None:
        with lock:
            link.sendall(orjson.dumps(answers) + b"\n")

    async def plan(number: int, key: str, path: str, outline: str, model: str) -> None:
        answer = {"why": "it would refuse the call"}
        with suppress(Exception):
            answer = await _plan(key, path, orjson.loads(outline.encode("latin-1")), model)
        reply([[number, answer]])

    for line in link.makefile("rb"):
        prices: list[Any] = []
        with suppress(ValueError):
            for number, kind, arguments in orjson.loads(line):
                if kind == "plan":
                    asyncio.run_coroutine_threadsafe(plan(number, *arguments), loop)
                else:
                    calculator = _calculators.get(arguments[0])
                    prices.append([number, calculator.price(*arguments[1:]) if calculator else []])
        if prices:
            reply(prices)


def _retry_only_refusals(original: Callable[..., Any], router: Any, error: Exception, **more: Any) -> Any:
    """A timeout or a broken reply may have been billed, so it is tried again only if the operator asked for retries."""
    sections = (_config.get("litellm_settings"), _config.get("router_settings"))
    asked = any("num_retries" in (one or ()) for one in sections) or getattr(error, "num_retries", None)
    if not asked and not was_refused(error):
        raise error
    return original(router, error, **more)


def _providers_own_id(original: Callable[..., str], custom_llm_provider: str, model_id: str, response_id: str) -> str:
    """The gateway's kind of id names the deployment, which matters only where there is more than one."""
    router = proxy_server.llm_router
    deployment = model_id and router.get_deployment(model_id)
    if deployment and response_id.startswith("resp_") and len(router.get_model_list(deployment.model_name)) == 1:
        return response_id
    return original(custom_llm_provider, model_id, response_id)


if prices := os.environ.get("HOOK_PRICES_FILE"):
    newer = get_model_cost_map._finalize_model_cost_map(orjson.loads(Path(prices).read_bytes()))
    get_model_cost_map.adopt_model_cost_map(newer)
# The download would block the whole gateway, and a count that it makes itself is only a guess anyway.
litellm.disable_hf_tokenizer_download = True
wrap("router:Router.should_retry_this_error", _retry_only_refusals)
wrap("responses.utils:ResponsesAPIRequestUtils._build_responses_api_response_id", _providers_own_id)
_intercept(httpx)
_intercept(httpx2)
# So that a price does not wait long for the gateway's own work.
sys.setswitchinterval(0.001)
threading.Thread(target=_answer, args=(asyncio.get_running_loop(),), daemon=True).start()
hook = Hook()
