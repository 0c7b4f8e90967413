"""OpenAI's Responses API."""

import base64
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import ClassVar

from msgspec import Raw

from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.dialects.api import OPENAI_KEYS, SELF_HOSTED_KEYS, Api, ids
from aisoc_cost.dialects.raw_json import Fields, setting
from aisoc_cost.dialects.size import Size, members, parts, positive, word
from aisoc_cost.dialects.usage import name

_KEYS = f"""{OPENAI_KEYS} {SELF_HOSTED_KEYS} access_programs background background_options client_metadata
    context_management conversation image include input instructions max_output_tokens max_tool_calls multi_agent
    personality previous_response_id prompt reasoning storage_routing text truncation"""

# "litellm:" in base64.
_WRAPPED = ("resp_bGl0ZWxsbT", "cntr_bGl0ZWxsbT")
STORED_PATH = re.compile(r"/responses/([\w=+-]+)(/input_items)?", re.ASCII)
STORED_PARAMETER = re.compile(r"(include(\[]|%5B%5D|_obfuscation)?|stream|starting_after|after|before|limit|order)=.*")


class Responses(Api):
    name = "Responses"
    paths: ClassVar = {"/responses": True, "/responses/compact": True, "/responses/input_tokens": False}
    keys = frozenset(_KEYS.split())
    prompt_keys = ("input",)
    outside_keys = ("previous_response_id", "conversation", "prompt", "plugins", "preset")

    def earlier_ids(self, body: Fields) -> list[str]:
        compared = members(body.get("prompt_cache_options")).get("comparison_response_id")
        return ids(chain((body.get("previous_response_id"), compared, body.get("conversation")), _in_input(body)))

    def measure(self, body: Fields, size: Size) -> None:
        super().measure(body, size)
        if most := positive(setting(body.get("max_tool_calls"))):
            size.tools = {kind: min(uses or most, most) for kind, uses in size.tools.items()}
        if setting(members(body.get("multi_agent")).get("enabled")):
            size.add_tool("multi_agent")


def _in_input(body: Fields) -> Iterator[Raw | None]:
    runs_code = False
    for tool in parts(body.get("tools")):
        if container := tool.get("container") or tool.get("environment"):
            runs_code = True
            yield container
    for item in parts(body.get("input")):
        if "id" in item and (item.keys() <= {"id", "type"} or word(item.get("type")) == "item_reference"):
            yield item["id"]
        # A tool that is left to choose its container goes on in one that the input mentions.
        if runs_code:
            yield item.get("container_id") or item.get("environment")


def providers_id(response_id: str) -> str:
    """The provider's own id of a response or container. LiteLLM gives out one that adds the deployment's name."""
    with suppress(ValueError):
        wrapped = base64.b64decode(re.sub("resp_|cntr_", "", response_id).encode() + b"==").decode().split(";")
        if len(wrapped) > 2:
            return re.sub("(response|container)_id:", "", wrapped[2])
    return response_id


def ledger_id(response_id: object) -> str | None:
    """A response's id as the ledger keeps it: the provider's own, or a digest of one that is too long."""
    if not isinstance(response_id, str):
        return None
    if response_id.startswith(_WRAPPED):
        response_id = providers_id(response_id)
    if len(response_id) > MAX_ID_LENGTH:
        return f"sha256:{hashlib.sha256(response_id.encode(errors='replace')).hexdigest()}"
    return name(response_id)


API = Responses()
