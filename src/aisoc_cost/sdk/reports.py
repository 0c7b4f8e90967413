"""A call in the reporting route's form, checked here as the server will check it."""

import logging
import operator
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import MAX_ID_LENGTH, Evidence, mint_call_id
from aisoc_cost.cost.usage import MAIN_KINDS
from aisoc_cost.ingest.batch import ReportedCall

log = logging.getLogger("aisoc_cost")

# The hook takes whole numbers of other libraries, such as NumPy's.
_encode = msgspec.json.Encoder(enc_hook=operator.index).encode
_decode = msgspec.json.Decoder(ReportedCall).decode

_COUNTS = (*(f"{kind}_tokens" for kind in MAIN_KINDS), "other_usage", "service_tier", "steps")
# What to give up, in turn, until a call can be stored. The rest of a faulty set of counts would give a false price.
_EXPENDABLE = ((), ("latency_ms",), _COUNTS, (*_COUNTS, "latency_ms"))


def new_id(started_at: clock.Micros) -> str:
    return mint_call_id(started_at, "sdk_")


def label(value: object) -> str | None:
    """A caller's name for something, as text that the ledger can hold. Names that differed still differ."""
    if value is None:
        return None
    text = str(value)
    if len(text) <= MAX_ID_LENGTH and text.isprintable():
        return text or None
    held = text.encode(errors="replace").decode().replace("\0", "?")
    if held == text and len(text) <= MAX_ID_LENGTH:
        return text
    return f"{held[: MAX_ID_LENGTH - 17]}~{sha256(text.encode(errors='surrogatepass')).hexdigest()[:16]}"


def checked(call: ReportedCall) -> tuple[bytes, Evidence]:
    """The call as it is sent, and the evidence that the server will take from that."""
    fault = None
    for fields in _EXPENDABLE:
        try:
            line = _encode(replace(call, **dict.fromkeys(fields)) if fields else call)
            evidence = _decode(line).evidence(clock.now())
        except (TypeError, ValueError, OverflowError) as error:
            fault = fault or str(error).replace("`$.", "`")
            continue
        if fault:
            log.warning("A call to %s is recorded without its faulty figures: %s.", call.model, fault)
        return line, evidence
    raise ValueError(fault)


def without_last_tag(line: bytes) -> bytes | None:
    """None if the line has no tags, or is no call at all."""
    try:
        call = _decode(line)
    except ValueError:
        return None
    return _encode(replace(call, tags=dict(list(call.tags.items())[:-1]))) if call.tags else None
