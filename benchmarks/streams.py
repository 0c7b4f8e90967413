"""How long the proxy delays each chunk with many streams open, and how fast it passes one long stream.

The upstream writes the time into each chunk, and the caller, in the same process, reads it. A run with no proxy
between them gives the delay that is the rig's own.
"""

import argparse
import asyncio
import gc
import json
import math
import random
import re
import resource
import time
from statistics import quantiles

import uvloop
from harness import chat, free_port
from standin import USAGE, chunk, sse

from benchmarks.agent import framed
from benchmarks.rig import LOAD_CORE, MEASURED_CORE, on_core, peak_mib, product, show

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nx-litellm-model-name: openai/gpt-4o-mini\r\n"
PIECE, END = sse(chunk("at%020d")).encode(), sse(chunk(finish="stop", usage=USAGE | {"cost": 0.5}), "[DONE]").encode()


async def answer(reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    if length := re.search(rb"(?i)content-length: (\d+)", head):
        plan = json.loads(await reader.readexactly(int(length[1])))["metadata"]
        writer.write(HEAD + b"connection: close\r\ntransfer-encoding: chunked\r\n\r\n")
        for _ in range(plan["chunks"]):
            await asyncio.sleep(plan["gap"])
            writer.write(framed(PIECE % time.monotonic_ns()))
        writer.write(framed(END) + framed(b""))
    writer.close()


async def call(port, key, chunks, gap, start_after=0):
    """Each chunk's time of arrival and its delay."""
    await asyncio.sleep(start_after)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    body = json.dumps(chat("m", stream=True, metadata={"chunks": chunks, "gap": gap}))
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {key}\r\nconnection: close\r\n"
    writer.write(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
    seen = []
    async for line in reader:
        if stamp := re.search(rb"at(\d{20})", line):
            seen.append((now := time.monotonic_ns(), now - int(stamp[1])))
    writer.close()
    assert len(seen) == chunks
    return seen


async def delays(port, key, streams, gap, seconds):
    """Milliseconds at p50 and p99, over the time in which every stream was open. Infinite if they never all were."""
    ramp = 4
    calls = [call(port, key, round((seconds + ramp) / gap), gap, random.uniform(0, ramp)) for _ in range(streams)]
    seen = await asyncio.gather(*calls)
    all_open, first_end = max(one[0][0] for one in seen), min(one[-1][0] for one in seen)
    if all_open >= first_end:
        return math.inf, math.inf
    cuts = quantiles([delay / 1e6 for one in seen for at, delay in one if all_open <= at <= first_end], n=100)
    return cuts[49], cuts[98]


async def measure(server, upstream_port, options):
    tenant = server.tenant()
    async with await asyncio.start_server(answer, "127.0.0.1", upstream_port, backlog=4096):
        for gap in (0.5, 0.1):
            for name, port in (("with no proxy", upstream_port), ("through us", server.port)):
                p50, p99 = await delays(port, tenant.key, options.streams, gap, options.seconds)
                target = ("p99 under 5 ms", p99 < 5) if port == server.port else ()
                what = f"{options.streams:,} streams, {1 / gap:.0f} chunks/s each, {name}"
                show(what, f"p50 {p50:.2f}, p99 {p99:.2f} ms", *target)
        show("Our peak memory", f"{(mib := peak_mib(server.process.pid))} MiB", "under 250 MiB", mib < 250)
        began = time.monotonic()
        await call(server.port, tenant.key, 10_000, 0)
        show("One stream of 10,000 chunks", f"{time.monotonic() - began:.2f} s")
    assert tenant.headline()["total_cost_usd"] == (2 * options.streams + 1) * 0.5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=2_000)
    parser.add_argument("--seconds", type=int, default=15)
    options, port = parser.parse_args(), free_port()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    gc.disable()
    with product(MEASURED_CORE, LLM_GATEWAY_URL=f"http://127.0.0.1:{port}") as server, on_core(LOAD_CORE):
        uvloop.run(measure(server, port, options))


if __name__ == "__main__":
    main()
