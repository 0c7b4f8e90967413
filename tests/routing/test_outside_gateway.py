"""The hook alone, in a LiteLLM that someone else runs, on the config that compose.yaml gives it."""

import json
import subprocess
from contextlib import suppress

import httpx2
import yaml
from harness import ROOT, chat, eventually, free_port
from standin import Reply, chunk, sse

CALLBACK = "/api/v1/ingest/litellm"


def test_it_marks_guesses_and_keeps_records_small(own_server, upstream, tmp_path, monkeypatch):
    url = f"http://127.0.0.1:{(port := free_port())}"
    server, config = own_server(LLM_GATEWAY_URL=url), yaml.safe_load((ROOT / "deploy/gateway.yaml").read_text())
    config["callback_settings"]["aisoc_cost_ledger"]["endpoint"] = upstream.url + CALLBACK
    (tmp_path / "gateway.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "aisoc_cost_hook.py").write_text(server.cli("gateway", "hook"))
    variables = {"OPENAI_API_KEY": "x", "OPENAI_API_BASE": upstream.url, "AISOC_CALLBACK_AUTHORIZATION": "Bearer x"}
    variables |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
    variables |= {"DEFAULT_FLUSH_INTERVAL_SECONDS": "1", "LITELLM_MASTER_KEY": "sk-master"}
    command = (server.cli("gateway", "install").strip(), "--config", tmp_path / "gateway.yaml", "--host", "127.0.0.1")
    records = []
    monkeypatch.setitem(upstream.scripts, CALLBACK, lambda body: records.extend(body) or Reply())
    monkeypatch.setitem(upstream.scripts, "gpt-4o-mini", Reply(sse(chunk("benign"), chunk(finish="stop"), "[DONE]")))

    def is_up():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/health/liveliness", trust_env=False, verify=False).is_success

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, "--port", str(port)], env=variables, **quiet) as gateway:
        try:
            eventually(is_up, seconds=120)
            assert "hook" not in server.cli("doctor")
            assert httpx2.get(f"{url}/aisoc-cost/catalog", trust_env=False).is_error
            agent, padding = server.start().tenant(), {f"note-{number}": "x" * 100_000 for number in range(20)}
            reply = agent.post("/v1/chat/completions", json=chat("aisoc-triage", stream=True, metadata=padding))
            (record,) = eventually(lambda: records)
        finally:
            gateway.kill()
    assert (agent.call(reply)["state"], agent.call(reply)["evidence"]["doubt"]) == ("not_measured", "guessed_counts")
    assert record["aisoc_cost"] == {"guessed": True}
    assert len(json.dumps(record)) < 20_000
