"""Real programs against a first start that was given only providers' keys and addresses.

The server, its gateway, the stand-in provider and each program share a network namespace that has only loopback.
"""

import html
import json
import re
import sys
import uuid
from contextlib import closing

import pytest
from harness import ROOT, Server, eventually
from isolation import only_loopback
from programs import examples, install, run
from standin import USAGE, Reply, Standin, gemini, messages, named_events, responses, sse

MANUAL = examples("clients.md")
PYTHON = ["OpenAI Agents", "LangChain", "pydantic-ai", "LlamaIndex", "google-genai", "Azure's OpenAI client"]
REQUESTS = [json.loads(line) for line in (ROOT / "tests/data/client-requests.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    install()
    Server(tmp_path_factory.mktemp("install")).cli("gateway", "install")
    with only_loopback(), Standin() as running:
        yield running


@pytest.fixture(scope="module")
def server(provider, tmp_path_factory):
    addresses = {"OPENAI": f"{provider.url}/v1", "ANTHROPIC": provider.url, "GEMINI": f"{provider.url}/v1beta"}
    variables = {f"{name}_API_BASE": url for name, url in addresses.items()}
    variables |= {f"{name}_API_KEY": "sk-provider" for name in addresses}
    with closing(Server(tmp_path_factory.mktemp("server"), **variables).start()) as started:
        yield started
    assert "Traceback" not in started.output, started.output


def reads_the_notes(body):
    """Claude's side: ask for the file, and once its text is in the conversation, say so."""
    stream = messages(body)
    if "the cache is cold" in json.dumps(body["messages"]):
        return Reply(stream.replace("benign", "The tool's result came back."))
    call = {"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {}}
    arguments = {"type": "input_json_delta", "partial_json": json.dumps({"file_path": "notes.txt"})}
    stream = stream.replace(json.dumps({"type": "text", "text": ""}), json.dumps(call)).replace("end_turn", "tool_use")
    return Reply(stream.replace(json.dumps({"type": "text_delta", "text": "benign"}), json.dumps(arguments)))


def multiplies(body):
    """Codex's side: ask it to run a sum, and once the result is in the conversation, say so."""
    reply = responses(body | {"stream": False})
    if any("product 42" in json.dumps(item.get("output")) for item in body["input"]):
        reply["output"][0]["content"][0]["text"] = "The tool's result came back."
    else:
        call = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_1", "name": "exec"}
        reply["output"] = [call | {"input": "text('product ' + 6 * 7)"}]
    return Reply(
        named_events(
            {"type": "response.created", "response": reply | {"status": "in_progress", "output": [], "usage": None}},
            {"type": "response.output_item.done", "output_index": 0, "item": reply["output"][0]},
            {"type": "response.completed", "response": reply},
        )
    )


@pytest.mark.parametrize(
    ("agent", "path", "script", "header"),
    [
        ("Claude Code", "/v1/messages", reads_the_notes, "x-claude-code-session-id"),
        ("Codex", "/v1/responses", multiplies, "session-id"),
    ],
)
def test_a_coding_agent_finishes_a_task_as_one_run_and_stops_at_a_cap(
    tenant, provider, tmp_path, monkeypatch, agent, path, script, header
):
    monkeypatch.setitem(provider.scripts, path, script)
    provider.seen.clear()
    (tmp_path / "notes.txt").write_text("the cache is cold")
    done = run(tenant, tmp_path, "sh", "-ec", example=MANUAL[agent])
    assert done.returncode == 0, done.stdout
    assert "The tool's result came back." in done.stdout
    assert "Reconnecting" not in done.stdout
    sent = [seen for seen in provider.seen if seen.path == path]
    (conversation,) = {seen.headers[header] for seen in sent}
    assert len(sent) == 2
    assert [(call["run_id"], call["input_tokens"]) for call in tenant.calls()] == [(conversation, 1200)] * 2

    tenant.write("/budget", {"hard_tokens": 1_000}, "PUT")
    stopped = run(tenant, tmp_path, "sh", "-ec", example=MANUAL[agent])
    assert stopped.returncode == 1
    assert "[deterministic_only]" in stopped.stdout
    assert "Reconnecting" not in stopped.stdout
    assert len(tenant.calls()) == 2


def gemini_reads_the_notes(body):
    """Gemini's side of the same task."""
    reply = gemini(body)
    asked = {"functionCall": {"name": "read_file", "args": {"file_path": "notes.txt"}}}
    has_read = "the cache is cold" in json.dumps(body["contents"])
    reply["candidates"][0]["content"]["parts"] = [{"text": "The tool's result came back."} if has_read else asked]
    return Reply(sse(reply))


GEMINIS_TELEMETRY = """export GEMINI_TELEMETRY_ENABLED=true GEMINI_TELEMETRY_OTLP_PROTOCOL=http
export GEMINI_TELEMETRY_OTLP_ENDPOINT=http://127.0.0.1:8400 OTEL_EXPORTER_OTLP_HEADERS=x-api-key=$AISOC_API_KEY
"""


@pytest.mark.parametrize(("agent", "answer"), [("Gemini CLI", "The tool's result came back."), ("opencode", "benign")])
def test_a_conversation_is_one_run_and_stops_at_a_cap(tenant, provider, tmp_path, monkeypatch, agent, answer):
    monkeypatch.setitem(
        provider.scripts, "/v1beta/models/gemini-2.5-flash:streamGenerateContent", gemini_reads_the_notes
    )
    (tmp_path / "notes.txt").write_text("the cache is cold")
    done = run(tenant, tmp_path, "sh", "-ec", example=MANUAL[agent])
    assert answer in done.stdout
    assert [call["state"] for call in tenant.calls()] == ["measured"] * 2
    (run_id,) = {call["run_id"] for call in tenant.calls()}
    assert run_id

    tenant.write("/budget", {"hard_tokens": 1_000}, "PUT")
    assert "[deterministic_only]" in run(tenant, tmp_path, "sh", "-ec", example=MANUAL[agent]).stdout
    assert len(tenant.calls()) == 2


def test_gemini_cli_with_the_proxy_and_telemetry_is_counted_once(tenant, tmp_path):
    set_up = MANUAL["Gemini CLI"].partition("session=")[0] + GEMINIS_TELEMETRY
    done = run(tenant, tmp_path, "sh", "-ec", example=f"{set_up}gemini -m gemini-2.5-flash -p Hello")
    assert "benign" in done.stdout
    assert "OTLPExporterError" not in done.stdout
    eventually(lambda: [call["state"] for call in tenant.calls()] == ["measured"])


def test_claude_code_with_a_plans_login_is_told_to_send_telemetry(tenant, provider, tmp_path):
    provider.seen.clear()
    example = """export ANTHROPIC_BASE_URL=http://127.0.0.1:8400 CLAUDE_CODE_OAUTH_TOKEN=sk-ant-oat01-made-up
    ANTHROPIC_CUSTOM_HEADERS="x-api-key: $AISOC_API_KEY" claude -p Hello"""
    assert "--subscription" in run(tenant, tmp_path, "sh", "-ec", example=example).stdout
    assert provider.seen == []


def test_each_frameworks_example_makes_one_measured_call(tenant, tmp_path):
    assert set(MANUAL) == {"Claude Code", "Codex", "Gemini CLI", "opencode", "The Vercel AI SDK", *PYTHON}
    python = run(tenant, tmp_path, sys.executable, "-c", example="\n".join(MANUAL[name] for name in PYTHON))
    node = run(tenant, tmp_path, "node", "--input-type=module", "-e", example=MANUAL["The Vercel AI SDK"])
    assert (python.stdout + node.stdout).splitlines().count("benign") == 7, python.stdout + node.stdout
    eventually(lambda: [call["state"] for call in tenant.calls()] == ["measured"] * 7)


def test_the_lines_on_the_consoles_first_page_work_here(tenant, tmp_path):
    found = re.findall(r'(?s)<summary><span class="name">([^<]*).*?<pre>(.*?)</pre>', tenant.get("/connect").text)
    shown = {html.unescape(name): html.unescape(text) for name, text in found}
    programs = {
        "Anthropic's client": sys.executable,
        "Google's client": sys.executable,
        "Claude Code": "sh",
        "Codex": "sh",
    }
    for count, (name, program) in enumerate(programs.items(), 1):
        done = run(tenant, tmp_path, program, "-c", example=shown[name])
        assert done.returncode == 0, done.stdout
        assert [call["status"] for call in tenant.calls()] == ["success"] * count, name


TURNS = [{"role": "user", "content": "Is this alert benign?"}]
VALUES = {
    "messages": TURNS,
    "input": "Is this alert benign?",
    "contents": [{"role": "user", "parts": [{"text": "Is this alert benign?"}]}],
    "max_tokens": 2_000,
    "temperature": 1,
    "stream": True,
    "background": True,
    "store": True,
    "parallel_tool_calls": True,
    "stream_options": {"include_usage": True},
    "tools": [],
    "include": [],
    "tool_choice": "auto",
    "tags": ["env:prod"],
    "encoding_format": "float",
    "speed": "fast",
    **dict.fromkeys(("system", "user", "prompt_cache_key"), "a"),
}
REFUSED = re.compile(r"/v1/conversations|/cancel")
OTHER_APIS = ("/v1/moderations", "/v1/images/generations", "/v1/audio/speech", "/v1/completions")
_MADE_BY_THE_CLIENT = {"host", "connection", "content-length", "content-type", "accept", "accept-encoding"}


@pytest.mark.parametrize("case", REQUESTS, ids=lambda case: f"{case['client']} {case['method']} {case['path'][:40]}")
def test_each_recorded_request_is_served_or_told_what_is(tenant, provider, case):
    path, body = case["path"], {key: VALUES.get(key, {}) for key in case["body_keys"] or ()}
    # The recordings' Azure deployment is not among the first start's names.
    path, model = path.replace("azure-4o", "gpt-4o"), (case["model"] or "").replace("azure-4o", "gpt-4o")
    body |= {"model": model} if model else {}
    if "previous_response_id" in body or "/resp_" in path:
        earlier = tenant.post("/v1/responses", json={"model": "gpt-4o-mini", "input": "a"}).json()
        provider.pages[f"/v1/responses/{earlier['id']}"] = earlier
        path = re.sub(r"resp_[^/]+", earlier["id"], path)
        body |= {"previous_response_id": earlier["id"]} if body else {}
    headers = dict.fromkeys(set(case["header_names"]) - _MADE_BY_THE_CLIENT, uuid.uuid4().hex)
    headers |= {name: tenant.key for name in ("api-key", "x-api-key", "x-goog-api-key") if name in headers}
    if headers.pop("authorization", None) is None and tenant.key in headers.values():
        del tenant.headers["authorization"]
    if path in OTHER_APIS:
        provider.scripts[path] = provider.scripts[path.removeprefix("/v1")] = Reply({"data": [], "usage": USAGE})
    reply = tenant.request(case["method"], path, headers=headers, json=body if case["method"] == "POST" else None)
    tenant.headers["authorization"] = f"Bearer {tenant.key}"

    if "upgrade" in headers or REFUSED.search(path):
        assert reply.status_code == (426 if "upgrade" in headers else 404)
        assert "POST /v1/chat/completions, /v1/responses" in reply.json()["error"]["message"]
    elif "background" in body:
        assert reply.status_code == 400
        assert "Stream it." in reply.text
    elif path == "/v1/files":
        assert "purpose=batch" in reply.json()["error"]["message"]
    elif path.endswith("/batches"):
        assert reply.json()["data"] == []
    elif path == "/v1/rerank":
        assert "no deployment serves the model" in reply.json()["message"]
    elif path in OTHER_APIS:
        assert tenant.call(reply)["status"] == "success"
    elif path == "/api/v1/ingest/otlp":
        assert reply.status_code == 404
    else:
        assert reply.status_code == 200, reply.text
        is_billed = case["method"] == "POST" and not re.search("_tokens|/traces", path)
        assert ("x-aisoc-call-id" in reply.headers) == is_billed
        assert not is_billed or tenant.call(reply)["input_tokens"] == 1200
