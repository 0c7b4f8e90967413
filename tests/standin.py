"""A loopback stand-in for OpenAI, Anthropic and Ollama, and for a gateway whose replies a test scripts.

A hosted reply uses 1,200 tokens in and 300 out, and an Ollama one 807 and 96.
"""

import json
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 1200, "completion_tokens": 300, "total_tokens": 1500}
STREAM = {"content-type": "text/event-stream"}


@dataclass
class Reply:
    body: dict | str | list = field(default_factory=dict)
    """JSON, the text of a stream, or a stream's pieces. A number among those is a pause, and an Event is waited for."""
    headers: dict = field(default_factory=dict)
    status: int = 200
    delay: float | threading.Event = 0
    cut: bool = False
    """Close the connection without ending the body."""


def sse(*events):
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)


def named_events(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def chunk(text=None, finish=None, **more):
    delta = {} if text is None else {"content": text}
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "choices": [choice], **more}


def chat(body, usage=USAGE):
    model = body["model"]
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", "content": "benign"}, "finish_reason": "stop"}
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1, "model": model, "object": "chat.completion"}
        return {**head, "choices": [choice], "usage": usage}
    events = [chunk("benign", model=model), chunk(finish="stop", model=model)]
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append(chunk(model=model, choices=[], usage=usage))
    return sse(*events, "[DONE]")


def embeddings(body):
    data = [{"object": "embedding", "index": 0, "embedding": [0.1, 0.2]}]
    return {
        "object": "list",
        "model": body["model"],
        "data": data,
        "usage": {"prompt_tokens": 1200, "total_tokens": 1200},
    }


def responses(body):
    text = {"type": "output_text", "text": "benign", "annotations": []}
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    reply = {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": body["model"],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": [{"type": "message", "id": "msg_1", "status": "completed", "role": "assistant", "content": [text]}],
        "usage": {"input_tokens": 1200, "output_tokens": 300, "total_tokens": 1500, **details},
    }
    if not body.get("stream"):
        return reply
    begun = {**reply, "status": "in_progress", "output": [], "usage": None}
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    return named_events(
        {"type": "response.created", "sequence_number": 0, "response": begun},
        {"type": "response.output_text.delta", "sequence_number": 1, **place, "delta": "benign"},
        {"type": "response.completed", "sequence_number": 2, "response": reply},
    )


def messages(body):
    usage = {"input_tokens": 1200, "output_tokens": 300}
    end = {"stop_reason": "end_turn", "stop_sequence": None}
    head = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": body["model"]}
    if not body.get("stream"):
        return {**head, **end, "content": [{"type": "text", "text": "benign"}], "usage": usage}
    return named_events(
        {"type": "message_start", "message": {**head, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "benign"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": 300}},
        {"type": "message_stop"},
    )


def ollama(body, **more):
    reply = {"model": body["model"], "created_at": "2027-01-01T00:00:00Z", "done": True, "done_reason": "stop", **more}
    reply |= {"message": {"role": "assistant", "content": "benign"}, "prompt_eval_count": 807, "eval_count": 96}
    if not body.get("stream"):
        return reply
    last = {**reply, "message": {"role": "assistant", "content": ""}}
    return f"{json.dumps({**reply, 'done': False})}\n{json.dumps(last)}\n"


def gemini(_):
    answer = {"content": {"role": "model", "parts": [{"text": "benign"}]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 1200, "candidatesTokenCount": 300, "totalTokenCount": 1500}
    head = {"modelVersion": "gemini-2.5-flash", "responseId": uuid.uuid4().hex}
    return {**head, "candidates": [answer], "usageMetadata": usage}


def compaction(body):
    reply = responses(body)
    return {key: reply[key] for key in ("id", "created_at", "output", "usage")} | {"object": "response.compaction"}


ROUTES = {
    ":generateContent": gemini,
    ":streamGenerateContent": lambda body: sse(gemini(body)),
    ":embedContent": lambda _: {"embedding": {"values": [0.1]}, "usageMetadata": {"promptTokenCount": 1200}},
    ":batchEmbedContents": lambda _: {"embeddings": [{"values": [0.1]}], "usageMetadata": {"promptTokenCount": 1200}},
    ":countTokens": lambda _: {"totalTokens": 1200},
    "/count_tokens": lambda _: {"input_tokens": 1200},
    "/input_tokens": lambda _: {"object": "response.input_tokens", "input_tokens": 1200},
    "/compact": compaction,
    "/chat/completions": chat,
    "/embeddings": embeddings,
    "/responses": responses,
    "/messages": messages,
    "/api/chat": ollama,
    "/api/generate": lambda body: ollama(body, response="benign"),
    "/api/show": lambda _: {"template": "", "model_info": {}},
}


def _deployment(alias, model, input_usd=None, output_usd=None):
    info = {"input_cost_per_token": input_usd, "output_cost_per_token": output_usd, "max_output_tokens": 16_384}
    return {"model_name": alias, "litellm_params": {"model": model}, "model_info": info}


# What the stand-in serves when it plays a gateway: each alias's model, and what a call to it costs.
GATEWAY = {
    "aisoc-triage": ("ollama/qwen2:1.5b", None),
    "aisoc-summary": ("openai/gpt-4o-mini", 0.00036),
    "aisoc-report": ("openai/house-1", 0.003),
    "aisoc-hunt": ("openai/acme-1", None),
    "aisoc-recon": ("ollama/qwen2:1.5b", None),
}
PAGES = {
    "/model/info": {
        "data": [
            _deployment("aisoc-triage", "ollama/qwen2:1.5b", 0.0, 0.0),
            _deployment("aisoc-summary", "openai/gpt-4o-mini", 1.5e-7, 6e-7),
            _deployment("aisoc-report", "openai/house-1", 1e-6, 6e-6),
            _deployment("aisoc-hunt", "openai/acme-1"),
            _deployment("aisoc-recon", "ollama/qwen2:1.5b", 0.0, 0.0),
        ]
    },
    "/fallback/aisoc-recon?fallback_type=general": {"fallback_models": ["aisoc-summary"]},
    "/v1/models": {"data": [{"id": alias} for alias in GATEWAY]},
}


def as_gateway(path, body):
    model, cost = GATEWAY[body["model"]]
    headers = {"x-litellm-model-name": model, "x-litellm-response-cost-original": "0.0"}
    if cost and not body.get("stream"):
        headers["x-litellm-response-cost"] = str(cost)
    if path.endswith("/chat/completions"):
        local = {"prompt_tokens": 807, "completion_tokens": 96, "total_tokens": 903}
        usage = local if model.startswith("ollama") else USAGE | ({"cost": cost} if cost and body.get("stream") else {})
        return Reply(chat(body, usage), headers)
    return Reply(_route(path)(body), headers)


def _route(path):
    return next(route for suffix, route in ROUTES.items() if path.endswith(suffix))


@dataclass
class Seen:
    path: str
    headers: dict
    raw: bytes
    hung_up: bool = False

    @property
    def body(self):
        return json.loads(self.raw) if self.raw.lstrip().startswith((b"{", b"[")) else {}


class Standin(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, port=0, tls=None):
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        self.scripts = {}
        """By model name or path: a Reply, or a function from the request's body to one."""
        self.pages = dict(PAGES)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def answers(self, reply):
        """A new model name, to which the stand-in gives this reply."""
        self.scripts[model := f"model-{uuid.uuid4().hex[:8]}"] = reply
        return model

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Tests kill the other end on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_DELETE(self):
        self.server.seen.append(seen := Seen(self.path, {}, b"{}"))
        self.send(Reply({"id": self.path.rpartition("/")[2], "object": "response", "deleted": True}), seen)

    def do_HEAD(self):
        self.server.seen.append(Seen(self.path, {}, b"{}"))
        self.send_error(404)

    def do_GET(self):
        page = self.server.pages.get(self.path)
        self.send(Reply(status=404) if page is None else Reply(page), Seen(self.path, {}, b""))

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.path.partition("?")[0], headers, self.rfile.read(int(headers.get("content-length", 0))))
        body = seen.body
        self.server.seen.append(seen)
        script = self.server.scripts.get(seen.path) or self.server.scripts.get(body.get("model"))
        if script:
            reply = script(body) if callable(script) else script
        else:
            reply = as_gateway(seen.path, body) if body.get("model") in GATEWAY else Reply(_route(seen.path)(body))
        self.send(reply, seen)

    def send(self, reply, seen):
        _pause(reply.delay)
        plain = isinstance(reply.body, dict)
        pieces = reply.body if isinstance(reply.body, list) else [json.dumps(reply.body) if plain else reply.body]
        self.send_response(reply.status)
        kind = {"content-type": "application/json"} if plain else STREAM
        for name, value in {**kind, **reply.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        seen.hung_up = self.close_connection = True
        with suppress(ConnectionError):
            self.end_headers()
            for piece in pieces:
                if isinstance(piece := piece.encode() if isinstance(piece, str) else piece, bytes):
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
                else:
                    _pause(piece)
            if not reply.cut:
                self.wfile.write(b"0\r\n\r\n")
            seen.hung_up, self.close_connection = False, reply.cut

    def log_message(self, *_):
        pass


def _pause(length):
    if isinstance(length, threading.Event):
        length.wait(60)
    elif length:
        time.sleep(length)
