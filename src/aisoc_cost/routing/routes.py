"""Choosing a call's route, and where it goes next if an attempt fails."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from aisoc_cost.cost.models import split
from aisoc_cost.dialects import responses
from aisoc_cost.dialects.forms import Upload
from aisoc_cost.dialects.request import OUTPUT_LIMITS, Request
from aisoc_cost.errors import BadRequest, Unavailable, UserError
from aisoc_cost.routing import direct
from aisoc_cost.routing.catalog import Deployment
from aisoc_cost.routing.litellm.gateway import Gateway
from aisoc_cost.routing.providers import CHAT, MESSAGES, PROVIDERS, RESPONSES, TAKE_MAX_TOKENS, Target

RETRY_SECONDS, LONGEST_RETRY_SECONDS = (0.5, 1), 10

_TRY_AGAIN, _ADAPTABLE = (429, 503, 529), (400, 404, 422)
# By API: a tool's kind of usage, its name, and the providers that have it. For any other provider the gateway emulates
# the tool, with further calls that it does not tie to ours.
_EMULATED_TOOLS = {
    MESSAGES.name: ("advisor", "advisor", ("anthropic",)),
    RESPONSES.name: ("storage_searches", "file_search", ("openai", "azure", "x-ai")),
}
_REASONING_MODEL = re.compile(r"(^|/)(o\d|gpt-[5-9])")
# OpenAI's one 400 that comes after the model has worked, and so is billed.
_OUTPUT_LIMIT = b"max_tokens or model output limit was reached"


class Destination(Struct):
    url: str
    headers: dict[str, str]
    body: bytes | Upload
    route: str
    """Which way this is and why, as a call's page shows it."""
    name: str
    """The name that was asked for, or one of its fallbacks."""
    target: Target | None = None
    """None for the gateway."""
    fallbacks: tuple[str, ...] = ()
    """The names that are left to try."""
    retries: int = 0
    wait_seconds: float = 0
    is_second_try: bool = False
    """The provider has refused the call on the direct route, and the gateway gets one try at adapting it."""


class Failure(Struct):
    """An attempt that got an error, or with no `status`, no whole reply."""

    status: int | None = None
    headers: dict[str, str] = {}
    body: bytes = b""
    fault: Literal["unreachable", "refused", "broken"] | None = None
    cause: str = ""

    @property
    def may_be_billed(self) -> bool:
        if self.status is None:
            return self.fault == "broken"
        is_refusal = self.status in _TRY_AGAIN or (self.status < 500 and self.status != 408)
        return not is_refusal or _OUTPUT_LIMIT in self.body


class Routes:
    def __init__(self, gateway: Gateway, pins: dict[str, Target]) -> None:
        self._gateway, self._pins = gateway, pins

    def deployments(self, model: str) -> tuple[Deployment, ...]:
        """Every deployment that could answer a call to this name."""
        pin = self._pins.get(model)
        return (Deployment(pin.model),) if pin else self._gateway.catalog.deployments(model)

    def destination(self, request: Request) -> Destination:
        if (pin := self._pins.get(request.model)) is None:
            return self._unpinned(request, request.model)
        if request.api not in (apis := PROVIDERS[pin.provider].apis):
            raise BadRequest(
                f"{pin.pinned_by} pins {request.model} at {pin.provider}, which does not speak {request.api.title}."
                f" Call /v1{next(iter(apis[0].paths))}, or remove the pin so that the gateway translates."
            )
        return _at_provider(request, request.model, pin, f"pinned: {pin.pinned_by}")

    def next_attempt(self, request: Request, tried: Destination, failure: Failure) -> Destination | None:
        """A retry if the provider was busy, the gateway if it may be able to adapt the call, or else a fallback."""
        is_busy = failure.fault == "unreachable" or failure.status in _TRY_AGAIN
        if tried.target and is_busy and tried.retries < len(RETRY_SECONDS):
            asked = failure.headers.get("retry-after", "")
            wait = int(asked) if asked.isdecimal() else RETRY_SECONDS[tried.retries]
            if wait <= LONGEST_RETRY_SECONDS:
                return replace(tried, retries=tried.retries + 1, wait_seconds=wait)
        may_adapt = tried.route == direct.DIRECT and request.survives_gateway
        if may_adapt and failure.status in _ADAPTABLE and not failure.may_be_billed:
            with suppress(UserError):
                why = f"the provider answered {failure.status} on the direct route"
                once = self._through_gateway(request, tried.name, why, num_retries=0, disable_fallbacks=True)
                return replace(once, fallbacks=tried.fallbacks, is_second_try=True)
        for place, name in enumerate(tried.fallbacks, 1):
            with suppress(UserError):
                return replace(self._unpinned(request, name, disable_fallbacks=True), fallbacks=tried.fallbacks[place:])
        return None

    def _unpinned(self, request: Request, name: str, **gateway_options: object) -> Destination:
        if not request.survives_gateway:
            return _at_provider(request, name, direct.required(self._gateway.catalog, name, request.api), direct.DIRECT)
        to = direct.target(self._gateway.catalog, name)
        if isinstance(to, str):
            return self._through_gateway(request, name, to, **gateway_options)
        why = direct.why_not(to, request.api)
        # A call that the gateway may not have goes to the provider as it is.
        why = why or (None if request.unlisted_key else direct.adaptation(to, request.keys))
        for one in (*request.earlier_ids, request.route.response_id):
            if one and responses.providers_id(one) != one:
                why = "the call names a response by an id that it made"
        if why:
            return self._through_gateway(request, name, why, **gateway_options)
        return _at_provider(request, name, to, direct.DIRECT)

    def _through_gateway(self, request: Request, name: str, why: str, **gateway_options: object) -> Destination:
        request.check_for_gateway()
        if request.route.kind == "metered" and request.api.name in _EMULATED_TOOLS and "tools" in request.keys:
            prefix, tool, providers = _EMULATED_TOOLS[request.api.name]
            reached = {split(one.model)[0] for one in self.deployments(request.model) if one.model}
            if not reached.issubset(providers) and any(kind.startswith(prefix) for kind in request.size.tools):
                raise BadRequest(f"{name}'s provider has no {tool} tool, and the gateway's own cannot be metered.")
        gateway, body = self._gateway, request.body(name, gateway_options if request.route.kind == "metered" else None)
        if (url := gateway.url) is None:
            raise Unavailable(gateway.problem)
        if gateway.bundled and (stored := request.route.response_id) and responses.providers_id(stored) == stored:
            # A provider's own id does not tell the gateway which deployment keeps the response.
            body = msgspec.json.encode({"model": name})
        headers = request.headers(direct=False) | gateway.headers
        return Destination(url + request.api.version + request.path(name), headers, body, f"gateway: {why}", name)


def _at_provider(request: Request, name: str, to: Target, route: str) -> Destination:
    url, headers = to.url(request.api, request.path(to.name)), to.headers(request.api, request.headers(direct=True))
    return Destination(url, headers, provider_body(request, to), route, name, to, to.fallbacks)


def provider_body(request: Request, to: Target) -> bytes | Upload:
    """The caller's own, with the provider's names for the model and the output limit, and the deployment's defaults."""
    api, keys, without = request.api, request.keys, list(to.dropped or ())
    changes: dict[str, Any] = {}
    if to.defaults and request.route.kind == "metered":
        given = keys.keys() if keys.keys().isdisjoint(OUTPUT_LIMITS) else {*keys, *OUTPUT_LIMITS}
        changes = {key: value for key, value in to.defaults.items() if key not in given and key in api.keys}
    if api is CHAT:
        if (names := _limit_names(to)) and (limit := keys.get(names[0]) or changes.get(names[0])):
            changes[names[1]] = keys.get(names[1]) or limit
            without.append(names[0])
        if to.provider == "mistral":  # It counts every stream, and refuses to be asked to.
            without.append("stream_options")
    return request.body(to.name, changes, without)


@lru_cache(maxsize=4096)
def _limit_names(to: Target) -> tuple[str, str] | None:
    """The name of chat's output limit that the model does not take, and the one that it does."""
    if to.provider in ("openai", "azure") and _REASONING_MODEL.search(to.pricing.get("base_model") or to.name):
        return "max_tokens", "max_completion_tokens"
    return ("max_completion_tokens", "max_tokens") if to.provider in TAKE_MAX_TOKENS else None
