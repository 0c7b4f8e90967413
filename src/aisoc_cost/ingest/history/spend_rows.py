"""A row of LiteLLM's spend log, read as the record that the gateway's callback would have sent."""

import hashlib
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from aisoc_cost.cost.clock import SECOND, Micros, to_micros
from aisoc_cost.cost.evidence import Evidence, Source, Tokens
from aisoc_cost.dialects.usage import Json, name, part
from aisoc_cost.ingest.callback import Record


class _Row(msgspec.Struct):
    request_id: Annotated[str, Meta(min_length=1)]
    startTime: datetime
    spend: float | None
    model: str | None
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    endTime: datetime | None = None
    litellm_call_id: str | None = None
    model_group: str | None = None
    custom_llm_provider: str | None = None
    status: Literal["success", "failure", ""] | None = None
    cache_hit: str | bool | None = None
    metadata: Json | str | None = None
    api_base: Any = None
    user: Any = None
    end_user: Any = None
    team_id: Any = None
    request_tags: list[Any] | str | None = None


class LoggedCall(NamedTuple):
    call: Evidence
    has_id: bool
    """An old gateway does not log a call's id, so its rows cannot be matched with the ledger's calls."""


def read_row(raw: Any, now: Micros) -> LoggedCall:
    """Raises ValueError, naming the field, for a row that cannot be right."""
    row = msgspec.convert(raw, _Row, strict=False)
    metadata = row.metadata or {}
    if isinstance(metadata, str):
        metadata = msgspec.json.decode(metadata, type=Json | None) or {}
    tags = row.request_tags
    if isinstance(tags, str):
        tags = msgspec.json.decode(tags) if tags.startswith("[") else tags.split(",")
    owners = {"user_api_key_user_id": row.user, "user_api_key_team_id": row.team_id}
    call_id = row.litellm_call_id or name(metadata.get("litellm_call_id"))
    record = {
        "id": row.request_id,
        "api_base": row.api_base,
        "end_user": row.end_user,
        "request_tags": tags,
        "litellm_call_id": storable(call_id or row.request_id),
        "status": row.status or metadata.get("status") or "success",
        "startTime": to_micros(row.startTime) / SECOND,
        "endTime": row.endTime and to_micros(row.endTime) / SECOND,
        "model": row.model,
        # After a fallback, the row's own group is the alias that answered.
        "model_group": metadata.get("original_model_group") or row.model_group,
        "custom_llm_provider": row.custom_llm_provider,
        "response_cost": row.spend,
        "cache_hit": str(row.cache_hit).lower() == "true",
        # No column says so, but the gateway writes a cost into the usage that it pieces together for a broken stream.
        "stream": "cost" in part(metadata, "usage_object") or bool(metadata.get("billed_retry_attempt")),
        "prompt_tokens": row.prompt_tokens,
        "completion_tokens": row.completion_tokens,
        "metadata": metadata | {key: value for key, value in owners.items() if value},
        "cost_breakdown": part(metadata, "cost_breakdown"),
        "error_information": part(metadata, "error_information"),
    }
    call = msgspec.json.decode(msgspec.json.encode(record), type=Record).evidence(now, Source.IMPORT)
    return LoggedCall(call, bool(call_id))


def storable(call_id: str) -> str:
    """The Responses API's ids run to hundreds of characters."""
    return name(call_id) or f"import-{hashlib.sha256(call_id.encode(errors='replace')).hexdigest()}"
