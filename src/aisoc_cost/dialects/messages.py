"""Anthropic's Messages API."""

from typing import Any, ClassVar

from aisoc_cost.dialects.api import Api, described, ids
from aisoc_cost.dialects.raw_json import Fields
from aisoc_cost.dialects.size import Size, members
from aisoc_cost.errors import UserError

# `fallbacks` is not here, because LiteLLM would take it for its own key of that name.
_KEYS = """model stream max_tokens messages billing_policy cache_control compaction container context_management
    diagnostics fallback_credit_token inference_geo mcp_servers metadata output_config output_format resumption
    safeguards server_timeout_minutes service_tier speed stop_sequences system temperature thinking thread tool_choice
    tools top_k top_p"""


class Messages(Api):
    name = "Messages"
    paths: ClassVar = {"/messages": True, "/messages/count_tokens": False}
    keys = frozenset(_KEYS.split())
    prompt_keys = ("messages", "system")
    outside_keys = ("container", "mcp_servers")

    def error(self, error: UserError) -> dict[str, Any]:
        return {"type": "error", "error": described(error)}

    def error_event(self, error: UserError) -> bytes:
        return b"\n\nevent: error\ndata: %s\n\n" % self.error_body(error)

    def earlier_ids(self, body: Fields) -> list[str]:
        earlier = (members(body[key]).get("previous_message_id") for key in ("thread", "diagnostics") if key in body)
        return ids((*earlier, body.get("container")))

    def measure(self, body: Fields, size: Size) -> None:
        super().measure(body, size)
        size.outside |= "previous_message_id" in members(body.get("thread"))


API = Messages()
