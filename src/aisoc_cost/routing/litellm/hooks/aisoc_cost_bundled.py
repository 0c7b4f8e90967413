"""Loaded only into the bundled gateway: it retries only refusals, and serves what the proxy's direct calls need."""

import functools
import gc
import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import litellm
import orjson
from aisoc_cost_calculator import price
from aisoc_cost_hook import Json, catalog, was_refused, wrap
from fastapi import Request, Response
from litellm.integrations.custom_logger import CustomLogger
from litellm.litellm_core_utils import get_model_cost_map
from litellm.litellm_core_utils.credential_accessor import CredentialAccessor
from litellm.litellm_core_utils.litellm_logging import use_custom_pricing_for_model
from litellm.proxy import proxy_server

_OUR_CALLBACKS = ("aisoc_cost_hook.hook", "aisoc_cost_bundled.hook", "aisoc_cost_ledger")
_AUTHORIZATION = f"Bearer {os.environ['LITELLM_MASTER_KEY']}".encode()
_config = proxy_server.proxy_config.get_config_state()


def _catalog(_: object) -> Json:
    """The catalog, with the config as LiteLLM has read it: its includes, variables and credentials filled in."""
    page, router = catalog(), proxy_server.llm_router
    for row, deployment in zip(page["data"], router.get_model_list() if router else (), strict=True):
        given, info = deployment["litellm_params"], deployment["model_info"]
        named = CredentialAccessor.get_credential_values(given.get("litellm_credential_name") or "")
        row["litellm_params"] = named | {name: value for name, value in given.items() if value is not None}
        row["own_rates"] = [name for name, rate in (info | given).items() if rate and "cost" in name]
        row["pricing"] = {
            "id": info["id"],
            "base_model": given.get("base_model") or info.get("base_model"),
            "own_rates": use_custom_pricing_for_model(given | {"metadata": {"model_info": info}}),
        }
    own = _config["litellm_settings"]
    own = own | {"callbacks": [name for name in own["callbacks"] if name not in _OUR_CALLBACKS]}
    config = _config | {"model_list": None, "litellm_settings": own}
    return page | {"config": config, "plain_fallbacks": getattr(router, "fallbacks", None) or []}


_PAGES: dict[str, Callable[[Json], object]] = {
    "/aisoc-cost/bundled": _catalog,
    "/aisoc-cost/price": lambda asked: [price(asked, counts) for counts in asked["usages"]],
}


async def _serve(app: Callable[..., Any], scope: Json, receive: Any, send: Any) -> Any:
    """Ahead of LiteLLM's own routes, whose checks would take several times as long as a price."""
    page = _PAGES.get(scope.get("path", ""))
    if not page or not secrets.compare_digest(dict(scope["headers"]).get(b"authorization", b""), _AUTHORIZATION):
        return await app(scope, receive, send)
    answer = page(orjson.loads(await Request(scope, receive).body() or b"{}"))
    return await Response(orjson.dumps(answer, str, orjson.OPT_NON_STR_KEYS))(scope, receive, send)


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
proxy_server.app.middleware_stack = functools.partial(_serve, proxy_server.app.middleware_stack)
# `aisoc_cost_start` turned the collector off. What the imports made lasts until the end.
gc.freeze()
gc.enable()


class Hook(CustomLogger):  # type: ignore[misc]
    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: object) -> Json:
        """LiteLLM leaves the `converse/` of a model such as `bedrock/converse/ID` in the path that it relays."""
        if isinstance(path := kwargs.get("endpoint"), str):
            kwargs["endpoint"] = re.sub(r"(?<=model/)(converse|invoke)/", "", path, count=1)
        return kwargs


hook = Hook()
