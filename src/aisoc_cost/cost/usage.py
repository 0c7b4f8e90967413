"""What a call used, as quantities by kind and by model."""

from msgspec import Struct

# The larger count that each of these kinds is a part of.
PART_OF = {
    "input_audio": "input",
    "input_image": "input",
    "input_video": "input",
    "output_audio": "output",
    "output_image": "output",
    "output_video": "output",
    "cache_audio_read": "cache_read",
    "cache_write_1h": "cache_write",
    "cache_write_12h": "cache_write",
}
# The provider behind OpenRouter may have sent a bill of its own, and the gateway dropped the sign of it.
UPSTREAM_CHARGE = "upstream_charge"


class Usage(Struct, omit_defaults=True, gc=False):
    input: int
    """Cached tokens included."""
    output: int | None
    """Reasoning included. None if only the input was counted."""
    cache_read: int = 0
    cache_write: int = 0
    other: dict[str, int] = {}
    """Tokens that have rates of their own, and uses of tools."""
    service_tier: str | None = None
    steps: "tuple[Usage, ...]" = ()
    """If the provider ran the call in steps, each is billed by itself. The counts above are their sum."""
    model: str | None = None
    """The model of a step that did not run on the call's own."""

    @property
    def tokens(self) -> int:
        return self.input + (self.output or 0)

    @property
    def fees(self) -> dict[str, int]:
        return {kind: count for kind, count in self.other.items() if not is_tokens(kind)}

    @property
    def detail(self) -> tuple[bool, int, int]:
        """Of two accounts of the same call, the one with more detail is nearer to the bill."""
        return self.output is not None, len(self.steps), len(self.other) + (self.service_tier is not None)


def is_tokens(kind: str) -> bool:
    """Tokens are priced by the million, and everything else by the thousand."""
    return kind.startswith(("input", "output", "cache")) or kind.endswith("tokens")
