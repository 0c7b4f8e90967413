"""The bundled gateway through edits, hangs, deaths and a stop. The tests share one server, and run in order."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import gateways
import pytest
import yaml
from harness import eventually, free_port, gateway_processes
from standin import Reply
from standin import chat as chat_reply

from aisoc_cost.routing.litellm.install import packaged_prices
from aisoc_cost.routing.litellm.process import prices_file
from aisoc_cost.settings import Settings

SECRET, PROVIDERS_KEY = "the-prompt-is-4f9c2a", "sk-written-in-the-config"
ASK = [{"role": "user", "content": SECRET}]


def config(upstream, *more, **settings):
    models = [("direct", "openai/gpt-4o-mini", {}), ("slow", "openai/gpt-4.1", gateways.THROUGH_GATEWAY), *more]
    # Its rates are not among those that the server remembers.
    models.append(("never-priced", "openai/gpt-4o-mini", {}))
    entries = [
        gateways.deployment(upstream, name, model, api_key=PROVIDERS_KEY, **rest) for name, model, rest in models
    ]
    return {"model_list": entries, "litellm_settings": settings}


@pytest.fixture(scope="module")
def real(new_server, upstream):
    server = gateways.bundled(new_server, upstream, config(upstream))
    (server.data_dir / ".gateway-8400.yaml").write_text(f"left by a killed server: {PROVIDERS_KEY}")
    yield server.start()
    server.close()
    assert "Traceback" not in server.output, server.output


@pytest.fixture
def agent(real):
    return real.tenant()


@pytest.fixture
def slow_call(agent, upstream, monkeypatch):
    """Starts a call through the gateway, and returns a function that lets it finish and gives its reply."""
    answer, earlier = threading.Event(), len(upstream.seen)
    monkeypatch.setitem(upstream.scripts, "gpt-4.1", lambda body: Reply(chat_reply(body), delay=answer))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(agent.chat, "slow", messages=ASK)
        eventually(lambda: upstream.seen[earlier:])
        yield lambda: answer.set() or reply.result()
        answer.set()


def files_with(server, text):
    return [path.name for path in server.folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def test_a_key_in_the_config_has_no_second_copy(real, agent, upstream):
    agent.chat("direct")
    assert upstream.seen[-1].headers["authorization"] == f"Bearer {PROVIDERS_KEY}"
    assert files_with(real, PROVIDERS_KEY) == ["gateway.yaml"]


def test_a_broken_edit_is_reported_and_a_good_one_taken_up_with_no_call_dropped(real, agent, upstream, slow_call):
    path, (old,) = real.data_dir / "gateway.yaml", gateway_processes(real)[:1]
    path.write_text("model_list: [")
    eventually(lambda: "gateway.yaml is broken" in real.output)
    with real.operator() as operator:
        assert "gateway.yaml is broken" in operator.get("/tenants").text
    path.write_text("model_list: []\nloop: &loop {again: *loop}")
    eventually(lambda: real.output.count("The last good config stays in use") == 2)

    prices = json.loads(packaged_prices(Settings.load().cache_dir).read_text())
    prices["gpt-next"] = prices["gpt-4o"] | {"input_cost_per_token": 1e-5, "output_cost_per_token": 1e-5}
    prices_file(real.data_dir).write_text(json.dumps(prices))
    path.write_text(yaml.safe_dump(config(upstream, ("added", "openai/gpt-next", {}))))

    def is_taken_up():
        assert agent.chat("direct").headers["x-litellm-response-cost"] == "0.00036"
        return "taken up" in real.output

    eventually(is_taken_up, seconds=120)
    assert agent.chat("added").headers["x-litellm-response-cost"] == "0.015"
    assert old in gateway_processes(real)
    reply = slow_call()
    eventually(lambda: old not in gateway_processes(real))
    assert reply.status_code == 200
    assert agent.call(reply)["evidence"]["source"] == "callback"


def test_a_hung_gateway_is_replaced_and_direct_calls_meanwhile_are_answered_and_priced_later(real, agent):
    for pid in gateway_processes(real):
        os.kill(pid, signal.SIGSTOP)
    reply = agent.chat("never-priced")
    assert reply.status_code == 200
    assert agent.call(reply)["state"] == "estimated"
    eventually(lambda: agent.get("/readyz").status_code == 503)
    eventually(lambda: agent.get("/readyz").status_code == 200, seconds=120)
    eventually(lambda: agent.call(reply)["state"] == "measured")
    assert agent.call(reply)["total_cost_usd"] == 0.00036
    assert agent.chat("slow").status_code == 200


def test_ctrl_c_drains_calls_and_leaves_no_process_prompt_or_key(real, agent, slow_call):
    real.process.send_signal(signal.SIGINT)
    eventually(lambda: agent.get("/readyz").status_code == 503)
    reply = slow_call()
    assert reply.status_code == 200
    assert real.process.wait(30) == 0
    assert gateway_processes(real) == []
    assert files_with(real, SECRET) == files_with(real, agent.key) == []
    real.arguments = ("--no-gateway",)
    real.start()
    call = agent.call(reply)
    assert (call["state"], call["evidence"]["source"]) == ("measured", "callback")


def test_with_direct_routes_off_a_cache_and_a_corporate_proxy(own_server, upstream):
    """The provider is at `localhost`, which NO_PROXY names. The callback's address is not, and the proxy is dead."""
    settings = config(upstream, cache=True, cache_params={"type": "local"})
    settings["model_list"][0]["litellm_params"]["api_base"] = upstream.url.replace("127.0.0.1", "localhost")
    network = dict.fromkeys(("http_proxy", "HTTP_PROXY"), f"http://127.0.0.1:{free_port()}")
    network |= dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost")
    agent = gateways.bundled(own_server, upstream, settings, AISOC_DIRECT_ROUTES="off", **network).start().tenant()
    first = agent.chat("direct")
    eventually(lambda: agent.call(first)["evidence"]["source"] == "callback")
    assert agent.call(first)["evidence"]["route"] == "gateway: AISOC_DIRECT_ROUTES is off"
    again = agent.call(agent.chat("direct"))
    assert (again["rule"], again["total_cost_usd"]) == ("cache_hit", 0)


def test_a_port_that_waits_for_its_gateway_is_not_given_out_again():
    assert len({free_port() for _ in range(300)}) == 300
