"""OpenAI's Chat Completions API, which most other providers and self-hosted servers speak too."""

from typing import ClassVar

from aisoc_cost.dialects.api import OPENAI_KEYS, SELF_HOSTED_KEYS, Api
from aisoc_cost.dialects.raw_json import Fields, starts
from aisoc_cost.dialects.size import Size

_KEYS = f"""{OPENAI_KEYS} {SELF_HOSTED_KEYS} messages audio frequency_penalty function_call functions logit_bias
    logprobs max_completion_tokens max_tokens modalities n prediction presence_penalty reasoning reasoning_effort
    response_format seed stop thinking verbosity web_search_options"""


class Chat(Api):
    name = "Chat Completions"
    paths: ClassVar = {"/chat/completions": True}
    keys = frozenset(_KEYS.split())
    prompt_keys = ("messages",)
    # OpenRouter's and Azure's ways to add search results or stored settings.
    outside_keys = ("plugins", "preset", "data_sources")

    def measure(self, body: Fields, size: Size) -> None:
        super().measure(body, size)
        if starts(body.get("web_search_options"), b"{"):
            size.add_tool("web_searches")


API = Chat()
