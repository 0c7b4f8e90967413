"""The proxy's refusal, as one exception that is also the one that the client would have raised."""

import sys
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import msgspec

if TYPE_CHECKING:
    from httpx2 import Response


class BudgetExceeded(Exception):
    """The proxy refused a call. It was never made, and trying again will not help until the budget lifts."""

    budget: str | None = None
    """`hard_cap`, `token_cap`, `run_cap` or `unpriced_model`."""
    covers: str | None = None
    """Whose budget it is, such as `tenant`, `user:ada` or `tag:env=prod`."""
    lifts_at: datetime | None = None
    """None if time alone will not lift it."""


class _Error(msgspec.Struct):
    code: Literal["deterministic_only"]
    message: str
    budget: str
    covers: str | None = None
    lifts_at: datetime | None = None


class _Body(msgspec.Struct):
    error: _Error


def refusal_in(response: "Response", model: str) -> BudgetExceeded | None:
    """None for anyone else's 402. Clients retry or wrap an exception that is not their own, so it takes their type."""
    try:
        error = msgspec.json.decode(response.content, type=_Body).error
    except ValueError:
        return None
    asked, body = response.request.headers, response.json()
    anthropic = sys.modules.get("anthropic") if "anthropic-version" in asked else None
    openai = sys.modules.get("openai")
    pydantic_ai = sys.modules.get("pydantic_ai") if "pydantic-ai" in asked.get("user-agent", "") else None
    refusal: BudgetExceeded
    if pydantic_ai and (anthropic or openai):
        # It would turn a status error into an error of its own, so that is the one to be.
        own = anthropic.AnthropicError if anthropic else sys.modules["openai"].OpenAIError
        refusal = _subclass_of(pydantic_ai.ModelHTTPError, own)(response.status_code, model, body["error"])
    elif anthropic:
        refusal = _subclass_of(anthropic.APIStatusError)(error.message, response=response, body=body)
    elif openai:
        refusal = _subclass_of(openai.APIStatusError)(error.message, response=response, body=body["error"])
    else:
        refusal = BudgetExceeded(error.message)
    refusal.budget, refusal.covers, refusal.lifts_at = error.budget, error.covers, error.lifts_at
    return refusal


@cache
def _subclass_of(*bases: type) -> Any:
    return type("BudgetExceeded", (BudgetExceeded, *bases), {"__module__": "aisoc_cost", "__reduce__": _pickled})


def _pickled(refusal: BudgetExceeded) -> tuple[object, ...]:
    """Pickle cannot find a class that was made at run time, so a refusal crosses to another process plain."""
    return BudgetExceeded, (str(refusal),), {name: getattr(refusal, name) for name in ("budget", "covers", "lifts_at")}
