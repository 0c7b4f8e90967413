"""Choosing a call's route, and where it may go next if a direct attempt fails."""

import base64
import re
from typing import Literal

import msgspec
from msgspec import Struct

from aisoc_cost.cost.models import concrete, split
from aisoc_cost.dialects import messages, responses
from aisoc_cost.dialects.request import Request
from aisoc_cost.errors import BadRequest, Unavailable
from aisoc_cost.routing import outline
from aisoc_cost.routing.catalog import Deployment
from aisoc_cost.routing.direct import DIRECT, OFF, Plan
from aisoc_cost.routing.litellm.bundled import Bundled
from aisoc_cost.routing.litellm.gateway import Gateway
from aisoc_cost.routing.outline import Outline
from aisoc_cost.routing.pins import Pin

_JSON = {"content-type": "application/json"}
_TRY_AGAIN = (429, 503, 529)
# For any other provider than these, the gateway runs the tool itself, with further calls that it does not tie to ours.
_IMITATED: dict[object, tuple[str, str, tuple[str, ...]]] = {
    messages.API: ("advisor", "advisor", ("anthropic",)),
    responses.API: ("storage_searches", "file_search", ("openai", "azure", "x-ai")),
}
_UNSUPPORTED = re.compile(
    rb'"(unsupported_(parameter|value)|unknown_(parameter|url)|invalid_type|extra_forbidden)"'
    # Anthropic's errors have no codes. These are the ones whose cause the gateway takes out of a request.
    rb"|Extra inputs are not permitted|text content blocks must|Invalid `signature`"
)
# OpenAI's one 400 that comes after the model has run.
_OUTPUT_LIMIT = b"max_tokens or model output limit was reached"


class Destination(Struct):
    url: str
    headers: dict[str, str]
    body: bytes
    route: str = ""
    """Which way this is and why, as a call's page shows it."""
    provider: str | None = None
    """None for the gateway."""
    model: str | None = None
    bundled: Bundled | None = None
    """The run of the gateway that answers the call or prices it."""
    plan: Plan | None = None
    outline: Outline | None = None

    @property
    def is_pinned(self) -> bool:
        return self.provider is not None and self.plan is None


class Failure(Struct):
    """An attempt that got an error, or with no `status`, no whole reply."""

    status: int | None = None
    headers: dict[str, str] = {}
    body: bytes = b""
    fault: Literal["never sent", "untrusted", "broken"] | None = None
    cause: str = ""

    @property
    def may_be_billed(self) -> bool:
        if self.status is None:
            return self.fault == "broken"
        is_refusal = self.status in _TRY_AGAIN or (self.status < 500 and self.status != 408)
        return not is_refusal or _OUTPUT_LIMIT in self.body


class Routes:
    def __init__(self, gateway: Gateway, pins: dict[str, Pin], *, direct: bool) -> None:
        self._gateway, self._pins, self._direct = gateway, pins, direct

    def deployments(self, model: str) -> tuple[Deployment, ...]:
        """Every deployment that could answer a call to this name."""
        pin = self._pins.get(model)
        return (Deployment(pin.model),) if pin else self._gateway.catalog.deployments(model)

    async def destination(self, request: Request) -> Destination:
        if pin := self._pins.get(request.model):
            return _pinned(request, pin)
        bundled = self._gateway.bundled
        if bundled is None or not self._direct:
            return self._through_gateway(request, OFF if self._gateway.is_bundled else "it is not the bundled one")
        ids = (*request.earlier_ids, request.route.response_id)
        if any(one and responses.providers_id(one) != one for one in ids):
            return self._through_gateway(request, "the call names a response by an id that it made")
        shape = outline.of(request)
        plan = await bundled.planner.plan(shape) if shape else Plan(why="the call's settings are too long to plan for")
        if plan.why and request.unlisted_key is not None:
            # The gateway may not have this call, so it goes to the provider as it is, if it can.
            plan = await bundled.planner.plan(shape := Outline(request.api, request.model))
        if plan.why:
            return self._through_gateway(request, plan.why)
        changes = plan.added | {new: request.keys[old] for old, new in plan.renamed.items()}
        url, body = plan.url + request.path(plan.model), request.body(plan.model, changes, plan.dropped)
        model = concrete(plan.model, plan.provider)
        return Destination(
            url, _headers(request, plan.headers), body, DIRECT, plan.provider, model, bundled, plan, shape
        )

    def after(self, request: Request, tried: Destination, failure: Failure) -> Destination | None:
        """The gateway, if it could do better with a direct call that has failed. It never repeats a billed attempt."""
        plan = tried.plan
        if failure.status == 401 and tried.bundled and tried.outline:
            # Its key may have been a token that has run out.
            tried.bundled.planner.forget(tried.outline.key)
        if (
            plan is None
            or request.unlisted_key is not None
            or self._gateway.url is None
            or self._imitated_tool(request)
        ):
            return None
        cause = f"the provider {failure.cause.partition('.')[0] or f'answered {failure.status}'} on the direct route"
        if failure.fault == "never sent" or (failure.status in (400, 404, 422) and _UNSUPPORTED.search(failure.body)):
            return self._through_gateway(request, cause)
        if failure.may_be_billed or failure.fault:
            goes_on = plan.falls_back
        else:
            goes_on = failure.status in _TRY_AGAIN or plan.falls_back or plan.falls_back_if_refused
        if not goes_on:
            return None
        destination = self._through_gateway(request, cause)
        destination.headers["x-aisoc-replay"] = _replay(failure)
        return destination

    def _imitated_tool(self, request: Request) -> str | None:
        """The name of a tool in the request that the gateway could come to run itself."""
        if request.route.kind != "metered" or request.api not in _IMITATED or "tools" not in request.keys:
            return None
        prefix, name, providers = _IMITATED[request.api]
        reached = {split(one.model)[0] for one in self.deployments(request.model) if one.model}
        is_asked = not reached.issubset(providers) and any(kind.startswith(prefix) for kind in request.size.tools)
        return name if is_asked else None

    def _through_gateway(self, request: Request, why: str) -> Destination:
        request.check_for_gateway()
        if tool := self._imitated_tool(request):
            raise BadRequest(f"{request.model}'s provider has no {tool} tool, and the gateway's own cannot be metered.")
        gateway, body = self._gateway, request.body()
        if (url := gateway.url) is None:
            raise Unavailable(gateway.problem)
        if gateway.bundled and (stored := request.route.response_id) and responses.providers_id(stored) == stored:
            # A provider's own id does not tell the gateway which deployment keeps the response.
            body = msgspec.json.encode({"model": request.model})
        headers = _JSON | request.headers(direct=False) | gateway.headers
        url += request.api.version + request.path()
        return Destination(url, headers, body, f"gateway: {why}", bundled=gateway.bundled)


def _pinned(request: Request, pin: Pin) -> Destination:
    if request.api not in pin.addresses:
        raise BadRequest(
            f"{pin.variable} pins {request.model} at {pin.provider}, which does not speak {request.api.name}."
            f" Call /v1{next(iter(next(iter(pin.addresses)).paths))}, or remove the pin so that the gateway translates."
        )
    url, own = pin.addresses[request.api]
    body, route = request.body(pin.name), f"pinned: {pin.variable}"
    return Destination(url + request.path(pin.name), _headers(request, own), body, route, pin.provider, pin.model)


def _headers(request: Request, own: dict[str, str]) -> dict[str, str]:
    asked = request.headers(direct=True)
    headers = {"user-agent": "aisoc-cost", **_JSON, **asked, **own}
    if "anthropic-version" in asked:
        headers["anthropic-version"] = asked["anthropic-version"]
    if "anthropic-beta" in asked and "anthropic-beta" in own:
        betas = f"{asked['anthropic-beta']},{own['anthropic-beta']}".split(",")
        headers["anthropic-beta"] = ",".join(sorted({beta.strip() for beta in betas}))
    return headers


def _replay(failure: Failure) -> str:
    """For the hook, which gives the gateway this answer to its first attempt in place of sending it."""
    kept = {name: value for name, value in failure.headers.items() if name.startswith(("content-type", "retry-after"))}
    # On this one error the gateway would make up an answer, and not fall back.
    is_real = failure.status is not None and _OUTPUT_LIMIT not in failure.body
    body = failure.body[:4_096] if is_real else msgspec.json.encode({"error": {"message": "The first attempt failed."}})
    answer = (failure.status if is_real else 500, kept, body.decode(errors="replace"))
    return base64.b64encode(msgspec.json.encode(answer)).decode()
