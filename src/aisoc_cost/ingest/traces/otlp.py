"""An OTLP export, in protobuf or JSON, as a stream of records with only the attributes that are asked for."""

import re
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from aisoc_cost.dialects import raw_json
from aisoc_cost.errors import BadRequest, TooLarge
from aisoc_cost.ingest.traces.conventions import USAGE_PREFIXES

MAX_RECORDS = 20_000
# A parsed message can take twenty times its size, so a larger one than this is parsed an attribute at a time.
PIECE_BYTES = 256 * 1024
MAX_FIELDS = 250_000
MAX_JSON_VALUES = 1_000_000

Attributes = dict[str, Any]


class Record(NamedTuple):
    """A span or a log event. `item` has the fields of OTLP's message, under their names in protobuf."""

    resource: Attributes
    scope: str
    item: Any
    attributes: Attributes


def records(body: bytes, *, logs: bool, json: bool, wanted: Container[str]) -> Iterator[Record]:
    count = 0
    try:
        kind = LogRecord if logs else Span
        groups = _json_groups(body, logs, wanted) if json else _Protobuf().groups(body, kind, wanted)
        for resource, scope, items in groups:
            for item, attributes in items:
                if (count := count + 1) > MAX_RECORDS:
                    raise TooLarge(f"An export holds at most {MAX_RECORDS:,} spans or log records. Send it in parts.")
                yield Record(resource, scope, item, _values(attributes, wanted))
    except (DecodeError, IndexError):
        raise BadRequest("The body is not an OTLP export in protobuf, or is nested over 100 messages deep.") from None
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"The body is not an OTLP export in JSON: {error}.") from None


def _values(attributes: Iterable[Any], wanted: Container[str]) -> Attributes:
    """A zero, an empty text and a value with parts all read as False."""
    return {
        key: value.string_value or value.int_value or value.double_value or value.bool_value
        for attribute in attributes
        if ((key := attribute.key) in wanted or key.startswith(USAGE_PREFIXES))
        and (value := attribute.value) is not None
    }


# A resource's attributes, the name of an instrumentation, and its items, each with its attributes.
_Group = tuple[Attributes, str, Iterable[tuple[Any, Iterable[Any]]]]


class _Protobuf:
    """Walks an export's envelope, so that spans are parsed one at a time and a limit stops the work at once."""

    def __init__(self) -> None:
        self._fields_left = MAX_FIELDS

    def groups(self, body: bytes, kind: type[Span | LogRecord], wanted: Container[str]) -> Iterator[_Group]:
        # At each level of the envelope, field 1 describes the sender and field 2 repeats what it sent.
        for of_resource in self._numbered(memoryview(body), 1):
            _, resource = self._parse(Resource, next(self._numbered(of_resource, 1), _EMPTY))
            shared = _values(resource, wanted)
            for of_scope in self._numbered(of_resource, 2):
                scope, _ = self._parse(InstrumentationScope, next(self._numbered(of_scope, 1), _EMPTY))
                yield shared, scope.name, (self._parse(kind, data) for data in self._numbered(of_scope, 2))

    def _parse(self, kind: Any, data: memoryview) -> tuple[Any, Iterable[Any]]:
        if len(data) <= PIECE_BYTES:
            message = kind.FromString(data)
            return message, message.attributes
        fields = kind.DESCRIPTOR.fields_by_number
        single = {number: whole for number, whole, _ in self._fields(data) if len(whole) <= PIECE_BYTES}
        message = kind.FromString(b"".join(single[n] for n in single if n in fields and not fields[n].is_repeated))
        attributes = self._numbered(data, kind.ATTRIBUTES_FIELD_NUMBER)
        return message, (KeyValue.FromString(bytes(piece)) for piece in attributes if len(piece) <= PIECE_BYTES)

    def _numbered(self, data: memoryview, wanted: int) -> Iterator[memoryview]:
        return (content for number, _, content in self._fields(data) if number == wanted)

    def _fields(self, data: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
        """Each field's number, its whole encoding, and its content."""
        end = 0
        while (start := end) < len(data):
            self._fields_left -= 1
            if self._fields_left < 0:
                raise TooLarge(f"The export has too many parts: over {MAX_FIELDS:,} fields. Send it in parts.")
            tag, at = _varint(data, start)
            if tag & 7 == 2:
                length, at = _varint(data, at)
                end = at + length
            elif tag & 7 == 0:
                end = _varint(data, at)[1]
            else:
                end = at + _FIXED_BYTES.get(tag & 7, len(data))
            if end > len(data):
                raise DecodeError
            yield tag >> 3, data[start:end], data[at:end]


_EMPTY = memoryview(b"")
# By wire type.
_FIXED_BYTES = {1: 8, 5: 4}


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise DecodeError


# OTLP's JSON writes ids in hex, which protobuf's own JSON parser would take for base64.
class _Json(msgspec.Struct, rename="camel", gc=False):
    pass


class _Value(_Json):
    string_value: str | None = None
    int_value: int | float | str | None = None
    double_value: float | str | None = None
    bool_value: bool | None = False


class _Attribute(_Json):
    key: str = ""
    value: _Value | None = None


class _Status(_Json):
    code: int | str | None = None


class _Item(_Json):
    """A span, a log record, a resource or a scope."""

    name: str | None = None
    attributes: list[_Attribute] | None = None
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    time_unix_nano: int | None = None
    observed_time_unix_nano: int | None = None
    status: _Status | None = None


# JavaScript leaves half of a character where it cuts a prompt to length, and the decoder would refuse the whole export.
_HALF_CHARACTER = re.compile(rb"\\ud(?:[89ab]\w\w(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f]\w\w)")
# Not strict, since a 64-bit number may be written as text.
_decode_item = msgspec.json.Decoder(_Item | None, strict=False).decode
_decode_attribute = msgspec.json.Decoder(_Attribute, strict=False).decode


def _json_groups(body: bytes, logs: bool, wanted: Container[str]) -> Iterator[_Group]:
    # A real export has well over 8 bytes for each value. A denser one would take many times its size in memory.
    raw_json.check_shape(body, min(10_000 + len(body) // 8, MAX_JSON_VALUES))
    body = _HALF_CHARACTER.sub(rb"\\ufffd", body, MAX_RECORDS)
    kind, items = ("Logs", "logRecords") if logs else ("Spans", "spans")
    for of_resource in map(raw_json.fields, _listed(raw_json.fields(body or b"{}"), f"resource{kind}")):
        resource = _values(_parse_json(of_resource.get("resource"))[1], wanted)
        for of_scope in map(raw_json.fields, _listed(of_resource, f"scope{kind}")):
            scope, _ = _parse_json(of_scope.get("scope"))
            yield resource, scope.name or "", map(_parse_json, _listed(of_scope, items))


def _listed(fields: raw_json.Fields, key: str) -> Iterable[msgspec.Raw]:
    value = fields.get(key)
    if value is None or raw_json.starts(value, b"null"):
        return ()
    if not raw_json.starts(value, b"["):
        raise ValueError(f"`{key}` must be an array")
    return raw_json.items(value)


def _parse_json(text: msgspec.Raw | None) -> tuple[_Item, Iterable[_Attribute]]:
    if text is None or len(text) <= PIECE_BYTES:
        item = (text and _decode_item(text)) or _Item()
        return item, item.attributes or ()
    fields = raw_json.fields(text)
    short = {key: value for key, value in fields.items() if len(value) <= PIECE_BYTES}
    pieces = (piece for piece in _listed(fields, "attributes") if len(piece) <= PIECE_BYTES)
    return _decode_item(msgspec.json.encode(short)) or _Item(), map(_decode_attribute, pieces)
