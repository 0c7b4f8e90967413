"""What a gateway says that each name can resolve to, and at what price."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any
from urllib.parse import quote

import aiohttp
from msgspec import Struct

from aisoc_cost.cost.models import concrete, split
from aisoc_cost.dialects.usage import Json, name, objects, part
from aisoc_cost.errors import NotFound

_FALLBACK_TYPES = ("general", "context_window", "content_policy")
_TIMEOUT = aiohttp.ClientTimeout(10)
_UNIT_RATES = {
    "audio_seconds": "input_cost_per_second",
    "input_characters": "input_cost_per_character",
    "search_units": "input_cost_per_query",
}


class Deployment(Struct, frozen=True, cache_hash=True):
    model: str | None
    """None if it cannot be told."""
    input_usd: float = 0
    """The highest of the gateway's rates for one token."""
    output_usd: float = 0
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    wildcard: bool = False
    """Only a wildcard serves the name, so the operator never chose this model."""
    search_usd: float = 0
    """The highest of the gateway's fees for one search."""
    units_usd: tuple[tuple[str, float], ...] = ()
    """The gateway's rate for one of each kind that the model is billed for in place of tokens."""
    margin_ratio: float = 0
    """What the operator has the gateway add to each call, as a share of its cost and as a fixed amount."""
    margin_usd: float = 0

    @property
    def is_priced(self) -> bool:
        return self.input_usd > 0 or self.output_usd > 0 or bool(self.units_usd)

    @property
    def states_its_charge(self) -> bool:
        """Its provider puts the cost in the reply, so a call is measured even with no known price."""
        return split(self.model or "")[0] in ("openrouter", "perplexity", "x-ai")


UNKNOWN = (Deployment(None),)


class Catalog:
    def __init__(self, page: Json | None = None, *, has_hook: bool = False, allows_direct_routes: bool = True) -> None:
        """`page` has the shape of the hook's `/aisoc-cost/catalog`."""
        self._page = page or {}
        self.has_hook, self.allows_direct_routes = has_hook, allows_direct_routes
        self.config: Json | None = self._page.get("config")
        """The bundled gateway's settings. Its entries then have all of their parameters."""
        self.unwatched: list[str] = self._page.get("unwatched", [])
        self._entries: dict[str, list[Json]] = defaultdict(list)
        for entry in objects(self._page.get("data")):
            if alias := name(entry.get("model_name")):
                self._entries[alias].append(entry)
        self.names = [alias for alias in self._entries if "*" not in alias]
        # As LiteLLM tries them: the longest first.
        self.wildcards = sorted(self._entries.keys() - self.names, key=lambda one: (-len(one), -one.count("*"), one))
        self.deployments = lru_cache(maxsize=4096)(self._find_deployments)

    def entries(self, model: str) -> list[tuple[Json, str | None]]:
        """The entries that serve a name, each with the concrete model that it would call, if that can be told."""
        if model in self._entries:
            return [(entry, _model(entry, None)) for entry in self._entries[model]]
        # A hidden alias is in no list, and outranks any wildcard.
        if model not in part(part(self.config or {}, "router_settings"), "model_group_alias"):
            for spelling in (model, concrete(model) or model):
                for alias in self.wildcards:
                    if match := re.match(re.escape(alias).replace(r"\*", "(.*)"), spelling):
                        return [(entry, _model(entry, match)) for entry in self._entries[alias]]
        return []

    def name_at(self, cloud: str, asked: str) -> str:
        """The name for a call in a cloud's own API. `asked` is the cloud's id of a model, or one of our names."""

        def served(one: str) -> set[str]:
            models = [model or "" for _, model in self.entries(one)]
            return set(models) if all(model.startswith(cloud) for model in models) else set()

        by_model = (one for one in self.names if any(model.endswith(f"/{asked}") for model in served(one)))
        for candidate in chain([asked] if asked in self._entries else (), by_model, (f"{cloud}/{asked}", asked)):
            if served(candidate):
                return candidate
        raise NotFound(f"No deployment serves {asked!r} at {cloud}. Add {cloud}/{asked} to the gateway's config.")

    def plain_fallbacks(self, model: str) -> list[str]:
        """The names that the bundled gateway would try after any failure, in order, with their own fallbacks."""

        def next_of(tried: str) -> list[Any]:
            return min(self._fallbacks("plain_fallbacks", tried), key=lambda rule: rule[0] == "*", default=("", []))[1]

        return _with_fallbacks(model, next_of)[1:]

    def has_special_fallbacks(self, model: str) -> bool:
        """Some depend on the kind of error, or change the call's parameters."""
        for tried in (model, *self.plain_fallbacks(model)):
            every, plain = (self._fallbacks(kind, tried) for kind in ("fallbacks", "plain_fallbacks"))
            if every != plain or any(isinstance(one, dict) for _, targets in plain for one in targets):
                return True
        return False

    def _fallbacks(self, kind: str, model: str) -> list[tuple[str, list[Any]]]:
        """Each rule that could apply to a name, with the name that it was written for."""
        spellings = ("*", model, model.partition("/")[2], concrete(model))
        rules = (entry if isinstance(entry, dict) else {"*": [entry]} for entry in self._page.get(kind, ()))
        return [(source, targets or []) for rule in rules for source, targets in rule.items() if source in spellings]

    def _find_deployments(self, model: str) -> tuple[Deployment, ...]:
        """Every deployment that can answer a call to this name, through fallbacks too."""

        def next_of(tried: str) -> list[Any]:
            return [one for _, targets in self._fallbacks("fallbacks", tried) for one in targets]

        names = _with_fallbacks(model, next_of)
        return tuple(dict.fromkeys(one for tried in names for one in self._deployments_of(tried)))

    def _deployments_of(self, model: str) -> Iterator[Deployment]:
        if not (entries := self.entries(model)):
            yield from UNKNOWN
        for entry, resolved in entries:
            yield self._deployment(entry, resolved)
            # A deployment can carry fallbacks of its own, which the gateway's list of them leaves out.
            if any(key.endswith("fallbacks") and value for key, value in part(entry, "litellm_params").items()):
                yield from UNKNOWN

    def _deployment(self, entry: Json, model: str | None) -> Deployment:
        info, written = part(entry, "model_info"), name(part(entry, "litellm_params").get("model")) or "*"
        wildcard = "*" in entry["model_name"] and "*" in written
        if wildcard:
            info = part(part(self._page, "prices"), model or "") | info
        numbers = {key: value for key, value in info.items() if type(value) in (int, float) and 0 < value < 1e9}
        margins = part(self._page, "margins")
        margin = margins.get((model or "").partition("/")[0], margins.get("global", 0))
        margin = margin if isinstance(margin, dict) else {"percentage": margin}

        def highest(*prefixes: str) -> float:
            return float(max((usd for key, usd in numbers.items() if key.startswith(prefixes)), default=0))

        return Deployment(
            model,
            input_usd=highest("input_cost_per_token", "input_cost_per_audio_token", "cache_creation_input_token_cost"),
            output_usd=highest(*(f"output_cost_per_{kind}token" for kind in ("", "audio_", "image_", "reasoning_"))),
            max_input_tokens=int(numbers.get("max_input_tokens", 0)) or None,
            max_output_tokens=int(numbers.get("max_output_tokens", 0)) or None,
            wildcard=wildcard,
            search_usd=max(filter(None, part(info, "search_context_cost_per_query").values()), default=0),
            units_usd=tuple((kind, highest(rate)) for kind, rate in _UNIT_RATES.items() if highest(rate)),
            margin_ratio=float(margin.get("percentage", 0)),
            margin_usd=float(margin.get("fixed_amount", 0)),
        )


def _model(entry: Json, match: re.Match[str] | None) -> str | None:
    parameters = part(entry, "litellm_params")
    written = name(parameters.get("model")) or "*"
    if match and 0 < written.count("*") < len(match.groups()):
        written = match.string
    for piece in match.groups() if match else ():
        written = written.replace("*", piece, 1)
    return None if "*" in written else concrete(written, name(parameters.get("custom_llm_provider")))


def _with_fallbacks(model: str, next_of: Callable[[str], list[Any]]) -> list[str]:
    """A name, and then those that its fallbacks lead to."""
    names = [model]
    for tried in names:
        following = (str(one.get("model") if isinstance(one, dict) else one) for one in next_of(tried))
        names += [other for other in dict.fromkeys(following) if other not in names]
    return names


async def fetch(session: aiohttp.ClientSession, url: str, headers: dict[str, str]) -> Catalog:
    async def get(path: str, *absent: int) -> dict[str, Any]:
        async with session.get(f"{url}{path}", headers=headers, timeout=_TIMEOUT) as response:
            if response.status in absent:
                return {}
            response.raise_for_status()
            body = await response.json(content_type=None)
            return body if isinstance(body, dict) else {}

    if page := await get("/aisoc-cost/catalog", 401, 403, 404):
        return Catalog(page, has_hook=True)
    page = {"data": (await get("/model/info")).get("data")}
    fallbacks = [
        {alias: (await get(f"/fallback/{quote(alias, safe='')}?fallback_type={kind}", 404)).get("fallback_models")}
        for alias in Catalog(page).names
        for kind in _FALLBACK_TYPES
    ]
    return Catalog(page | {"fallbacks": fallbacks})
