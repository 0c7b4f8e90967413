"""OpenAI's legacy Completions API, which self-hosted servers still speak."""

from typing import ClassVar

from aisoc_cost.dialects.api import SELF_HOSTED_KEYS, Api
from aisoc_cost.dialects.chat import ChatReply
from aisoc_cost.dialects.raw_json import Fields, setting, starts
from aisoc_cost.dialects.size import Size, each, positive

_KEYS = f"""{SELF_HOSTED_KEYS} model prompt best_of echo frequency_penalty logit_bias logprobs max_tokens n
    presence_penalty seed stop stream stream_options suffix temperature top_p user"""


class Completions(Api):
    name, title = "completions", "Completions"
    paths: ClassVar = {"/completions": True}
    keys = frozenset(_KEYS.split())
    reply = ChatReply
    usage_is_optional = True

    def measure(self, body: Fields, size: Size) -> None:
        """Each prompt of a list is completed by itself. A list of numbers is one prompt, in tokens."""
        prompts = sum(starts(one, b'"') or starts(one, b"[") for one in each(body.get("prompt")))
        size.choices = max(size.choices, positive(setting(body.get("best_of"))) or 1) * max(prompts, 1)
        size.reasoning = False


API = Completions()
