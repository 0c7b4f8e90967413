"""OpenAI's Responses API."""

import base64
import re
from contextlib import suppress
from typing import ClassVar

from aisoc_cost.dialects.api import OPENAI_KEYS, SELF_HOSTED_KEYS, Api
from aisoc_cost.dialects.raw_json import Fields, setting
from aisoc_cost.dialects.size import Size, members, positive, word

_KEYS = f"""{OPENAI_KEYS} {SELF_HOSTED_KEYS} access_programs background background_options client_metadata
    context_management conversation image include input instructions max_output_tokens max_tool_calls multi_agent
    personality previous_response_id prompt reasoning storage_routing text truncation"""

STORED_PATH = re.compile(r"/responses/([\w=+-]+)(/input_items)?", re.ASCII)


class Responses(Api):
    name = "Responses"
    paths: ClassVar = {"/responses": True, "/responses/compact": True, "/responses/input_tokens": False}
    keys = frozenset(_KEYS.split())
    prompt_keys = ("input",)
    outside_keys = ("previous_response_id", "conversation", "prompt", "plugins", "preset")

    def earlier_ids(self, body: Fields) -> list[str]:
        compared = members(body.get("prompt_cache_options")).get("comparison_response_id")
        return [found for value in (body.get("previous_response_id"), compared) if (found := word(value))]

    def measure(self, body: Fields, size: Size) -> None:
        super().measure(body, size)
        if most := positive(setting(body.get("max_tool_calls"))):
            size.tools = {kind: min(uses or most, most) for kind, uses in size.tools.items()}
        if setting(members(body.get("multi_agent")).get("enabled")):
            size.add_tool("multi_agent")


def providers_id(response_id: str) -> str:
    """The provider's own id of a response. LiteLLM gives out one that wraps it, with the deployment's name."""
    with suppress(ValueError):
        wrapped = base64.b64decode(response_id.replace("resp_", "") + "==").decode()
        if "response_id:" in wrapped:
            return wrapped.rpartition("response_id:")[2].partition(";")[0]
    return response_id


API = Responses()
