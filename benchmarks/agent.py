"""A coding agent's shape of call, for `benchmarks.proxy`: a long prompt, and a long slow stream, many at once."""

import asyncio
import json
import random
import re
from urllib.parse import urlsplit

from harness import chat
from standin import chunk, sse

CALLS, PROMPT_BYTES, EVENTS, SECONDS = 200, 200_000, 500, 5

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n"
PIECE = sse(chunk("benign ", model="gpt-4o-mini")).encode()
# Forty turns of source code, with the quotes and line ends that JSON has to escape.
TURN = 'def verdict(alert):\n    return alert["severity"] > 3\n'
TURNS = [
    {"role": ("assistant", "user")[turn % 2], "content": TURN * (PROMPT_BYTES // 40 // len(json.dumps(TURN)))}
    for turn in range(40)
]


def framed(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


async def answer(reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
    writer.write(HEAD)
    for _ in range(EVENTS):
        await asyncio.sleep(SECONDS / EVENTS)
        writer.write(framed(PIECE))
    asked = random.randrange(40_000, 60_000)
    usage = {"prompt_tokens": asked, "completion_tokens": EVENTS, "total_tokens": asked + EVENTS}
    last = (chunk(finish="stop", model="gpt-4o-mini"), chunk(model="gpt-4o-mini", choices=[], usage=usage), "[DONE]")
    writer.write(framed(sse(*last).encode()) + framed(b""))
    writer.close()


async def call(url, request):
    await asyncio.sleep(random.random())
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    writer.write(request)
    reply = await reader.read()
    writer.close()
    assert (reply.count(b"benign"), b"[DONE]" in reply) == (EVENTS, True), reply[:500]


async def load(upstream_port, url, model, headers, **more):
    url = urlsplit(url)
    body = json.dumps(chat(model, messages=TURNS, stream=True, stream_options={"include_usage": True}) | more)
    lines = [f"POST {url.path} HTTP/1.1", f"host: {url.netloc}", "connection: close", "content-type: application/json"]
    request = "\r\n".join([*lines, *headers, f"content-length: {len(body)}", "", body]).encode()
    async with await asyncio.start_server(answer, "127.0.0.1", upstream_port, backlog=4096):
        await asyncio.gather(*(call(url, request) for _ in range(CALLS)))
