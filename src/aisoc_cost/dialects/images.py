"""OpenAI's Images API: generations and edits."""

from typing import Any, ClassVar

from msgspec import Raw

from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects import openai_usage
from aisoc_cost.dialects.api import Api, ids
from aisoc_cost.dialects.embeddings import Counted, CountedReply
from aisoc_cost.dialects.raw_json import Fields, setting, starts
from aisoc_cost.dialects.size import Size, each, members, parts, positive, word
from aisoc_cost.dialects.usage import checked, in_steps, name

_KEYS = """model prompt background complexity frame_count frame_duration_ms moderation n output_compression
    output_format partial_images quality response_format safety_identifier size stream style svg user
    image images mask input_fidelity markup encrypted_edit_state previous_request_id store"""
# Well above the largest image at the highest quality, with its partial images.
MOST_TOKENS_AN_IMAGE = 32_000


class _Images(Counted):
    data: Raw = Raw()
    svg_usage: Any = None


class ImagesReply(CountedReply):
    event = _Images
    _images = 0
    _author: Any = None

    def read(self, event: _Images) -> None:
        if self.block and event.usage:
            # Nothing says whether a stream's later counts include its earlier ones.
            self.tools["further_images"] += 1
        super().read(event)
        self._images += sum(1 for _ in each(event.data)) if starts(event.data, b"[") else 0
        self._author = event.svg_usage or self._author

    def usage(self, model: str | None) -> Usage | None:
        usage = super().usage(None)
        if usage is None:
            return Usage(0, 0, other={"generated_images": self._images}) if self._images else None
        if usage.output and not self.block.get("output_tokens_details"):
            usage.other["output_image"] = usage.output
        if isinstance(self._author, dict) and (author := openai_usage.read_usage(self._author, None)):
            author.model = name(self._author.get("model")) or "unknown"
            return checked(in_steps([usage, author]))
        return usage


class Images(Api):
    name, title = "images", "Images"
    paths: ClassVar = {"/images/generations": True, "/images/edits": True}
    keys = frozenset(_KEYS.split())
    reply = ImagesReply
    takes_forms = True

    def survives_gateway(self, path: str, body: Fields) -> bool:
        """LiteLLM fails a stream after the provider has billed it, and drops the counts of an SVG's author."""
        is_svg = "svg" in body or word(body.get("output_format")) == "svg"
        return path == "/images/generations" and not (is_svg or starts(body.get("stream"), b"true"))

    def earlier_ids(self, body: Fields) -> list[str]:
        return ids([body.get("previous_request_id")])

    def measure(self, body: Fields, size: Size) -> None:
        size.output_tokens = MOST_TOKENS_AN_IMAGE * (positive(setting(body.get("frame_count"))) or 1)
        size.units = {"generated_images": size.choices}
        size.images += len(size.uploads)
        size.add_model(members(body.get("svg")).get("model"))
        for image in (*parts(body.get("images")), *parts(body.get("mask"))):
            size.add_file(image.get("file_id"))
            size.add_inline(image.get("image_url"), image=True)


API = Images()
