"""What one caller can cost the server."""

import gzip
import json
import socket
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from harness import chat, eventually, measured
from shapes import BATCH, CALLBACK, CHAT, MIB, SHAPES, Sink, peak_growth
from standin import Reply


@pytest.fixture(scope="module")
def sunk(new_server):
    with Sink() as sink, closing(new_server(LLM_GATEWAY_URL=sink.url).start()) as server, server.tenant() as tenant:
        yield tenant
        assert "Traceback" not in server.output, server.output


def connect(server, sent):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(sent.encode())
    return connection


def head(path, key="", length=100):
    return f"POST {path} HTTP/1.1\r\nhost: x\r\nx-api-key: {key}\r\ncontent-length: {length}\r\n\r\n"


def status(connection):
    return int(connection.recv(12)[9:])


@pytest.mark.parametrize("name", SHAPES)
def test_no_shape_of_request_takes_five_times_its_size(sunk, name):
    shape = SHAPES[name]
    body = shape.body(min(shape.largest, 16 * MIB))
    with peak_growth(sunk.server) as grown:
        answered = shape.send(sunk, body)
    assert answered == shape.status
    assert grown[0] < 5 * len(body)


@pytest.mark.parametrize(
    "start",
    ["GET /healthz HTTP/1.1\r\nx: ", "GET /", head(CHAT).replace("content-length: 100", "x:")[:-4]],
    ids=["header", "path", "proxy"],
)
def test_headers_past_the_limit_are_refused_before_they_end(server, start):
    with connect(server, start.ljust(64 * 1024, "a")) as connection:
        assert status(connection) == 431


@pytest.mark.parametrize("end", ["", "\r\n"])
def test_many_tiny_headers_are_refused_too(server, end):
    with connect(server, "GET /healthz HTTP/1.1\r\n" + "a:\r\n" * 600 + end) as connection:
        assert status(connection) == 431


def test_a_connection_serves_another_request_after_the_rest_of_a_refused_one(server):
    with connect(server, head(CHAT, length=MIB)) as connection:
        assert status(connection) == 401
        connection.sendall(bytes(MIB) + b"GET /healthz HTTP/1.1\r\nconnection: close\r\n\r\n")
        assert b"HTTP/1.1 200" in connection.makefile("rb").read()


def test_trailers_have_the_same_limit_and_a_large_header_within_it_is_read(server, tenant):
    begun = head(CHAT, tenant.key).replace("content-length: 100", "transfer-encoding: chunked")
    with connect(server, begun + "1\r\n{\r\n0\r\nx: " + "a" * 128 * 1024) as connection:
        assert status(connection) == 431
    assert [tenant.chat("aisoc-summary", {"x-large": "a" * 60_000}).status_code for _ in "ab"] == [200, 200]


@pytest.mark.parametrize("path", [CHAT, BATCH, CALLBACK, "/api/v1/investigations", "/prices"])
@pytest.mark.parametrize("key", ["", "sk-aisoc-unknown"])
def test_a_caller_with_no_good_key_is_refused_before_its_body_comes(server, path, key):
    with connect(server, head(path, key, 4 * MIB)) as connection:
        assert status(connection) == 401


def test_the_sign_in_form_is_small(server):
    with connect(server, head("/sign-in", length=MIB)) as connection:
        assert status(connection) == 413


def test_stalled_requests_are_dropped_and_slow_answers_are_not(own_server, upstream):
    server, answer = own_server(AISOC_MAX_OPEN_CALLS=2).start(), threading.Event()
    tenant, slow = server.tenant(), upstream.answers(Reply({}, delay=answer))
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        stack.callback(answer.set)
        waiting = pool.submit(tenant.chat, slow)
        eventually(tenant.calls)
        starts = [head(CHAT, tenant.key) + "{"] * 4 + [head("/api/v1/investigations", tenant.key)]
        answered = [stack.enter_context(connect(server, start)) for start in starts]
        dropped = [stack.enter_context(connect(server, start)) for start in ("", "GET /hea", head(CHAT))]
        assert tenant.chat("aisoc-summary").status_code == 200
        time.sleep(3)
        answered[0].sendall(b" ")
        assert [status(connection) for connection in answered] == [408] * 5
        assert [connection.makefile("rb").read()[9:12] for connection in dropped] == [b"", b"", b"401"]
        answer.set()
        assert waiting.result().status_code == 200
    assert "Traceback" not in server.output, server.output


def test_bodies_together_are_bounded_and_one_tenant_cannot_take_it_all(server, tenant):
    large = {"messages": [{"role": "user", "content": "a" * 5 * MIB}]}
    with ExitStack() as stack, server.tenant() as other:
        for _ in range(4):
            # The server says to continue once it has made room for the body.
            begun = head(CHAT, tenant.key, 63 * MIB).replace("host", "expect: 100-continue\r\nhost")
            assert status(stack.enter_context(connect(server, begun))) == 100
        refusal = tenant.chat("aisoc-summary", **large)
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
        assert "AISOC_BODY_MEMORY_MIB" in refusal.json()["error"]["message"]
        assert tenant.chat("aisoc-summary").status_code == 200
        assert tenant.post(CALLBACK, json=[large]).status_code == 503
        assert server.tenant(tenant.name, ["gateway"]).post(CALLBACK, json=[large]).status_code == 200
        assert other.chat("aisoc-summary", **large).status_code == 200
    eventually(lambda: tenant.chat("aisoc-summary", **large).status_code == 200)


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_body_is_read_on_every_door(tenant, upstream, encoding, compress):
    long = chat("aisoc-summary", stop=["a" * 3 * MIB])
    for path, body in {CHAT: long, BATCH: {"calls": [measured()]}, "/api/v1/investigations": {"run_id": "r"}}.items():
        reply = tenant.post(path, content=compress(json.dumps(body).encode()), headers={"content-encoding": encoding})
        assert reply.status_code == 200, reply.text
    assert upstream.seen[-1].body == long
    assert len(tenant.calls()) == 2


@pytest.mark.parametrize(
    ("encoding", "body", "answer", "cause"),
    [
        ("gzip", gzip.compress(bytes(33 * MIB), 1), 413, "32 MiB"),
        ("gzip", b'{"calls": []}', 400, "not compressed as"),
        ("gzip", gzip.compress(b'{"calls": []}')[:-4], 400, "cut short"),
        ("gzip", gzip.compress(b'{"calls": []}') + b"x", 400, "more after its end"),
        ("zstd", b"", 415, "'zstd'"),
    ],
    ids=["too large", "plain", "cut", "trailing", "unknown"],
)
def test_a_badly_compressed_body_gets_its_cause(tenant, encoding, body, answer, cause):
    reply = tenant.post(BATCH, content=body, headers={"content-encoding": encoding})
    assert reply.status_code == answer
    assert cause in reply.json()["detail"]


def test_a_long_callback_is_stored_to_its_end_but_cannot_multiply_itself(tenant):
    record = {"status": "success", "startTime": time.time(), "model": "m"}
    records = [record | {"litellm_call_id": str(number)} for number in range(1_001)]
    assert (
        tenant.post(CALLBACK, json=[one | {"aisoc_cost": {"attempts": [None] * 100}} for one in records]).status_code
        == 413
    )
    tenant.write("/ingest/litellm", records)
    assert tenant.headline()["total_calls"] == 1_001


def test_a_callback_record_with_huge_metadata_still_prices_its_call(tenant):
    usage = {"prompt_tokens": 1200, "completion_tokens": 300}
    metadata = {"requester_metadata": {"a": "a" * 3 * MIB}, "usage_object": usage}
    record = {"litellm_call_id": "c", "status": "success", "startTime": time.time(), "model": "openai/gpt-4o-mini"}
    tenant.write("/ingest/litellm", [{"metadata": metadata, "response": [0.1] * 300_000, **record}])
    assert tenant.call("c")["estimated_cost_usd"] == 0.00036
