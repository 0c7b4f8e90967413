"""A direct call's figure, from the bundled gateway's calculator."""

import asyncio
from typing import Any

from msgspec.structs import replace

from aisoc_cost.cost.evidence import Evidence, Report
from aisoc_cost.cost.models import runs_on_own_hardware
from aisoc_cost.dialects import charges, responses
from aisoc_cost.dialects.reader import ReplyReader
from aisoc_cost.dialects.usage import Json
from aisoc_cost.routing.litellm.gateway import Gateway
from aisoc_cost.routing.routes import Destination

LATE_SECONDS = 300
RETRY_SECONDS = 1

# The items of a Responses reply for which the calculator has a fee.
_ITEMS = {"web_searches": "web_search_call", "web_search_previews": "web_search_call"}
_ITEMS["storage_searches"] = "file_search_call"


class PriceRequest:
    """What the calculator is asked about one call."""

    def __init__(self, call: Evidence, destination: Destination, reader: ReplyReader, api: object) -> None:
        assert call.usage
        assert destination.outline
        assert destination.plan
        self._call, self._destination, self._block = call, destination, reader.block
        self._outline, self._plan = destination.outline, destination.plan
        other = call.usage.other if api is responses.API else {}
        items = {_ITEMS[kind]: count for kind, count in other.items() if count and kind in _ITEMS}
        tier = reader.tier if isinstance(reader.tier, str) else None
        self._arguments = (self._outline.key, reader.model, tier, _counts(reader.block, call), items)

    async def ask(self) -> Evidence | None:
        """The call with the gateway's figure, if it has one. None if the calculator did not answer in time."""
        assert self._destination.bundled
        return self._priced(await self._destination.bundled.planner.link.ask("price", *self._arguments))

    async def ask_until_answered(self, gateway: Gateway) -> Evidence | None:
        """By now another run of the gateway may have taken over. It prices the call only as the same model's."""
        for _ in range(LATE_SECONDS // RETRY_SECONDS):
            if gateway.bundled and gateway.is_up:
                planner = gateway.bundled.planner
                plan = await planner.plan(self._outline)
                if plan.lasts and (plan.provider, plan.model) != (self._plan.provider, self._plan.model):
                    return None
                if answer := await planner.link.ask("price", *self._arguments):
                    return self._priced(answer)
                if answer is not None:  # The gateway has let go of this plan's calculator.
                    planner.forget(self._outline.key)
            await asyncio.sleep(RETRY_SECONDS)
        return None

    def _priced(self, answer: list[float] | None) -> Evidence | None:
        if not answer:
            return None
        report: Report | None = charges.gateway_report(*answer)
        notes = {"own_rates": self._plan.own_rates}
        return replace(self._call, report=charges.best_report(report, self._block, notes, from_provider=True))


def needs_calculator(call: Evidence, destination: Destination) -> bool:
    if destination.plan is None or call.usage is None:
        return False
    return destination.plan.own_rates or not (call.report or runs_on_own_hardware(destination.model or ""))


def _counts(block: Json, call: Evidence) -> Json:
    """The provider's usage block. A chat's totals are our reader's, since some hosts leave reasoning out of theirs."""
    if "prompt_tokens" not in block or call.usage is None:
        return block
    counts: dict[str, Any] = {}
    for name, value in block.items():
        # Details that are all zero change nothing, and would take a third of the calculator's time.
        if any(value.values()) if isinstance(value, dict) else value:
            counts[name] = value
    asked, answered = call.usage.input, call.usage.output or 0
    counts |= {"prompt_tokens": asked, "completion_tokens": answered, "total_tokens": asked + answered}
    if call.usage.cache_read:
        counts["prompt_tokens_details"] = counts.get("prompt_tokens_details", {}) | {
            "cached_tokens": call.usage.cache_read
        }
    return counts
