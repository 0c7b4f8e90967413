"""Request bodies that are costly to read, and a measure of the memory that a server takes for one."""

import http.client
import re
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from standin import Standin

MIB = 1024 * 1024
CHAT, BATCH, CALLBACK = "/v1/chat/completions", "/api/v1/calls", "/api/v1/ingest/litellm"
_LIMITS = {BATCH: 32 * MIB, CALLBACK: 128 * MIB, "/api/v1/investigations": 4 * MIB}


@dataclass
class Shape:
    path: str
    template: str
    """The body, with `@` where the filler goes."""
    filler: str
    status: int
    """The answer at the largest size that the route allows."""

    @property
    def largest(self):
        return _LIMITS.get(self.path, 64 * MIB)

    def body(self, size):
        start, end = self.template.encode().split(b"@")
        filler = self.filler.encode()
        return b"".join([start, filler * ((size - len(start + end)) // len(filler)), end])

    def send(self, tenant, body):
        """With a client that does not copy the body, which would hold up this process's own measuring."""
        with closing(http.client.HTTPConnection("127.0.0.1", tenant.server.port)) as connection:
            connection.request("POST", self.path, body, {"x-api-key": tenant.key})
            return connection.getresponse().status


def _chat(more):
    return '{"model": "aisoc-summary", "stream": true, ' + more + "}"


_TEXT = _chat('"messages": [{"role": "user", "content": [{"type": "text", "text": "😀@"}]}]')
_CALL = '{"call_id": "c", "started_at": "2026-12-01T09:30:00Z", "model": "m"'
_RECORD = '{"litellm_call_id": "c", "status": "success", "startTime": 1790000000, "model": "m"'
_PART = '{"text": "' + "a" * 100 + '"},'
SHAPES = {
    "text": Shape(CHAT, _TEXT, "a", 200),
    "escapes": Shape(CHAT, _TEXT, '\\"\\\\\\u00e9', 200),
    "short-strings": Shape(CHAT, _chat('"stop": [@""]'), '"",', 200),
    "many-messages": Shape(CHAT, _chat('"messages": [@{}]'), _PART, 200),
    "arrays-in-a-setting": Shape(CHAT, _chat('"stream_options": {"a": [@0]}'), "[],", 413),
    "many-keys": Shape(CHAT, _chat('@"n": 1'), '"a":0,', 413),
    "long-model": Shape(CHAT, '{"model": "😀@"}', "a", 400),
    "white-space": Shape(CHAT, _chat('"n": 1@'), " ", 400),
    "embedded-numbers": Shape("/v1/embeddings", '{"model": "aisoc-summary", "input": [[@0]]}', "0,", 200),
    "responses-tools": Shape("/v1/responses", _chat('"tools": [@{}]'), _PART, 200),
    "messages-numbers": Shape("/v1/messages", _chat('"messages": [@0]'), "0,", 413),
    "gemini-parts": Shape("/v1beta/models/m:generateContent", '{"contents": [{"parts": [@{}]}]}', _PART, 200),
    "batch-many-calls": Shape(BATCH, '{"calls": [@{}]}', _CALL + "},", 413),
    "batch-long-id": Shape(BATCH, '{"calls": [{"call_id": "😀@"}]}', "a", 422),
    "callback-numbers": Shape(CALLBACK, "[@0]", "0,", 413),
    "callback-long-metadata": Shape(
        CALLBACK, "[" + _RECORD + ', "metadata": {"spend_logs_metadata": "😀@"}}]', "a", 200
    ),
    "callback-long-usage": Shape(CALLBACK, "[" + _RECORD + ', "metadata": {"usage_object": {"a": [@0]}}}]', "0,", 200),
    "callback-prompts": Shape(CALLBACK, "[@0]", _RECORD + ', "messages": [' + _PART * 150 + "0]},", 200),
    "api-arrays": Shape("/api/v1/investigations", '{"a": [@0]}', "[],", 413),
}


class Sink(Standin):
    """A gateway that throws each body away unread, and answers with nothing."""

    def finish_request(self, request, address):
        _Discard(request, address, self)


class _Discard(BaseHTTPRequestHandler):
    def do_POST(self):
        left = int(self.headers.get("content-length", 0))
        while left and (piece := self.rfile.read(min(left, MIB))):
            left -= len(piece)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"{}")

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def peak_growth(server):
    """A list that gets how far the server's memory rose during the block, in bytes."""
    process, grown = Path(f"/proc/{server.process.pid}"), []

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) * 1024

    # This sets the peak back to the present size.
    (process / "clear_refs").write_text("5")
    before = peak()
    yield grown
    grown.append(peak() - before)
