"""What a gateway says that each alias can resolve to, and at what price."""

from collections import defaultdict
from typing import Any
from urllib.parse import quote

import aiohttp
from msgspec import Struct

from aisoc_cost.cost.models import concrete, split
from aisoc_cost.dialects.usage import name, objects, part

_FALLBACK_TYPES = ("general", "context_window", "content_policy")
_TIMEOUT = aiohttp.ClientTimeout(10)


class Deployment(Struct, frozen=True, cache_hash=True):
    model: str | None
    """None if it cannot be told, as behind a wildcard."""
    input_usd: float = 0
    """The dearest of the gateway's rates for one token."""
    output_usd: float = 0
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None

    @property
    def is_priced(self) -> bool:
        return self.input_usd > 0 or self.output_usd > 0

    @property
    def states_its_charge(self) -> bool:
        """Its provider puts the cost in the reply, so a call is measured even with no known price."""
        return split(self.model or "")[0] in ("openrouter", "perplexity", "x-ai")


UNKNOWN = (Deployment(None),)
Catalog = dict[str, tuple[Deployment, ...]]


async def fetch(session: aiohttp.ClientSession, url: str, headers: dict[str, str]) -> Catalog:
    """Every deployment that can answer each alias, through fallbacks too."""

    async def get(path: str, *, optional: bool = False) -> dict[str, Any]:
        async with session.get(f"{url}{path}", headers=headers, timeout=_TIMEOUT) as response:
            if optional and response.status == 404:
                return {}
            response.raise_for_status()
            body = await response.json(content_type=None)
            return body if isinstance(body, dict) else {}

    own: dict[str, list[Deployment]] = defaultdict(list)
    for entry in objects((await get("/model/info")).get("data")):
        if alias := name(entry.get("model_name")):
            own[alias].append(_deployment(entry))
            # A deployment can carry fallbacks of its own, which the gateway's list of them leaves out.
            if any(key.endswith("fallbacks") and value for key, value in part(entry, "litellm_params").items()):
                own[alias] += UNKNOWN
    fallbacks: dict[str, list[str]] = defaultdict(list)
    for alias in own:
        for kind in _FALLBACK_TYPES:
            found = await get(f"/fallback/{quote(alias, safe='')}?fallback_type={kind}", optional=True)
            fallbacks[alias] += map(str, found.get("fallback_models") or ())
    catalog = {}
    for alias in own:
        reach = [alias]
        for reached in reach:
            reach += [other for other in fallbacks.get(reached, ()) if other not in reach]
        catalog[alias] = tuple(dict.fromkeys(one for other in reach for one in own.get(other, UNKNOWN)))
    return catalog


def _deployment(entry: dict[str, Any]) -> Deployment:
    parameters, info = part(entry, "litellm_params"), part(entry, "model_info")
    model = concrete(name(parameters.get("model")), name(parameters.get("custom_llm_provider")))
    numbers = {key: value for key, value in info.items() if type(value) in (int, float) and 0 < value < 1e9}

    def dearest(*prefixes: str) -> float:
        return float(max((usd for key, usd in numbers.items() if key.startswith(prefixes)), default=0))

    return Deployment(
        None if model is None or "*" in model else model,
        dearest("input_cost_per_token", "input_cost_per_audio_token", "cache_creation_input_token_cost"),
        dearest("output_cost_per_token", "output_cost_per_audio_token", "output_cost_per_reasoning_token"),
        int(numbers.get("max_input_tokens", 0)) or None,
        int(numbers.get("max_output_tokens", 0)) or None,
    )
