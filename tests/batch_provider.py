"""A loopback stand-in for OpenAI's and Anthropic's batch APIs. A line uses 1,200 tokens in and 300 out."""

import io
import json
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import standin
from harness import eventually
from python_multipart import parse_form

OPENAIS, ANTHROPICS = "aisoc-triage", "aisoc-report"
# What a line costs at half of the list's rates.
LINE_USD = {OPENAIS: 0.00375, ANTHROPICS: 0.00135}


def openai_line(custom_id, model=OPENAIS, text="Is this alert benign?", **more):
    body = {"model": model, "messages": [{"role": "user", "content": text}], "max_completion_tokens": 300, **more}
    return {"custom_id": str(custom_id), "method": "POST", "url": "/v1/chat/completions", "body": body}


def anthropic_line(custom_id, model=ANTHROPICS, text="Is this alert benign?", **more):
    params = {"model": model, "messages": [{"role": "user", "content": text}], "max_tokens": 300, **more}
    return {"custom_id": str(custom_id), "params": params}


def jsonl(lines):
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()


@dataclass
class Pause:
    """The provider stops here until `go_on` is set."""

    reached: threading.Event = field(default_factory=threading.Event)
    go_on: threading.Event = field(default_factory=threading.Event)


class BatchProvider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.fields, self.batches, self.lines = {}, {}, {}, {}
        self.seen = []
        """Each request that arrived whole: its method, path and headers."""
        self.pauses = {}
        """By stage: `receiving`, `made` or `results`. Each is used once."""
        self.refusal = None
        """The status with which to answer the making of a batch. With a 500, it is made all the same."""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Tests kill the other end on purpose."""

    @property
    def variables(self):
        """For a server that has two roles pinned here."""
        return {
            "AISOC_MODEL_PIN_TRIAGE": "openai/gpt-5.4",
            "AISOC_MODEL_PIN_REPORT": "anthropic/claude-haiku-4-5",
            "AISOC_PROVIDER_URL_OPENAI": f"{self.url}/v1",
            "AISOC_PROVIDER_URL_ANTHROPIC": self.url,
            "OPENAI_API_KEY": "sk-openai",
            "ANTHROPIC_API_KEY": "sk-anthropic",
        }

    def pause_at(self, stage):
        return self.pauses.setdefault(stage, Pause())

    def reach(self, stage):
        if pause := self.pauses.pop(stage, None):
            pause.reached.set()
            return pause.go_on.wait(60)
        return False

    def end(self, batch_id, status="completed", *, answered=None, output=None, errors=None):
        """Answer the first `answered` lines, or all. `output` and `errors` are files to give in place of that."""
        batch, lines = self.batches[batch_id], self.lines[batch_id]
        done = lines[:answered]
        if batch_id.startswith("msgbatch"):
            results = [_result(line, type="succeeded", message=standin.messages(line["params"])) for line in done]
            results += [_result(line, type=status) for line in lines[len(done) :]]
            self.files[batch_id] = output or jsonl(reversed(results))
            counts = Counter(json.loads(line)["result"]["type"] for line in self.files[batch_id].splitlines())
            batch["request_counts"] = dict.fromkeys(batch["request_counts"], 0) | counts
            batch |= {"processing_status": "ended", "results_url": f"{self.url}/v1/messages/batches/{batch_id}/results"}
            return
        replies = ({"status_code": 200, "body": standin._route(line["url"])(line["body"])} for line in done)
        output = output or jsonl({"custom_id": line["custom_id"], "response": next(replies)} for line in done)
        files = {"output_file_id": output, "error_file_id": errors}
        batch |= {name: self.add_file(data, "batch_output")["id"] for name, data in files.items() if data}
        batch |= {"status": status, "request_counts": {"total": len(lines), "completed": output.count(b"\n")}}

    def add_file(self, data, purpose, **fields):
        self.files[file_id := f"file-{uuid.uuid4().hex}"] = data
        self.fields[file_id] = {"id": file_id, "object": "file", "bytes": len(data), "purpose": purpose, **fields}
        return self.fields[file_id]

    def add_batch(self, body):
        if "requests" in body:
            batch_id, lines = f"msgbatch_{uuid.uuid4().hex}", body["requests"]
            batch = {"type": "message_batch", "processing_status": "in_progress", "results_url": None}
            batch |= {"created_at": datetime.now(UTC).isoformat(), "request_counts": {"processing": len(lines)}}
        else:
            batch_id = f"batch_{uuid.uuid4().hex}"
            lines = list(map(json.loads, self.files[body["input_file_id"]].splitlines()))
            batch = body | {"object": "batch", "status": "in_progress", "created_at": int(time.time())}
        self.lines[batch_id], self.batches[batch_id] = lines, batch | {"id": batch_id}
        return self.batches[batch_id]


def _result(line, **result):
    return {"custom_id": line["custom_id"], "result": result}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        provider, body = self.server, self.body()
        provider.seen.append((self.command, self.path, dict(self.headers)))
        kind, own_id, action, *_ = *urlsplit(self.path).path.replace("/messages", "").split("/")[2:], "", ""
        known = provider.fields if kind == "files" else provider.batches
        if kind == "chat":
            return self.send(standin.chat(json.loads(body)))
        if self.command == "POST" and not own_id:
            return self.upload(body) if kind == "files" else self.make(json.loads(body))
        if not own_id:
            listed = [one for name, one in known.items() if name.startswith("msg") == ("messages" in self.path)]
            return self.send({"data": listed[::-1], "has_more": False})
        if own_id not in (provider.files if action in ("content", "results") else known):
            return self.send({"error": {"message": "No such thing."}}, 404)
        if action in ("content", "results"):
            return self.send(provider.files[own_id])
        if self.command == "DELETE":
            del known[own_id], provider.files[own_id]
            return self.send({"id": own_id, "deleted": True})
        if action == "cancel":
            known[own_id] |= {"processing_status": "canceling"} if "messages" in self.path else {"status": "cancelling"}
        return self.send(known[own_id])

    do_GET = do_POST = do_DELETE = answer

    def body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        parts = []
        while size := int(self.rfile.readline(), 16):
            parts.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(parts)

    def upload(self, body):
        fields, files, headers = [], [], {"Content-Type": self.headers["content-type"].encode()}
        parse_form(headers, io.BytesIO(body), fields.append, files.append)
        (file,), given = files, {field.field_name.decode(): field.value.decode() for field in fields}
        file.file_object.seek(0)
        self.send(self.server.add_file(file.file_object.read(), filename=file.file_name.decode(), **given))
        file.close()

    def make(self, body):
        provider = self.server
        # Paused here, it never gets as far as making the batch.
        if provider.reach("receiving") or provider.refusal not in (None, 500):
            return self.send({"error": {"message": "No."}}, provider.refusal or 400)
        batch = provider.add_batch(body)
        provider.reach("made")
        return self.send({"error": {"message": "Oops."}}, 500) if provider.refusal else self.send(batch)

    def send(self, content, status=200):
        is_file = isinstance(content, bytes)
        data = content if is_file else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("content-type", "application/octet-stream" if is_file else "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2])
        if is_file:
            self.server.reach("results")
        self.wfile.write(data[len(data) // 2 :])

    def log_message(self, *_):
        pass


def upload(tenant, content, purpose="batch"):
    data = content if isinstance(content, bytes) else jsonl(content)
    return tenant.post("/v1/files", data={"purpose": purpose}, files={"file": ("night.jsonl", data)})


def make(tenant, model, lines=3, headers=None, **more):
    """The reply to making a batch of this many lines, at whichever provider has the model."""
    if model == ANTHROPICS or "claude" in model:
        requests = [anthropic_line(number, model, **more) for number in range(lines)]
        return tenant.post("/v1/messages/batches", json={"requests": requests}, headers=headers)
    file = upload(tenant, [openai_line(number, model, **more) for number in range(lines)]).raise_for_status().json()
    asked = {"input_file_id": file["id"], "endpoint": "/v1/chat/completions", "completion_window": "24h"}
    return tenant.post("/v1/batches", json=asked, headers=headers)


def path_of(batch_id):
    return f"/v1{'/messages' * batch_id.startswith('msg')}/batches/{batch_id}"


def booked(tenant):
    """The tenant's calls, once no batch holds its budget. It spares the wait for the server's next look."""

    def is_done():
        with tenant.server.database.write() as db:
            db.exec_driver_sql("UPDATE open_batches SET due_at = 0")
        return not tenant.read("/budget")["open_hold_count"]

    eventually(is_done, seconds=60)
    return tenant.calls()
