"""The words of a finding: what the waste is, and the change that ends it at that provider."""

from aisoc_cost.savings.arithmetic import REGIONAL, Kind, Waste
from aisoc_cost.savings.caches import Maker

_TITLES = {
    "never_repaid": "Cache writes cost more than their reads save",
    "needless_hour": "The cache is written for an hour, where five minutes would cost less",
    "expired": "The cache expires between a run's calls",
    "tools": "The tools change within a run, which breaks the cache",
    "system": "The system prompt changes within a run, which breaks the cache",
    "messages": "The cache breaks within a run, though the tools and system prompt stay the same",
    "unknown": "The cache breaks within a run",
    "never_cached": "The same tools and system prompt are sent again, and never cached",
    "cut_off": "Replies are cut off before their end",
    "failed_run": "Runs fail after their calls are paid for",
    "stopped_run": "Runs go on until their cap stops them",
    "runaway_run": "A run cost over ten times what a large one does",
}
_SAME_START = "Only add to the end of the messages, and keep the tool choice and the thinking settings the same."
# For each cause its fix, or the fix at each provider. `Maker.OTHER` stands for any that is not named.
_FIXES: dict[str, str | dict[Maker, str]] = {
    "never_repaid": {
        Maker.ANTHROPIC: "Take `cache_control` out of these requests, or put it only after the part that repeats.",
        Maker.BEDROCK: "Take `cachePoint` or `cache_control` out of these requests, or put it only after what repeats.",
        Maker.OPENAI: "Use `prompt_cache_options` and a `prompt_cache_breakpoint` to cache only the part that repeats.",
        Maker.OTHER: "Stop writing these prompts to the cache, or cache only the part that repeats.",
    },
    "needless_hour": 'Take `"ttl": "1h"` out of these requests, so that the cache lives for five minutes.',
    "expired": {
        Maker.OPENAI: 'Send `"prompt_cache_retention": "24h"`, which typically keeps the cache for 30 minutes.',
        Maker.BEDROCK: 'Add `"ttl": "1h"` to each `cachePoint` or `cache_control`.',
        Maker.OTHER: 'Add `"ttl": "1h"` to each `cache_control`.',
    },
    "tools": "Send the same tools, in the same order, on every call of a run.",
    "system": "Keep one system prompt for a whole run. Put what changes, such as the time, in the last message.",
    "messages": {Maker.OPENAI: f"{_SAME_START} Give a run's calls one `prompt_cache_key`.", Maker.OTHER: _SAME_START},
    "unknown": (
        "Keep the tools, the system prompt and the earlier messages the same for a whole run."
        " Send the calls through the proxy to learn which of them changes."
    ),
    "never_cached": {
        Maker.BEDROCK: "Add a `cachePoint`, or `cache_control`, at the end of the system prompt.",
        Maker.OPENAI: "Give the calls that begin alike one `prompt_cache_key`, so that they reach the same cache.",
        Maker.GOOGLE: "Gemini promises no hit. To be sure of one use `cachedContents`, which also bills for storage.",
        Maker.OTHER: 'Add `"cache_control": {"type": "ephemeral"}` to the last block of the system prompt.',
    },
    "cut_off": (
        "If these replies are thrown away, ask for shorter ones, or raise the output limit or the client's timeout"
        " so that one call is enough."
    ),
    "failed_run": "Open a failed run to see its error. Make the checks that fail before the first call to a model.",
    "stopped_run": "Open a stopped run to see where it loops, and limit the agent's steps.",
    "runaway_run": "Open the run to see where it loops, and give each run a budget.",
}
_STANDARD_TIER = {
    Maker.ANTHROPIC: "leave out `speed` and `inference_geo`",
    Maker.BEDROCK: "use the model's `global.` profile, with no `serviceTier`",
    Maker.OPENAI: 'send `"service_tier": "default"` to the global address',
    Maker.GOOGLE: "leave out `serviceTier`, and use the global address",
    Maker.OTHER: "ask for the standard tier",
}


def title(waste: Waste) -> str:
    if waste == REGIONAL:
        return "Keeping calls in one region adds to their cost"
    if waste.kind == Kind.PREMIUM_TIER:
        return f"The {waste.cause} tier adds to the cost"
    if waste.kind == Kind.LONG_PROMPT:
        return f"Prompts of over {int(waste.cause):,} tokens are billed at a higher rate"
    return _TITLES[waste.cause]


def fix(waste: Waste, model: str) -> str:
    maker = Maker.of(model)
    if waste.kind == Kind.PREMIUM_TIER:
        return f"This is a choice, and may be worth it. For calls that do not need it, {_STANDARD_TIER[maker]}."
    if waste.kind == Kind.LONG_PROMPT:
        return (
            "This is a choice, and may be worth it. To pay the lower rate, compact the conversation or split the work"
            f" before a prompt passes {int(waste.cause):,} tokens."
        )
    found = _FIXES[waste.cause]
    return found if isinstance(found, str) else found.get(maker, found[Maker.OTHER])
