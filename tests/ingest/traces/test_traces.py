"""Calls from OpenTelemetry, through the routes that exporters use."""

import base64
import copy
import gzip
import json
import random
import subprocess
import sys
import time
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import permutations

import pytest
from google.protobuf.json_format import ParseDict
from google.rpc.status_pb2 import Status
from harness import ROOT, estimated, eventually
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from otlp import PROTOBUF, export, span

from aisoc_cost.cost import clock
from aisoc_cost.errors import UserError
from aisoc_cost.ingest.traces.conventions import SPANS, Names
from aisoc_cost.ingest.traces.reader import read_export

CASES = {
    case["name"]: case | {"body": base64.b64decode(case["body_base64"])}
    for case in map(json.loads, gzip.decompress((ROOT / "tests/data/otel.jsonl.gz").read_bytes()).splitlines())
}
COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
ID = "gen_ai.response.id"


def send(tenant, *spans, **options):
    reply = tenant.post("/v1/traces", content=export(*spans, **options), headers=PROTOBUF)
    assert (reply.status_code, reply.content) == (200, b"")


def replay(tenant, case, body, encoding="identity"):
    headers = {"content-type": case["content_type"], "content-encoding": encoding}
    reply = tenant.post(case["path"], content=body, headers=headers)
    assert reply.status_code == 200, reply.text
    assert reply.headers["content-type"] == case["content_type"]


def plain_body(case):
    return gzip.decompress(case["body"]) if case.get("content_encoding") else case["body"]


def one_by_one(case):
    """An export for each span or log record of a case."""
    if case["content_type"] == "application/json":
        names = (
            ("resourceLogs", "scopeLogs", "logRecords")
            if "logs" in case["path"]
            else ("resourceSpans", "scopeSpans", "spans")
        )
        return [
            json.dumps({names[0]: [resource | {names[1]: [scope | {names[2]: [item]}]}]})
            for resource in json.loads(plain_body(case))[names[0]]
            for scope in resource[names[1]]
            for item in scope[names[2]]
        ]
    return [
        ExportTraceServiceRequest(
            resource_spans=[{"resource": resource.resource, "scope_spans": [{"scope": scope.scope, "spans": [item]}]}]
        ).SerializeToString()
        for resource in ExportTraceServiceRequest.FromString(plain_body(case)).resource_spans
        for scope in resource.scope_spans
        for item in scope.spans
    ]


def only_call(tenant):
    (call,) = tenant.calls()
    assert tenant.headline(365)["total_calls"] <= 1
    return call


def new_id():
    return f"chatcmpl-{uuid.uuid4().hex}"


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_recorded_export_gives_its_call_once_however_it_arrives(server, tenant, case):
    replay(tenant, case, case["body"], case.get("content_encoding", "identity"))
    call, (expected,) = only_call(tenant), copy.deepcopy(case["expect"])
    # They were recorded against a stand-in, whose calls have no list price if the export gives it away.
    stand_in = "127.0.0.1:8631" if b"127.0.0.1" in plain_body(case) else None
    provider = "custom.host" if case["name"].startswith(("claude-code", "codex")) else stand_in or expected["provider"]
    assert call["resolved_model"] == f"{provider}/{expected['model']}"
    assert call["status"] == expected.get("status", "success")
    drops_cached = case["name"].startswith("otel-v2") and bool(expected["cache_read_tokens"])
    assert call["evidence"]["cache_uncounted"] == drops_cached
    if drops_cached:
        expected["cache_read_tokens"] = 0
    assert [call[count] for count in COUNTS] == [expected[count] for count in COUNTS]
    priced = provider == expected["provider"] and expected["input_tokens"]
    assert call["state"] == ("estimated" if priced else "not_measured")

    replay(tenant, case, plain_body(case))
    assert only_call(tenant) == call

    parts = one_by_one(case)
    for order in permutations(parts) if len(parts) <= 3 else (parts, parts[::-1]):
        with server.tenant() as other:
            for part in order:
                replay(other, case, part)
            as_first_tenants = json.loads(json.dumps(only_call(other)).replace(other.name, tenant.name))
            assert as_first_tenants == call | {"key": other.key.split("-")[2]}


def test_no_prompt_or_reply_reaches_the_ledger_or_the_log(own_server):
    server = own_server().start()
    with server.tenant() as tenant:
        for case in CASES.values():
            replay(tenant, case, plain_body(case))
        assert len(tenant.calls()) == len(CASES)
    assert sum(b"benign" in plain_body(case) for case in CASES.values()) > 20
    assert not [path for path in server.folder.rglob("*") if path.is_file() and b"benign" in path.read_bytes()]


def test_calls_with_the_same_counts_stay_apart(tenant):
    agent = span({"gen_ai.operation.name": "invoke_agent"})
    outer = span({ID: new_id()}, agent)
    ollama = {ID: "chatcmpl-7", "server.address": "localhost", "server.port": 11434}
    embedding = {"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "text-embedding-3-small"}
    calls = [span({}, agent), span({}, agent), outer, span({ID: new_id()}, outer), span(embedding, outer)]
    send(tenant, agent, *calls, span(ollama), span(ollama))
    assert len(tenant.calls()) == 7


@pytest.mark.parametrize(
    ("outer_id", "inner_ids"), [(False, [False]), (True, [False]), (False, [True]), (False, [False, False])]
)
def test_a_span_around_its_twins_is_no_further_call_in_any_order(server, outer_id, inner_ids):
    outer = span({ID: new_id() if outer_id else None, "gen_ai.usage.input_tokens": 1200 * len(inner_ids)})
    inner = [span({ID: new_id() if has_id else None}, outer) for has_id in inner_ids]
    for order in permutations([outer, *inner]):
        with server.tenant() as tenant:
            for one in (*order, order[0]):
                send(tenant, one, resource={"session.id": "run-1"})
            headline = tenant.headline()
            assert len(tenant.calls()) == headline["total_calls"] == len(inner)
            assert headline["total_tokens"] == 1500 * len(inner)


def test_twins_that_reach_two_replicas_at_once_are_one_call(postgres, own_server):
    url = postgres.create_database()
    servers = [own_server(AISOC_DATABASE_URL=url).start() for _ in range(2)]
    with servers[0].tenant("one") as first, servers[1].tenant("one") as second, ThreadPoolExecutor(2) as pool:
        for number in range(20):
            values = {ID: new_id()} if number % 2 else {}
            outer = span(values)
            list(pool.map(send, (first, second), (outer, span(values, outer))))
        assert len(first.calls()) == second.headline()["total_calls"] == 20


@pytest.mark.parametrize("trace_first", [True, False])
def test_a_reported_call_wins_over_its_span(server, tenant, trace_first):
    response_id = new_id()
    twin, report = span({ID: response_id, "session.id": "traced"}), estimated(response_id=response_id, input_tokens=10)
    with server.tenant() as other:
        send(other, twin)
        if trace_first:
            send(tenant, twin)
        tenant.report(report)
        assert only_call(tenant)["call_id"] == report["call_id"]
        send(tenant, twin)
        assert only_call(tenant)["call_id"] == report["call_id"]
        assert tenant.headline()["total_tokens"] == 310
        assert tenant.get("/api/v1/investigations/traced").status_code == 404
        assert only_call(other)["input_tokens"] == 1200


def event(session, seconds_ago=0, name="api_request", **values):
    values = {"event.name": name, "session.id": session, "model": "claude-haiku-4-5"} | values
    record = {
        "timeUnixNano": str(time.time_ns() - seconds_ago * 10**9),
        "attributes": [{"key": key, "value": {"stringValue": str(value)}} for key, value in values.items()],
    }
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}


CLAUDE = {"input_tokens": 1000, "output_tokens": 100, "cache_creation_tokens": 10_000}
CODEX = {"name": "codex.sse_event", "model": "gpt-4o-mini", "input_token_count": 1200, "output_token_count": 300}
GEMINI = CODEX | {"name": "gemini_cli.api_response", "model": "gemini-2.5-flash"}


@pytest.mark.parametrize(
    ("values", "usd"),
    [
        (CLAUDE | {"cache_creation_1h_tokens": 0}, 0.014),
        (CLAUDE | {"cache_creation_1h_tokens": 10_000}, 0.0215),
        (CLAUDE, None),
        (CODEX | {"service_tier": "priority"}, 0.0006),
        (CODEX | {"output_token_count": 0}, None),
        (GEMINI | {"tool_token_count": 10_000, "total_token_count": 11_500}, 0.00411),
    ],
)
def test_a_coding_agents_event_is_priced_for_all_that_it_used_or_not_at_all(tenant, values, usd):
    tenant.post("/v1/logs", json=event("s", **values))
    call = only_call(tenant)
    assert call["state"] == ("estimated" if usd else "not_measured")
    assert call["estimated_cost_usd"] == (usd or 0)


def test_a_failed_span_that_names_no_model_is_a_call_that_says_why(tenant):
    nothing = dict.fromkeys(("gen_ai.request.model", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"))
    why = {"error.type": "RateLimitError", "http.response.status_code": 429}
    send(tenant, span(nothing | why, status={"code": 2, "message": "The prompt was: a secret"}))
    call = only_call(tenant)
    assert call["error"] == "429 RateLimitError"
    assert "rate limit" in call["fix"]


def test_codexs_calls_have_a_list_price_only_at_openai(server, tenant):
    call = event("s", 0, "codex.sse_event", model="gpt-4o-mini", input_token_count=1200, output_token_count=300)
    with server.tenant() as other:
        for sender, provider in ((other, "my vLLM"), (tenant, "OpenAI")):
            sender.post("/v1/logs", json=event("s", 0, "codex.conversation_starts", provider_name=provider))
            sender.post("/v1/logs", json=call)
        assert only_call(other)["reason"] == "no_published_price"
    assert only_call(tenant)["estimated_cost_usd"] == 0.00036


@pytest.mark.parametrize("run", ["", "run-1"])
def test_a_coding_agents_events_give_way_to_its_proxied_calls(tenant, run):
    def log(*arguments):
        assert tenant.post("/v1/logs", json=event(*arguments, input_tokens=1000, output_tokens=100)).json() == {}

    log("resumed", 3600)
    log("resumed")
    log("direct")
    log("direct")
    assert (
        tenant.chat("aisoc-summary", {"x-claude-code-session-id": "resumed", "x-aisoc-run-id": run}).status_code == 200
    )
    eventually(lambda: [call for call in tenant.calls() if call["state"] == "measured"])
    log("resumed")
    found = sorted((call["run_id"], call["state"]) for call in tenant.calls())
    assert found == [("direct", "estimated")] * 2 + [("resumed", "estimated"), (run or "resumed", "measured")]


@pytest.mark.parametrize("name", ["claude-code-anthropic-stream", "codex-openai-responses-stream"])
def test_events_in_protobuf_are_the_same_calls_as_in_json(tenant, name):
    case = CASES[name]
    body = ParseDict(json.loads(case["body"]), ExportLogsServiceRequest(), ignore_unknown_fields=True)
    replay(tenant, case | {"content_type": PROTOBUF["content-type"]}, body.SerializeToString())
    call = only_call(tenant)
    assert call["input_tokens"] == case["expect"][0]["input_tokens"]
    replay(tenant, case, case["body"])
    assert only_call(tenant) == call


def test_gemini_clis_thoughts_are_output_and_its_zeros_are_no_usage(tenant):
    for asked, thought in ((1000, 50), (0, 0)):
        counts = {"input_token_count": asked, "output_token_count": thought * 2, "thoughts_token_count": thought}
        tenant.post(
            "/v1/logs", json=event(f"s{asked}", 0, "gemini_cli.api_response", model="gemini-2.5-flash", **counts)
        )
    found = {call["run_id"]: (call["state"], call["output_tokens"]) for call in tenant.calls()}
    assert found == {"s1000": ("estimated", 150), "s0": ("not_measured", None)}


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1), (1, 0, 2)])
def test_gemini_clis_two_events_give_way_to_the_call_with_their_response_id(tenant, order):
    response_id, same = new_id(), {"event.timestamp": "2027-01-04T14:45:51.341Z"}
    counts = event("s", 0, "gemini_cli.api_response", input_token_count=1200, output_token_count=300, **same)
    reply = {ID: response_id, "gen_ai.request.model": "claude-haiku-4-5", "gen_ai.usage.input_tokens": 1200}
    only_id = event("s", 0, "gen_ai.client.inference.operation.details", **reply | same)
    steps = [
        lambda: tenant.post("/v1/logs", json=counts),
        lambda: tenant.post("/v1/logs", json=only_id),
        lambda: tenant.report(estimated(response_id=response_id)),
    ]
    for step in order:
        steps[step]()
    assert not only_call(tenant)["call_id"].startswith("otel_")


def test_codexs_span_is_no_second_call(tenant):
    tenant.post("/v1/logs", json=event("s", 0, "codex.sse_event", input_token_count=1200, output_token_count=300))
    unnamed = dict.fromkeys(("gen_ai.operation.name", "gen_ai.request.model", "gen_ai.response.model"))
    send(tenant, span(unnamed | {"codex.usage.total_tokens": 1500}))
    assert only_call(tenant)["run_id"] == "s"


def test_metrics_are_accepted_and_dropped(tenant):
    reply = tenant.post("/v1/metrics", json={"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": "a"}]}]}]})
    assert reply.json() == {}
    assert tenant.calls() == []


HAIKU = "anthropic.claude-haiku-4-5-20251001-v1:0"


@pytest.mark.parametrize(
    ("provider", "model", "more", "usd"),
    [
        ("openai", "gpt-4o-mini", {"operation.cost": 9.0, "gen_ai.cost.total_cost": 9.0}, 0.00036),
        ("openai", "gpt-4o-mini", {"server.address": "api.openai.com", "server.port": 443}, 0.00036),
        ("openai", "gpt-4o-mini", {"server.address": "vllm.internal"}, None),
        ("openai", "gpt-4o-mini", {"gen_ai.openai.api_base": "http://[::1]:8000/v1"}, None),
        ("openai", "gpt-4o-mini", {"server.address": "gateway.internal", "aisoc.provider": "openai"}, 0.00036),
        ("openai", "gpt-4o-mini", {"gen_ai.usage.output_tokens": None}, None),
        ("openai", "gpt-4o-mini", {"gen_ai.usage.input_tokens": 0, "gen_ai.usage.output_tokens": 0}, None),
        ("openai", "gpt-4o-mini", {"gen_ai.usage.input_tokens": -5}, None),
        ("openai", "gpt-4o-mini", {"gen_ai.usage.output_tokens": float("nan")}, None),
        ("openai", "gpt-4o-mini", {"openai.response.service_tier": "unheard-of"}, None),
        ("openai", "gpt-4o-mini", {"openai.response.service_tier": "priority"}, 0.0006),
        ("openai", "gpt-4o-mini", {"openai.request.service_tier": "priority"}, None),
        ("openai", "gpt-4o-mini", {"gen_ai.usage.lookup_units": 2}, None),
        ("openai", "gpt-4o-mini", {"gen_ai.usage.reasoning.output_tokens": 200}, 0.00036),
        ("openai", "gpt-4o-mini", {"gen_ai.usage.total_tokens": 2500}, None),
        ("openai", "gpt-audio", {"gen_ai.usage.audio.output_tokens": 300}, 0.0222),
        ("gcp", "gemini-3-pro-image-preview", {"gen_ai.usage.image.output_tokens": 300}, 0.0384),
        ("gcp", "gemini-2.5-flash", {"gen_ai.usage.total_tokens": 2500}, 0.00361),
        ("gcp.vertex_ai", "gemini-2.5-pro", {}, 0.0045),
        ("ollama", "llama3.1:8b", {}, None),
        ("azure.ai.openai", "my-deployment", {"gen_ai.response.model": "gpt-4o-mini"}, 0.00036),
        ("gcp.vertex_ai", "gemini-2.5-flash", {}, 0.00111),
        ("aws.bedrock", f"global.{HAIKU}", {}, 0.0027),
        ("aws.bedrock", f"eu.{HAIKU}", {}, 0.00297),
        ("aws.bedrock", "us.amazon.nova-lite-v1:0", {}, 0.000144),
    ],
)
def test_a_traced_call_is_estimated_at_its_hosts_list_price_or_not_at_all(tenant, provider, model, more, usd):
    send(tenant, span({"gen_ai.provider.name": provider, "gen_ai.request.model": model} | more))
    call = only_call(tenant)
    assert call["state"] == ("estimated" if usd else "not_measured")
    assert call["estimated_cost_usd"] == (usd or 0)


@pytest.mark.parametrize("more", [{"server.address": "vllm.internal"}, {"gen_ai.usage.input_tokens": 0}])
def test_the_advice_for_a_traced_call_is_not_about_the_gateway(tenant, more):
    send(tenant, span(more))
    call = only_call(tenant)
    assert "gateway" not in str([call["fix"], call["fix_lines"]])
    assert call["fix"].partition(".")[0] in tenant.get("/api/v1/costs/dashboard").text


def test_an_id_that_the_model_wrote_is_not_taken_for_the_replys(tenant):
    answer = {"openinference.span.kind": "LLM", "output.value": '{"id": "incident-2027-000123"}'}
    send(tenant, span(answer), span(answer))
    assert [call["response_id"] for call in tenant.calls()] == [None, None]


def test_a_prompt_cut_within_a_character_does_not_spoil_an_export(tenant):
    body = event("run 🙂", input_tokens=1000, output_tokens=100, prompt="benign \ud83d", reply="\ude42 \\ud83d")
    reply = tenant.post("/v1/logs", content=json.dumps(body), headers={"content-type": "application/json"})
    assert reply.json() == {}
    assert only_call(tenant)["run_id"] == "run 🙂"


def test_a_span_that_failed_has_no_estimate_whatever_it_counted(tenant):
    send(tenant, span(status={"code": 2}))
    assert only_call(tenant)["reason"] == "failed"


def test_a_span_is_labelled_and_counts_toward_no_budget(tenant):
    tenant.write("/budget", {"hard_usd": 0.0001}, "PUT")
    resource = {"service.name": "triage", "deployment.environment.name": "prod", "user.id": "everyone"}
    values = {"user.id": "ada", "gen_ai.conversation.id": "run-1", "gen_ai.agent.name": "enrich"}
    send(tenant, span(values, seconds_ago=-7200), resource=resource)
    call = only_call(tenant)
    assert [call["user"], call["run_id"], call["step"], call["latency_ms"]] == ["ada", "run-1", "enrich", 800]
    assert call["tags"] == {"service": "triage", "environment": "prod"}
    assert tenant.headline()["estimated_cost_usd"] == 0.00036
    assert tenant.chat("aisoc-summary").status_code == 200


def test_a_span_with_a_huge_prompt_is_still_a_call(tenant):
    send(tenant, span({"gen_ai.input.messages": "x" * 2_000_000, ID: new_id()}, status={"code": 1}))
    assert only_call(tenant)["estimated_cost_usd"] == 0.00036


def test_calls_from_pruned_days_are_rejected_and_the_rest_stored(tenant):
    old = span(seconds_ago=500 * 86_400)
    send(tenant, old)
    tenant.cli("db", "prune", "--keep-days", 400)
    reply = tenant.post("/v1/traces", content=export(old, span()), headers=PROTOBUF)
    partly = ExportTraceServiceResponse.FromString(reply.content).partial_success
    assert reply.status_code == 200
    assert partly.rejected_spans == 1
    assert "pruned" in partly.error_message
    assert len(tenant.calls()) == 1


def nested(depth):
    value = b""
    for _ in range(depth):
        value = field(5, field(1, value))
    return field(1, field(2, field(2, field(9, field(2, value)))))


def field(number, content):
    length, size = b"", len(content)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


REFUSED = {
    "not protobuf": (lambda: b"\x0a\xff\xff", {}, 400, "not an OTLP export"),
    "nested": (lambda: nested(60), {}, 400, "100 messages deep"),
    "many spans": (lambda: field(1, field(2, b"\x12\x00" * 20_001)), {}, 413, "20,000"),
    "many parts": (lambda: b"\x0a\x00" * 4_000_000, {}, 413, "250,000"),
    "a gzip bomb": (lambda: gzip.compress(bytes(65 * 2**20), 1), {"content-encoding": "gzip"}, 413, "64 MiB"),
    "another type": (bytes, {"content-type": "application/grpc"}, 415, "application/x-protobuf"),
    "a wrong key": (bytes, {"authorization": "Bearer sk-aisoc-wrong"}, 401, "key"),
}


@pytest.mark.parametrize(("body", "headers", "status", "named"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_is_a_status_message_that_names_its_cause(tenant, body, headers, status, named):
    reply = tenant.post("/v1/traces", content=body(), headers=PROTOBUF | headers)
    assert reply.status_code == status
    assert named in Status.FromString(reply.content).message


def test_json_is_refused_in_json_and_an_export_needs_the_ingest_scope(server, tenant):
    assert "resourceSpans" in tenant.post("/v1/traces", json={"resourceSpans": 1}).json()["message"]
    deep = tenant.post("/v1/logs", content="[" * 300, headers={"content-type": "application/json"})
    assert deep.status_code == 400
    assert "200 levels" in deep.json()["message"]
    assert tenant.post("/v1/traces", json={}).json() == {}
    with server.tenant(scopes=["call", "read"]) as other:
        assert other.post("/v1/traces", json={}).status_code == 403


@pytest.mark.parametrize(
    "part", ['{"key": "ab", "value": {"intValue": "12"}}', f'{{"key": "{"a" * 2**20}🙂"}}'], ids=["many", "wide"]
)
def test_a_json_export_takes_less_than_five_times_its_size(part):
    padding = f"{part}," * (3 * 2**19 // len(part))
    body = json.dumps(event("s", input_tokens=1000)).replace('"attributes": [', f'"attributes": [{padding}').encode()
    tracemalloc.start()
    try:
        (call,) = read_export(body, logs=True, json=True, now=clock.now(), own_address="")
        assert len(body) + tracemalloc.get_traced_memory()[1] < 5 * len(body)
    finally:
        tracemalloc.stop()
    assert call.usage.input == 1000


def test_damaged_exports_and_odd_values_are_read_or_refused():
    draw = random.Random(1)

    def read(body, case):
        logs, is_json = "logs" in case["path"], "json" in case["content_type"]
        with suppress(UserError):
            return read_export(body, logs=logs, json=is_json, now=clock.now(), own_address="[")

    for case in CASES.values():
        for _ in range(40):
            body = bytearray(plain_body(case))
            body[draw.randrange(len(body))] = draw.randrange(256)
            read(bytes(body[: draw.choice((len(body), draw.randrange(len(body))))]), case)

    odd = (
        "",
        "\0",
        "²",
        "x" * 999,
        '{"usage": [], "id": 1}',
        "[" * 5000,
        "::",
        2**62,
        -1,
        float("inf"),
        0.5,
        True,
        False,
    )
    for key in Names(*SPANS).fields:
        for value in odd:
            for call in read(export(span({key: value})), CASES["otel-genai-openai-plain"]):
                assert "\\x00" not in repr(call)


AGENT = """
import sys, anthropic, openai, aisoc_cost
from openinference.instrumentation.anthropic import AnthropicInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider_url, url, keys = sys.argv[1], sys.argv[2], sys.argv[3:]
OpenAIInstrumentor().instrument()
AnthropicInstrumentor().instrument()
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
question = [{"role": "user", "content": "Is this alert benign?"}]

def work(base, key, wrap):
    chat = wrap(openai.OpenAI(base_url=f"{base}/v1", api_key=key))
    claude = wrap(anthropic.Anthropic(base_url=base, api_key=key))
    chat.chat.completions.create(model="gpt-4o-mini", messages=question)
    counted = {"stream": True, "stream_options": {"include_usage": True}}
    list(chat.chat.completions.create(model="gpt-4o-mini", messages=question, **counted))
    list(chat.responses.create(model="gpt-4o-mini", input="Is it?", stream=True))
    chat.embeddings.create(model="text-embedding-3-small", input="Is it?")
    claude.messages.create(model="claude-haiku-4-5", max_tokens=300, messages=question)
    with claude.messages.stream(model="claude-haiku-4-5", max_tokens=300, messages=question) as stream:
        stream.get_final_message()
    with claude.messages.stream(model="claude-haiku-4-5", max_tokens=300, messages=question) as stream:
        if base == provider_url and wrap is not aisoc_cost.instrument:
            next(iter(stream))
        else:
            stream.get_final_message()

work(provider_url, "sk-made-up", lambda client: client)
work(url, keys[0], lambda client: client)
with aisoc_cost.CostTracker(url=url, api_key=keys[0]):
    work(provider_url, "sk-made-up", aisoc_cost.instrument)
"""


def test_real_clients_with_the_real_exporter_give_each_call_once(server, tenant, upstream, tmp_path):
    """Straight to a provider, through the proxy, and metered by the SDK. Each span is exported by itself."""
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": server.url,
        "OTEL_EXPORTER_OTLP_HEADERS": f"x-api-key={tenant.key}",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "AISOC_SPOOL_DIR": str(tmp_path),
    }
    command = [sys.executable, "-c", AGENT, upstream.url, server.url, tenant.key]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    made = ["claude-haiku-4-5"] * 3 + ["gpt-4o-mini"] * 3 + ["text-embedding-3-small"]
    calls = tenant.calls()
    for prefix in ("otel_", "aisoc_", "sdk_"):
        assert sorted(call["model"] for call in calls if call["call_id"].startswith(prefix)) == made, prefix
    assert len(calls) == tenant.headline()["total_calls"] == 21
    # The stream that was left at its first event has its input, and no made-up output.
    assert [(call["input_tokens"], call["output_tokens"]) for call in calls if call["status"] != "success"] == [
        (1200, None)
    ]
    assert tenant.headline()["total_tokens"] == 3 * (6 * 1500 + 1200) - 300
