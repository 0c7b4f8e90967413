"""Which of an upstream reply's headers go back to the caller."""

from functools import lru_cache

from aisoc_cost.server.bodies import Header

_RETURNED = (
    "content-type",
    "retry-after",
    "x-should-retry",
    "x-request-id",
    "request-id",
    "x-ratelimit-",
    "anthropic-",
    "openai-model",
    "x-codex-",
    "x-amzn-errortype",
    "x-amzn-requestid",
)
# These name the operator's account.
_WITHHELD = ("anthropic-organization", "anthropic-workspace")
# LiteLLM passes a provider's headers on behind this prefix.
_RELAYED = "llm_provider-"


def returned_headers(status: int, headers: dict[str, str]) -> list[Header]:
    ok = status < 400
    return [
        (passed, value.encode(errors="surrogateescape"))
        for name, value in headers.items()
        if (passed := _returned(name, ok))
    ]


@lru_cache(maxsize=1024)
def _returned(name: str, ok: bool) -> bytes | None:
    if not ok and name.startswith(f"{_RELAYED}retry-after"):
        name = name.removeprefix(_RELAYED)
    return name.encode("latin-1") if name.startswith(_RETURNED) and not name.startswith(_WITHHELD) else None
