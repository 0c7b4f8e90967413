"""The proxy's receipt: the evidence that it settled a call with, for a caller who keeps totals of its own."""

import json

import msgspec

from aisoc_cost.cost.evidence import Evidence

HEADER = "x-aisoc-evidence"
# A stream's headers leave before it has run, so its receipt is a comment line, which clients pass over.
COMMENT = b": aisoc-evidence "

_decode = msgspec.json.Decoder(Evidence).decode


def write(evidence: Evidence) -> bytes:
    encoded = msgspec.json.encode(evidence)
    plain = encoded.isascii() and b"\x7f" not in encoded
    return encoded if plain else json.dumps(msgspec.to_builtins(evidence)).encode().replace(b"\x7f", b"\\u007f")


def read_header(value: str | bytes) -> Evidence | None:
    try:
        return _decode(value)
    except (ValueError, RecursionError):
        return None
