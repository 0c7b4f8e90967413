"""OTLP exports for tests and benchmarks."""

import os
import time

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

PROTOBUF = {"content-type": "application/x-protobuf"}
CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "gpt-4o-mini",
    "gen_ai.usage.input_tokens": 1200,
    "gen_ai.usage.output_tokens": 300,
}
_KINDS = {str: "string_value", int: "int_value", float: "double_value", bool: "bool_value"}


def attributes(values):
    return [{"key": key, "value": {_KINDS[type(value)]: value}} for key, value in values.items() if value is not None]


def span(values=None, parent=None, seconds_ago=1, **fields):
    """A chat that comes to $0.00036, unless `values` change it. A value of None takes an attribute away."""
    start = time.time_ns() - seconds_ago * 10**9
    return {
        "trace_id": parent["trace_id"] if parent else os.urandom(16),
        "span_id": os.urandom(8),
        "parent_span_id": parent["span_id"] if parent else b"",
        "start_time_unix_nano": start,
        "end_time_unix_nano": start + 800 * 10**6,
        "attributes": attributes(CHAT | (values or {})),
        **fields,
    }


def export(*spans, resource=None):
    group = {"resource": {"attributes": attributes(resource or {})}, "scope_spans": [{"spans": spans}]}
    return ExportTraceServiceRequest(resource_spans=[group]).SerializeToString()
