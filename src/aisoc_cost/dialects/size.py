"""The most that a request could use, judged by its structure. The words of its text never count."""

from collections.abc import Iterator

from msgspec import Raw, Struct

from aisoc_cost.dialects.raw_json import MAX_CONTAINERS, Fields, fields, items, setting, starts
from aisoc_cost.errors import TooLarge

# Providers scale an image down, so its tokens have a ceiling, which its bytes do not tell.
IMAGE_TOKENS = 16_000
# This model's tokens are cheap, and it counts 33 times as many for an image.
GPT_4O_MINI_IMAGE_TOKENS = 48_200
# A page of a PDF can take 200 bytes, and is billed as its text and as an image.
FILE_TOKENS_PER_BYTE = 16
MAX_TOOLS, MAX_IDS = 1_000, 10_000


class Size(Struct, kw_only=True):
    text_bytes: int
    """The request without its images and files. No token is shorter than a byte."""
    images: int = 0
    file_bytes: int = 0
    outside: bool = False
    """It brings in input that it does not contain: a URL, a file's id, an earlier response, or a tool's results."""
    output_tokens: int | None = None
    """Its limit for each choice, reasoning included."""
    choices: int = 1
    tools: dict[str, int | None] = {}
    """The most uses of each of the provider's own tools, by the name of its rate, or else by its type."""
    units: dict[str, int] = {}
    """The most of each kind that a model may be billed for in place of tokens, such as seconds of audio."""
    uploads: list[int] = []
    """The size of each file in a form."""
    models: set[str] = set()
    """The models that it names beside its own, such as fallbacks and advisors."""
    files: set[str] = set()
    """The ids of the stored files that it names."""
    service_tier: str | None = None
    reasoning: bool | None = None
    """Whether it turns reasoning on or off. None leaves that to the model."""

    def input_tokens(self, model: str | None = None) -> int | None:
        """At most, on that model or on any. None if only the model's context window bounds it."""
        each_image = GPT_4O_MINI_IMAGE_TOKENS if model is None or "gpt-4o-mini" in model else IMAGE_TOKENS
        tokens = self.text_bytes + self.images * each_image + self.file_bytes * FILE_TOKENS_PER_BYTE
        return None if self.outside else tokens

    def add_inline(self, data: Raw | None, *, image: bool) -> None:
        length = len(data or b"")
        self.text_bytes -= length
        self.images += image
        self.file_bytes += 0 if image else length

    def add_link(self, url: Raw | None, *, image: bool) -> None:
        """An image or file that is given by its address, unless that is a `data:` URL."""
        if starts(url, b'"data:'):
            self.add_inline(url, image=image and starts(url, b'"data:image'))
        else:
            self.outside = True

    def add_tool(self, kind: str, most_uses: object = None) -> None:
        earlier, uses = self.tools.get(kind, 0), positive(most_uses)
        self.tools[kind] = None if earlier is None or uses is None else earlier + uses
        self.outside = True
        self._check_count()

    def add_model(self, model: Raw | None) -> None:
        if name := word(model):
            self.models.add(name)
            self._check_count()

    def add_file(self, file_id: Raw | None) -> None:
        if file_id and (name := word(file_id)):
            self.files.add(name)
            if len(self.files) > MAX_IDS:
                raise ValueError(f"it names more than {MAX_IDS:,} files")

    def _check_count(self) -> None:
        if len(self.tools) + len(self.models) > MAX_TOOLS:
            raise ValueError(f"it names more than {MAX_TOOLS:,} models and kinds of tool")


def positive(value: object) -> int | None:
    return value if type(value) is int and value > 0 else None


def word(value: Raw | None) -> str:
    """A name or a type, or nothing if the value is not text."""
    return setting(value) if starts(value, b'"') else ""


def members(value: Raw | None) -> Fields:
    """An object's members, or none if the value is no object."""
    return fields(value) if value is not None and starts(value, b"{") else {}


def each(value: Raw | None) -> Iterator[Raw]:
    """An array's items, or else the value itself."""
    if value is not None:
        for count, item in enumerate(items(value) if starts(value, b"[") else (value,)):
            if count == MAX_CONTAINERS:
                raise TooLarge(f"A list in the body has more than {MAX_CONTAINERS:,} items.")
            yield item


def parts(value: Raw | None) -> Iterator[Fields]:
    """The objects in an array, or the one object that stands for it."""
    return filter(None, map(members, each(value)))
