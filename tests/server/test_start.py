"""Starting the product, and the usual mistakes."""

import json
import os
import re
import socket
import stat
from pathlib import Path
from unittest import mock

import httpx2
import pytest
import yaml
from harness import Tenant, eventually, free_port, gateway_processes
from standin import Reply

from aisoc_cost.cost.models import ROLES
from aisoc_cost.routing.litellm import config
from aisoc_cost.routing.litellm.install import packaged_prices
from aisoc_cost.settings import Settings


def test_with_no_provider_it_starts_and_everything_says_what_to_add(own_server):
    server = own_server(cold=True, LLM_GATEWAY_URL=None).start()
    agent, link = server.first_secrets()
    reply = agent.chat("aisoc-triage")
    assert agent.get("/healthz").status_code == 200
    assert reply.status_code == 503
    for text in (server.output, reply.text, agent.get("/costs/dashboard").text, server.cli("doctor")):
        assert "such as OPENAI_API_KEY or ANTHROPIC_API_KEY" in text
    assert [httpx2.get(link).status_code for _ in range(2)] == [303, 401]
    assert {stat.S_IMODE(path.stat().st_mode) for path in (server.data_dir, *server.data_dir.iterdir())} == {
        0o700,
        0o600,
    }
    assert server.stop() == 0
    assert "sk-aisoc-" not in server.start().output


@pytest.mark.parametrize(
    ("has", "model"),
    [
        ("OPENAI_API_KEY", "openai/gpt-4o-mini"),
        ("ANTHROPIC_API_KEY", "anthropic/claude-haiku-4-5"),
        ("OLLAMA_HOST", "ollama_chat/qwen2:1.5b"),
    ],
)
def test_the_first_config_maps_every_role_to_what_the_operator_has(own_server, upstream, has, model):
    upstream.pages["/api/tags"] = {
        "models": [{"name": name} for name in ("nomic-embed-text", "glm:cloud", "qwen2:1.5b")]
    }
    server, value = own_server(LLM_GATEWAY_URL=None), upstream.url if has == "OLLAMA_HOST" else "sk-provider"
    server.cli("doctor")
    server.env[has] = value
    server.launch()
    eventually(lambda: "Console" in server.output)
    assert [httpx2.get(f"{server.url}{path}").status_code for path in ("/sign-in", "/healthz")] == [200, 503]
    text = (server.data_dir / "gateway.yaml").read_text()
    entries = {entry["model_name"]: entry["litellm_params"]["model"] for entry in yaml.safe_load(text)["model_list"]}
    roles = {name: value for name, value in entries.items() if "*" not in name}
    assert roles == {f"aisoc-{role}": model for role in ROLES}
    assert ("claude-*" in entries) == (has == "ANTHROPIC_API_KEY")
    assert ("gpt-*" in entries) == (has == "OPENAI_API_KEY")
    assert "sk-provider" not in text
    eventually(lambda: gateway_processes(server))
    server.kill()
    eventually(lambda: not gateway_processes(server))


@pytest.mark.parametrize("provider", config.SMALL_MODELS)
def test_any_one_key_gives_the_roles_a_model_that_the_gateway_prices_and_has_not_retired(provider, tmp_path):
    variables = {f"{provider.upper()}_API_KEY": "sk-provider", "OLLAMA_HOST": f"127.0.0.1:{free_port()}"}
    with mock.patch.dict(os.environ, variables, clear=True):
        entries = {entry["model_name"]: entry["litellm_params"] for entry in config.load(tmp_path)["model_list"]}
    model = entries["aisoc-triage"]["model"]
    assert model.startswith(f"{provider}/")
    prices = json.loads(packaged_prices(Settings.load().cache_dir).read_bytes())
    # OpenAI's and Anthropic's models are listed with no prefix, and OpenRouter's under their maker's name.
    listed = prices.get(model) or prices[model.rpartition("/")[2]]
    assert listed["input_cost_per_token"] > 0
    assert "deprecation_date" not in listed


def test_the_doctor_foretells_each_aliass_state(server):
    rows = {" ".join(line.split()) for line in server.cli("doctor").splitlines()}
    assert {
        "aisoc-triage ollama/qwen2:1.5b the gateway measured self_hosted",
        "aisoc-recon openai/gpt-4o-mini the gateway measured reported",
        "aisoc-hunt openai/acme-1 the gateway not_measured no_published_price",
        "aisoc-copilot openai/gpt-4o-mini AISOC_MODEL_PIN_COPILOT estimated list_price",
        "aisoc-nl ollama/llama3.1:8b AISOC_MODEL_PIN_NL not_measured bypassed_gateway",
        "aisoc-investigation nothing calls will fail it is not in the gateway's config",
        "AISOC_SELF_HOSTED_MODELS=openai/acme-1",
    } <= rows
    assert any(row.startswith("The gateway lacks the aisoc-cost hook") for row in rows)


def test_a_key_is_made_listed_and_rotated_while_the_server_runs(server):
    key = server.cli("keys", "create", "--tenant", "blue team", "--scope", "read")
    assert re.fullmatch(r"sk-aisoc-\w+-\w+\n", key)
    old, browser = Tenant(server, "blue team", key.strip()), httpx2.Client(base_url=server.url)
    browser.post("/sign-in", data={"key": old.key})
    assert old.calls() == []
    assert browser.get("/calls").status_code == 200
    listing = old.cli("keys", "list")
    assert old.key not in listing
    server.cli("keys", "revoke", re.search(r"(\w{10}) +blue team +read ", listing)[1])
    assert browser.get("/calls").status_code == 401
    eventually(lambda: old.get("/api/v1/calls").status_code == 401, seconds=5)


def one_line(error, *words):
    return error.count("\n") == 1 and all(word in error for word in words)


@pytest.mark.parametrize(
    ("variable", "value", "cure"),
    [
        ("AISOC_BUDGET_HARD_USD", "€25", "25.00"),
        ("AISOC_BUDGET_SOFT_USD", "25,00", "25.00"),
        ("AISOC_BUDGET_HARD", "25", "AISOC_BUDGET_HARD_USD"),
        ("AISOC_BUDGET_WINDOW_SECONDS", "1 month", "7 days"),
        ("AISOC_DATABASE_URL", "mysql://me:s3cret@db", "postgresql://"),
        ("LLM_GATEWAY_URL", "localhost:4000", "http://"),
        ("AISOC_MODEL_PIN_TRIAGE", "llama3", "provider/model"),
        ("AISOC_MODEL_PIN_TRIAGE", "gpt-4o-mini", "OPENAI_API_KEY"),
        ("AISOC_MODEL_PIN_TRAIGE", "gpt-4o-mini", "triage"),
        ("AISOC_BYOK_REFERENCE_MODEL", "acme-1", "provider/model"),
    ],
)
def test_a_malformed_setting_stops_the_start_with_its_name(own_server, variable, value, cure):
    error = own_server(**{variable: value}).cli("up", "--port", "0", ok=False)
    assert one_line(error, variable, cure), error
    assert "s3cret" not in error


@pytest.mark.parametrize(
    "text", ["model_list: [\n  api_key: s3cret: x", "model_list: yes", "- a list", "model_list: [{model_name: a}]"]
)
def test_a_broken_gateway_config(own_server, text):
    server = own_server(LLM_GATEWAY_URL=None)
    server.data_dir.mkdir()
    (server.data_dir / "gateway.yaml").write_text(text)
    error = server.cli("up", "--port", "0", ok=False)
    assert one_line(error, "gateway.yaml is broken", "Fix it"), error
    assert "s3cret" not in error, error


def test_a_port_in_use_a_shared_folder_and_a_folder_that_cannot_be_written(own_server):
    server = own_server(AISOC_DATABASE_URL=None).start()
    assert one_line(server.cli("up", "--port", "0", ok=False), "Another server", "--data-dir")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert one_line(own_server().cli("up", "--port", taken.getsockname()[1], ok=False), "already in use", "--port")
    assert one_line(server.cli("up", "--data-dir", Path(os.devnull, "data"), ok=False), "Cannot write in", "--data-dir")


def test_mistakes_on_the_command_line(server, tenant):
    assert one_line(server.cli("report", "--tenant", "nobody", ok=False), "no tenant 'nobody'", "keys create")
    assert one_line(tenant.cli("budget", "set", "--hard-usd", "25,5", ok=False), "--hard-usd", "25.00")
    assert one_line(tenant.cli("keys", "create", "--scope", "write", ok=False), "'write'", "ingest")
    assert one_line(tenant.cli("prices", "set", "openai/x", "--input", "2,50", ok=False), "--input", "25.00")
    assert one_line(server.cli("keys", "revoke", "nothing", ok=False), "list of keys")


def test_a_wrong_or_missing_provider_key_is_named_to_the_operator(own_server, upstream, server, tenant):
    refused = upstream.answers(Reply({"error": {"message": "Incorrect API key"}}, status=401))
    assert [tenant.chat(refused).status_code for _ in range(2)] == [401, 401]
    assert f"The key for '{refused}' was refused upstream. Check its api_key" in server.output

    keyless = own_server(LLM_GATEWAY_URL=None)
    keyless.data_dir.mkdir()
    entry = {"model_name": "a", "litellm_params": {"model": "openai/gpt-4o", "api_key": "os.environ/OPENAI_API_KEY"}}
    (keyless.data_dir / "gateway.yaml").write_text(yaml.safe_dump({"model_list": [entry]}))
    keyless.launch()
    eventually(lambda: "gateway.yaml uses OPENAI_API_KEY, which is not set" in keyless.output)
