"""What the SDK costs an agent: its import, `record`, and the time that it adds to a client's call.

The clients are the real ones, on a transport that answers from memory, so that no network hides the difference.
Calls are sent to a sink in another process, so that the figures include the background thread's work.
"""

import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from multiprocessing.connection import Connection

import httpx2
from openai import OpenAI

from aisoc_cost import CostTracker, instrument

RECORDS, PAIRS, IMPORTS = 50_000, 1_000, 5
MESSAGES = [{"role": "user", "content": "Is this alert benign? " * 200}]
USAGE = {"prompt_tokens": 1200, "completion_tokens": 300, "total_tokens": 1500}
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini-2024-07-18"}
HEADERS = {f"x-ratelimit-{index}": "10000" for index in range(20)}
GATEWAY = {"x-litellm-model-name": "openai/gpt-4o-mini", "x-litellm-response-cost": "0.00036"}
RECEIPT = {"call_id": "aisoc_1", "source": 3, "outcome": 4, "started_at": 1, "model": "m", "report": {"nano": 360_000}}
PROXY = {"x-aisoc-call-id": "aisoc_1", "x-aisoc-evidence": json.dumps(RECEIPT)}
CHUNKS = 20


class Sink(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"stored": 0}')

    def log_message(self, *_: object) -> None:
        pass


def serve_sink(port: Connection) -> None:
    server = HTTPServer(("127.0.0.1", 0), Sink)
    port.send(server.server_port)
    server.serve_forever()


def caller(url: str, key: str, headers: dict[str, str], stream: bool, metered: bool) -> Callable[[], object]:
    if stream:
        events = [{**HEAD, "choices": [{"index": 0, "delta": {"content": "benign "}}]}] * CHUNKS
        events.append({**HEAD, "choices": [], "usage": USAGE})
        pieces = [f"data: {event}\n\n".encode() for event in (*map(json.dumps, events), "[DONE]")]
    else:
        choice = {"index": 0, "message": {"role": "assistant", "content": "benign " * 170}, "finish_reason": "stop"}
        pieces = [json.dumps({**HEAD, "choices": [choice], "usage": USAGE}).encode()]
    headers = HEADERS | headers | {"content-type": "text/event-stream" if stream else "application/json"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=iter(pieces)))
    client = OpenAI(base_url=url, api_key=key, http_client=httpx2.Client(transport=transport, trust_env=False))
    create = (instrument(client) if metered else client).chat.completions.create
    if stream:
        options = {"include_usage": True}
        return lambda: list(create(model="gpt-4o-mini", messages=MESSAGES, stream=True, stream_options=options))
    return lambda: create(model="gpt-4o-mini", messages=MESSAGES)


def micros(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return (time.perf_counter() - began) * 1e6


def added(plain: Callable[[], object], metered: Callable[[], object]) -> tuple[float, float]:
    """The median of a plain call, and of what metering adds, over pairs that take turns to go first."""
    pairs = []
    for index in range(PAIRS):
        times = {call: micros(call) for call in ((plain, metered) if index % 2 else (metered, plain))}
        pairs.append((times[plain], times[metered] - times[plain]))
    return statistics.median(base for base, _ in pairs), statistics.median(more for _, more in pairs)


def import_ms(statement: str) -> float:
    code = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(IMPORTS)) * 1e3


def show(what: str, figure: float, unit: str, target: float | None = None) -> None:
    verdict = "" if target is None else f"target {target} {unit}: {'met' if figure <= target else 'MISSED'}"
    print(f"{what:<66}{figure:>8.1f} {unit}  {verdict}".rstrip())


def measure(tracker: CostTracker) -> None:
    def record_all() -> None:
        for _ in range(RECORDS):
            tracker.record("gpt-4o-mini", 1200, 300, 840, provider="openai")
        assert tracker.flush(60)
        assert tracker.estimated_call_count == RECORDS + 1

    tracker.record("gpt-4o-mini", 1200, 300, 840, provider="openai")
    show("first reading of an estimate (loads the price list)", micros(lambda: tracker.totals) / 1e3, "ms")
    show("record, mean with all sending and summing", micros(record_all) / RECORDS, "µs", 50)
    alone = [micros(lambda: tracker.record("gpt-4o-mini", 1200, 300, 840, provider="openai")) for _ in range(PAIRS)]
    show("record, median", statistics.median(alone), "µs", 50)
    for what, url, key, headers, stream in (
        ("a provider", "https://api.openai.com/v1", "sk-openai", {}, False),
        ("a gateway", "http://gateway.test/v1", "sk-master", GATEWAY, False),
        ("the proxy", "http://proxy.test/v1", "sk-aisoc-key", PROXY, False),
        (f"a provider, {CHUNKS} chunks", "https://api.openai.com/v1", "sk-openai", {}, True),
    ):
        before = tracker.calls_made - tracker.unpriced_call_count
        base, more = added(*(caller(url, key, headers, stream, metered) for metered in (False, True)))
        assert tracker.calls_made - tracker.unpriced_call_count == before + PAIRS
        show(f"added to a call to {what} ({base:,.0f} µs without)", more, "µs", 150)


def main() -> None:
    show("import aisoc_cost", import_ms("import aisoc_cost"), "ms", 150)
    show("from aisoc_cost import CostTracker", import_ms("from aisoc_cost import CostTracker"), "ms", 150)
    ours, theirs = multiprocessing.Pipe()
    sink = multiprocessing.Process(target=serve_sink, args=(theirs,), daemon=True)
    sink.start()
    try:
        url = f"http://127.0.0.1:{ours.recv()}"
        with (
            tempfile.TemporaryDirectory() as spool,
            CostTracker(case_id="case-1", url=url, api_key="sk-aisoc-key", spool_dir=spool) as tracker,
            tracker.step("enrich"),
        ):
            measure(tracker)
    finally:
        sink.terminate()


if __name__ == "__main__":
    main()
