"""What a call used, as quantities by kind and by model. Each kind that we know is declared here, with its unit."""

from enum import StrEnum

from msgspec import Struct


class Unit(StrEnum):
    TOKENS = "tokens"
    CHARACTERS = "characters"
    SECONDS = "seconds"
    IMAGES = "images"
    USES = "uses"

    @property
    def per(self) -> int:
        """How many of them a rate is for."""
        return _PER[self][0]

    @property
    def rate(self) -> str:
        return _PER[self][1]


_PER = {
    Unit.TOKENS: (10**6, "per million tokens"),
    Unit.CHARACTERS: (10**6, "per million characters"),
    Unit.SECONDS: (3_600, "per hour"),
    Unit.IMAGES: (10**3, "per 1,000 images"),
    Unit.USES: (10**3, "per 1,000"),
}

# Tokens that have a rate of their own, and the larger count that each is a part of.
PART_OF = {
    "input_audio": "input",
    "input_image": "input",
    "input_video": "input",
    "output_audio": "output",
    "output_image": "output",
    "output_video": "output",
    "cache_audio_read": "cache_read",
    "cache_image_read": "cache_read",
    "cache_write_1h": "cache_write",
    "cache_write_12h": "cache_write",
}
MAIN_KINDS = ("input", "output", "cache_read", "cache_write")
# Uses of a provider's tools, which are billed on top of a call's tokens.
TOOL_USES = (
    *("web_searches", "web_search_previews", "web_pages", "storage_searches"),
    *("grounded_prompts", "maps_prompts", "code_sessions", "server_tools"),
)
KINDS = {
    **dict.fromkeys((*MAIN_KINDS, *PART_OF), Unit.TOKENS),
    "input_characters": Unit.CHARACTERS,
    "audio_seconds": Unit.SECONDS,
    **dict.fromkeys(("generated_images", "output_images"), Unit.IMAGES),
    **dict.fromkeys((*TOOL_USES, "search_units", "requests"), Unit.USES),
}

# Some of what a call may be billed for, though nothing counts it.
UPSTREAM_CHARGE = "upstream_charge"
"""The provider behind OpenRouter may have sent a bill of its own, and the gateway dropped the sign of it."""
REFUSAL = "refusal"
"""The model declined, and nothing says whether for a reason that is billed."""


class Usage(Struct, omit_defaults=True, gc=False):
    input: int
    """Cached tokens included."""
    output: int | None
    """Reasoning included. None if it was not counted."""
    cache_read: int = 0
    cache_write: int = 0
    other: dict[str, int] = {}
    """Tokens that have rates of their own, and all that is not tokens."""
    service_tier: str | None = None
    steps: "tuple[Usage, ...]" = ()
    """If the provider made the call in steps, each is billed by itself. The counts above are their sum."""
    model: str | None = None
    """The model of a step, if that is not the call's own."""

    @property
    def tokens(self) -> int:
        return self.input + (self.output or 0)

    @property
    def fees(self) -> dict[str, int]:
        """What is billed beside the call's tokens."""
        return {kind: count for kind, count in self.other.items() if kind not in PART_OF}

    @property
    def detail(self) -> tuple[bool, int, int]:
        """Of two accounts of the same call, the one with more detail is nearer to the bill."""
        return self.output is not None, len(self.steps), len(self.other) + (self.service_tier is not None)
