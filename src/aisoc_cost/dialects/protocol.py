"""What the proxy and its clients agree on: how a call is labelled, and the receipt that it comes back with."""

import json
from collections.abc import Mapping
from urllib.parse import quote, unquote

import msgspec

from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.cost.labels import parse_tags
from aisoc_cost.dialects.usage import name
from aisoc_cost.errors import UserError

KEY_PREFIX = "sk-aisoc-"
LABEL_HEADERS = ("x-aisoc-run-id", "x-aisoc-case-id", "x-aisoc-step")
USER_HEADER, TAGS_HEADER = "x-aisoc-user", "x-aisoc-tags"
CALL_ID_HEADER = "x-aisoc-call-id"
# When a batch was sent by its sender's clock, in seconds since 1970, so that a wrong clock can be allowed for.
SENT_AT_HEADER = "x-aisoc-sent-at"
# The SDK sets this on the OpenTelemetry span within which it meters a call.
RECORDED_ATTRIBUTE = "aisoc.recorded"
# The evidence that the proxy settled a call with, for a caller who keeps totals of its own.
RECEIPT_HEADER = "x-aisoc-evidence"
# A stream's headers are sent before its cost is known, so its receipt is a comment line, which clients pass over.
RECEIPT_COMMENT = b": aisoc-evidence "
# RFC 8187's way to spell any text in a header, for clients that send only ASCII.
_ENCODED = "UTF-8''"

_decode = msgspec.json.Decoder(Evidence).decode


def write_label(text: str) -> str:
    return _ENCODED + quote(text)


def read_label(value: bytes) -> str | None:
    """None if it is not text that the ledger can hold."""
    try:
        return name(_decoded(value))
    except UnicodeDecodeError:
        return None


def write_tags(tags: Mapping[str, str]) -> str:
    return ",".join(write_label(f"{tag}={value}") for tag, value in tags.items())


def read_tags(value: bytes) -> dict[str, str] | None:
    """`team=red,env=prod`. Each pair may be encoded by itself, as a label is."""
    try:
        return parse_tags(map(_decoded, value.split(b","))) or None
    except UnicodeDecodeError:
        raise UserError(f"{TAGS_HEADER} must be UTF-8 text.") from None


def _decoded(value: bytes) -> str:
    text = value.decode()
    return unquote(text.removeprefix(_ENCODED), errors="strict") if text.startswith(_ENCODED) else text


def write_receipt(evidence: Evidence) -> bytes:
    encoded = msgspec.json.encode(evidence)
    plain = encoded.isascii() and b"\x7f" not in encoded
    return encoded if plain else json.dumps(msgspec.to_builtins(evidence)).encode()


def read_receipt(value: str | bytes) -> Evidence | None:
    try:
        return _decode(value)
    except (ValueError, RecursionError):
        return None
