"""How many LLM spans a second the server stores, each with a 4 KB prompt, in exports of the usual 512."""

import argparse
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from otlp import PROTOBUF, export, span

from benchmarks.rig import cpu_seconds, peak_mib, product, show

EXPORT_SPANS, SENDERS, TARGET = 512, 4, 10_000
PROMPT = ("Is this alert benign? " * 200)[:4096]
RESOURCE = {"service.name": "triage", "deployment.environment.name": "prod", "telemetry.sdk.language": "python"}


def chat(number):
    values = {
        "gen_ai.response.id": f"chatcmpl-{uuid.uuid4().hex}",
        "gen_ai.response.model": "gpt-4o-mini-2024-07-18",
        "gen_ai.response.finish_reasons": '["stop"]',
        "gen_ai.request.max_tokens": 300,
        "gen_ai.usage.cache_read.input_tokens": 1024,
        "gen_ai.conversation.id": f"run-{number // 20}",
        "gen_ai.input.messages": PROMPT,
        "server.address": "api.openai.com",
        "server.port": 443,
        "user.id": f"user-{number // 20 % 100}",
    }
    return span(values, {"trace_id": os.urandom(16), "span_id": os.urandom(8)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exports", type=int, default=200)
    count = parser.parse_args().exports * EXPORT_SPANS
    bodies = [
        export(*map(chat, range(first, first + EXPORT_SPANS)), resource=RESOURCE)
        for first in range(0, count + EXPORT_SPANS, EXPORT_SPANS)
    ]
    with product() as server, server.tenant() as tenant, ThreadPoolExecutor(SENDERS) as senders:

        def send(body):
            tenant.post("/v1/traces", content=body, headers=PROTOBUF).raise_for_status()

        send(bodies.pop())
        began, cpu = time.perf_counter(), cpu_seconds(server.process.pid)
        list(senders.map(send, bodies))
        rate, cpu = count / (time.perf_counter() - began), cpu_seconds(server.process.pid) - cpu
        assert tenant.headline()["estimated_call_count"] == count + EXPORT_SPANS
        show("LLM spans stored, protobuf, SQLite", f"{rate:,.0f} a second", f"{TARGET:,}", rate >= TARGET)
        show("The server's CPU time for a span", f"{cpu / count * 1e6:.0f} µs")
        show("The server's peak memory", f"{peak_mib(server.process.pid)} MiB")


if __name__ == "__main__":
    main()
