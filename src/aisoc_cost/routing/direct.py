"""Direct routes: what the bundled gateway would send to a provider, so that the proxy can send that itself."""

import asyncio
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from aisoc_cost.cost.models import split
from aisoc_cost.dialects import chat, embeddings, messages
from aisoc_cost.dialects.request import OUTPUT_LIMITS
from aisoc_cost.routing.litellm.link import Link
from aisoc_cost.routing.outline import STAND_INS, Outline

MAX_PLANS = 4_096
DIRECT = "direct"
OFF = "AISOC_DIRECT_ROUTES is off"
SILENT = "it did not plan a direct route in time"

# These belong to the gateway's own connection.
_NOT_PLANNED = ("host", "accept", "connection", "content-length", "cookie", "user-agent", "x-stainless-")
# With one of these taken away or added, the provider's reply is not the one that the caller asked for.
_SHAPES_THE_REPLY = frozenset({"messages", "input", "tools", "response_format", "stream"})


class Plan(Struct, kw_only=True):
    why: str | None = None
    """Why the call has to go through the gateway, if it does. The rest then means nothing."""
    lasts: bool = True
    url: str = ""
    """Up to the API's version."""
    headers: dict[str, str] = {}
    provider: str = ""
    model: str = ""
    """The provider's name for it."""
    own_rates: bool = False
    falls_back: bool = False
    falls_back_if_refused: bool = False
    added: dict[str, Any] = {}
    renamed: dict[str, str] = {}
    dropped: list[str] = []


class Planner:
    def __init__(self, link: Link) -> None:
        self.link = link
        self._plans: dict[str, asyncio.Future[Plan]] = {}

    async def plan(self, outline: Outline) -> Plan:
        if (plan := self._plans.get(outline.key)) is None:
            if len(self._plans) >= MAX_PLANS:
                self.forget(next(iter(self._plans)))
            plan = self._plans[outline.key] = asyncio.ensure_future(self._ask(outline))
        return plan.result() if plan.done() else await asyncio.shield(plan)

    async def predict_route(self, name: str, model: str | None) -> str:
        """The route of a plain call to this name, in the API of the model that it resolves to."""
        provider, own_name = split(model or "")
        api = embeddings.API if "embed" in own_name else messages.API if provider == "anthropic" else chat.API
        why = (await self.plan(Outline(api, name))).why
        return f"gateway: {why}" if why else DIRECT

    def forget(self, key: str) -> None:
        self._plans.pop(key, None)

    async def _ask(self, outline: Outline) -> Plan:
        path = outline.version + outline.path.format(outline.model)
        answer = await self.link.ask("plan", outline.key, path, outline.body.decode("latin-1"), outline.model)
        plan = msgspec.convert(answer, Plan) if answer else Plan(why=SILENT, lasts=False)
        if not plan.lasts:
            self.forget(outline.key)
        return plan if plan.why else _compared(plan, outline, answer["body"])


def _compared(plan: Plan, outline: Outline, sent: dict[str, Any]) -> Plan:
    """Add to a plan how the gateway's request differs from the caller's."""
    path = outline.path.format(quote(plan.model, safe=""))
    if not plan.url.endswith(path):
        return Plan(why=f"it translates the call for {plan.provider}")
    # LiteLLM picks a version of Gemini's API by the model's name, but the caller has chosen one.
    plan.url = plan.url.removesuffix(path).replace("/v1alpha", outline.version)
    plan.headers = {name: value for name, value in plan.headers.items() if not name.startswith(_NOT_PLANNED)}
    plan.model = sent.get("model", plan.model) if "{}" not in outline.path else plan.model
    if outline.is_bare:
        return plan
    asked = msgspec.json.decode(outline.body) | {"model": plan.model}
    plan.added = {key: value for key, value in sent.items() if key not in asked}
    plan.dropped = [key for key in asked if key not in sent]
    for old in OUTPUT_LIMITS:
        for new in OUTPUT_LIMITS:
            if old in plan.dropped and new in plan.added and plan.added[new] == asked[old]:
                plan.renamed[old] = new
                del plan.added[new]
    adapted = [key for key in asked if key in sent and sent[key] != asked[key]]
    adapted += [key for key in _SHAPES_THE_REPLY if bool(asked.get(key)) != bool(sent.get(key))]
    if any(plan.added.values()):  # A setting that was taken away may have come back in another form.
        adapted += [key for key in plan.dropped if asked[key] and key not in (*plan.renamed, *STAND_INS)]
    return Plan(why=f"it adapts `{adapted[0]}`") if adapted else plan
