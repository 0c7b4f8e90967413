"""What the proxy and its clients agree on: how a call is labelled, and the receipt that it comes back with."""

import json
from urllib.parse import quote, unquote

import msgspec

from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.dialects.usage import name

KEY_PREFIX = "sk-aisoc-"
LABEL_HEADERS = ("x-aisoc-run-id", "x-aisoc-case-id", "x-aisoc-step")
CALL_ID_HEADER = "x-aisoc-call-id"
# The evidence that the proxy settled a call with, for a caller who keeps totals of its own.
RECEIPT_HEADER = "x-aisoc-evidence"
# A stream's headers leave before it has run, so its receipt is a comment line, which clients pass over.
RECEIPT_COMMENT = b": aisoc-evidence "
# RFC 8187's way to spell any text in a header, for clients that send only ASCII.
_ENCODED = "UTF-8''"

_decode = msgspec.json.Decoder(Evidence).decode


def write_label(text: str) -> str:
    return _ENCODED + quote(text)


def read_label(value: bytes) -> str | None:
    """None if it is not text that the ledger can hold."""
    try:
        text = value.decode()
        return name(unquote(text.removeprefix(_ENCODED), errors="strict") if text.startswith(_ENCODED) else text)
    except UnicodeDecodeError:
        return None


def write_receipt(evidence: Evidence) -> bytes:
    encoded = msgspec.json.encode(evidence)
    plain = encoded.isascii() and b"\x7f" not in encoded
    return encoded if plain else json.dumps(msgspec.to_builtins(evidence)).encode()


def read_receipt(value: str | bytes) -> Evidence | None:
    try:
        return _decode(value)
    except (ValueError, RecursionError):
        return None
