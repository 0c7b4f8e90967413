"""The demo's provider: a fixed answer on loopback, in OpenAI's chat format."""

import json
import socket
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

_ANSWER = {"role": "assistant", "content": "Benign: this is the demo's built-in provider."}


async def _chat(request: web.Request) -> web.Response:
    body = await request.json()
    asked = 800 + len(await request.read()) // 4
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1, "model": body["model"]}
    usage = {"prompt_tokens": asked, "completion_tokens": 96, "total_tokens": asked + 96}
    end = {"index": 0, "finish_reason": "stop"}
    if not body.get("stream"):
        return web.json_response(
            head | {"object": "chat.completion", "choices": [end | {"message": _ANSWER}], "usage": usage}
        )
    chunks: list[dict[str, object]] = [
        {"choices": [{"index": 0, "delta": _ANSWER}]},
        {"choices": [end | {"delta": {}}]},
        {"choices": [], "usage": usage},
    ]
    events = "".join(f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | chunk)}\n\n" for chunk in chunks)
    return web.Response(text=f"{events}data: [DONE]\n\n", content_type="text/event-stream")


@asynccontextmanager
async def serving(listener: socket.socket) -> AsyncIterator[None]:
    app = web.Application(client_max_size=0)
    app.router.add_post("/chat/completions", _chat)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
