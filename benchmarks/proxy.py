"""The default install beside Portkey, TensorZero and LiteLLM, each on one core, in front of the same upstream.

Needs Linux, wrk, nginx and npm. `--earlier` adds another version of aisoc-cost, from a checkout of it.

The contenders take turns; each figure is a median over the rounds, and each ratio a median of ratios within a round.
Every reply is checked, and every call that we answered must be measured in the ledger.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import uvloop
import yaml
from harness import COMMAND, Tenant, chat, free_port
from standin import PAGES
from standin import chat as chat_reply

from aisoc_cost.settings import Settings
from benchmarks import agent
from benchmarks.rig import LOAD_CORE, MEASURED_CORE, cpu_seconds, on_core, peak_mib, product, program, show

# With the newest version of its HTTP server, Portkey answers every stream with a 500.
PORTKEY, TENSORZERO = ("@portkey-ai/gateway@1.15.2", "@hono/node-server@1.14.1"), "tensorzero==2026.6.0"
MODEL, AGENTS_MODEL = "aisoc-summary", "agent"
INPUT_USD, OUTPUT_USD, GATEWAYS_USD = 1.5e-7, 6e-7, 0.00036
OURS, ALONE, VARIED = "aisoc-cost as installed", "the proxy alone", "with a varying temperature"
EARLIER, EARLIER_VARIED = "the earlier version", f"the earlier version {VARIED}"
# Each product gets this once: Portkey compiles its code in that time, and we load DuckDB and prepare our statements.
WARM_UP_SECONDS = 10

# nginx fills in random digits, so that the counts differ from call to call and still add up.
USAGE = """{"prompt_tokens": 1${a}000, "completion_tokens": 1${bc}, "total_tokens": 1${a}1${bc},
  "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
  "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0}}"""
NGINX = r"""user root; daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{ access_log off; keepalive_requests 100000000; client_max_body_size 0; default_type application/json;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  map $request_id $a {{ default 0; ~(\d)\D*$ $1; }}
  map $request_id $bc {{ default 00; ~(\d)\D*(\d) $1$2; }}
  server {{ listen 127.0.0.1:{port};
    location / {{ return 404; }}
    location /v1/ {{ return 200 '{reply}'; }}
    location /gateway/model/info {{ return 200 '{catalog}'; }}
    location /gateway/v1/ {{ add_header x-litellm-model-name openai/gpt-4o-mini;
      add_header x-litellm-response-cost {cost}; return 200 '{gateways_reply}'; }} }} }}"""
WRK = """local threads, requests, turn = {}, {}, 0
function setup(thread) table.insert(threads, thread) end
function init(args)
  wrong = 0
  wrk.headers["content-type"] = "application/json"
  local body = io.open(args[1]):read("*a")
  varied = body:find("VARIED", 1, true) and body
  math.randomseed(os.time())
  for key in io.lines(args[2]) do
    wrk.headers["authorization"] = "Bearer " .. key
    table.insert(requests, wrk.format("POST", nil, nil, body))
  end
end
function request()
  if varied then return wrk.format("POST", nil, nil, (varied:gsub('"VARIED"', math.random()))) end
  turn = turn + 1
  return requests[turn % #requests + 1]
end
function response(status, headers, body)
  if status ~= 200 or not body:find("benign", 1, true) then wrong = wrong + 1 end
end
function done(summary, latency)
  print(summary.requests, summary.duration, threads[1]:get("wrong"), latency:percentile(50), latency:percentile(99))
end"""
TENSORZERO_CONFIG = """[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false
"""
TENSORZERO_MODEL = """[models.{0}]
routing = ["upstream"]
providers.upstream = {{type = "openai", model_name = "gpt-4o-mini", api_base = "{1}", api_key_location = "none"}}
"""
TENSORZERO_PROGRAM = """import signal, sys, tensorzero
gateway = tensorzero._start_http_gateway(
    config_file=sys.argv[1], clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False
)
open(sys.argv[2], "w").write(gateway.base_url)
signal.pause()"""


@dataclass
class Contender:
    name: str
    url: str
    """What an OpenAI client would take as its base URL."""
    pid: int
    tenants: list[Tenant] = field(default_factory=list)
    headers: tuple[str, ...] = ()
    model: str = MODEL
    prompt_bytes: int = 2_000
    settings: dict = field(default_factory=dict)
    warm_up_seconds: int = 2
    agent: dict | None = None
    """The model and headers with which it reaches the slow upstream, if it takes part in that test."""
    answered: int = 0
    rates: list[float] = field(default_factory=list)
    cpu: list[float] = field(default_factory=list)
    latencies: list[tuple[float, float]] = field(default_factory=list)
    agents_cpu: list[float] = field(default_factory=list)

    def load(self, folder, connections, seconds):
        """Requests a second, and the median and 99th percentile in milliseconds."""
        prompt = [{"role": "user", "content": "Is it benign? " * (self.prompt_bytes // 14)}]
        (folder / "body").write_text(json.dumps(chat(self.model, messages=prompt, max_tokens=300, **self.settings)))
        (folder / "keys").write_text("\n".join(tenant.key for tenant in self.tenants) or "sk-bench")
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "20s", "-s", folder / "wrk.lua"]
        command += [*(f"-H{header}" for header in self.headers), f"{self.url}/chat/completions"]
        with on_core(LOAD_CORE):
            output = subprocess.check_output([*command, "--", folder / "body", folder / "keys"], text=True)
        count, micros, wrong, p50, p99 = map(float, output.splitlines()[-1].split())
        assert count and not wrong, f"{self.name} gave {wrong} wrong replies of {count}"  # noqa: PT018
        self.answered += int(count)
        return count / micros * 1e6, p50 / 1000, p99 / 1000

    def cpu_once_idle(self):
        """Work that a load left queued is a part of its cost, and must not slow whatever is timed next."""
        before = -1
        while (now := cpu_seconds(self.pid)) - before > 0.025:
            before = now
            time.sleep(0.25)
        return now

    def take_turn(self, folder, seconds):
        answered, cpu = self.answered, cpu_seconds(self.pid)
        self.rates.append(self.load(folder, 32, seconds)[0])
        self.cpu.append((self.cpu_once_idle() - cpu) / (self.answered - answered))
        self.latencies.append(self.load(folder, 1, max(1, seconds - 1))[1:])

    def serve_agents(self, upstream_port):
        key, cpu = self.tenants[0].key if self.tenants else "sk-bench", cpu_seconds(self.pid)
        headers = (f"authorization: Bearer {key}", *self.agent.get("headers", ()))
        with on_core(LOAD_CORE):
            uvloop.run(agent.load(upstream_port, f"{self.url}/chat/completions", self.agent["model"], headers))
        self.answered += agent.CALLS
        self.agents_cpu.append((self.cpu_once_idle() - cpu) / agent.CALLS)

    def check_ledger(self):
        sums = [one for tenant in self.tenants for one in tenant.read("/costs/dashboard")["by_model"]]
        names = ("measured_call_count", "total_cost_usd", "total_prompt_tokens", "total_completion_tokens")
        count, usd, asked, answered = (sum(one[name] for one in sums) for name in names)
        assert count >= self.answered, f"{self.name} answered {self.answered} calls and measured {count}"
        assert abs(usd - asked * INPUT_USD - answered * OUTPUT_USD) < 1e-6


def ratio(ours, theirs):
    return median(one / other for one, other in zip(ours, theirs, strict=True))


def start_upstream(stack, folder):
    port, reply = free_port(), chat_reply({"model": "gpt-4o-mini"})
    pages = {"catalog": json.dumps(PAGES["/model/info"]), "gateways_reply": json.dumps(reply)}
    pages["reply"] = json.dumps(reply | {"usage": None}).replace("null", USAGE)
    (folder / "nginx.conf").write_text(NGINX.format(folder=folder, port=port, cost=GATEWAYS_USD, **pages))
    nginx = stack.enter_context(program(LOAD_CORE, port, "nginx", "-e", "stderr", "-c", folder / "nginx.conf"))
    return Contender("nginx alone", f"http://127.0.0.1:{port}/v1", nginx.pid)


def gateway_config(upstreams):
    entries = [
        {"model_name": name, "litellm_params": {"model": "openai/gpt-4o-mini", "api_base": url, "api_key": "x"}}
        for name, url in upstreams.items()
    ]
    # A deployment with a timeout of its own is never direct.
    entries.append({"model_name": "indirect", "litellm_params": entries[0]["litellm_params"] | {"timeout": 600}})
    return yaml.safe_dump({"model_list": entries})


def start_ours(stack, upstreams):
    server = stack.enter_context(product(MEASURED_CORE, gateway_config(upstreams)))
    alone = stack.enter_context(product(MEASURED_CORE, LLM_GATEWAY_URL=upstreams[MODEL].replace("/v1", "/gateway")))
    capped, labels = server.tenant(), ("x-aisoc-run-id: run-1", "x-aisoc-case-id: case-1", "x-aisoc-step: triage")
    capped.write("/budget", {"hard_usd": 10**6}, "PUT")
    place = (f"{server.url}/v1", server.process.pid)
    return [
        Contender(OURS, *place, [server.tenant()], agent={"model": AGENTS_MODEL}, warm_up_seconds=WARM_UP_SECONDS),
        Contender("with a budget", *place, [capped]),
        Contender(VARIED, *place, [server.tenant()], settings={"temperature": "VARIED"}),
        Contender("with run, case and step", *place, [server.tenant()], labels),
        Contender("over 1,000 tenants", *place, [server.tenant() for _ in range(1_000)]),
        Contender("with 1 MB prompts", *place, [server.tenant()], prompt_bytes=10**6),
        Contender("through its gateway", *place, [server.tenant()], model="indirect"),
        Contender(ALONE, f"{alone.url}/v1", alone.process.pid, [alone.tenant()]),
    ]


def start_earlier(stack, checkout, upstreams):
    server = stack.enter_context(product(MEASURED_CORE, gateway_config(upstreams), PYTHONPATH=checkout / "src"))
    # Only its own commands can write its ledger.
    made = (server.cli("keys", "create", "--scope", "call", "--scope", "read", "--tenant", name) for name in "ab")
    one, other = (Tenant(server, None, re.search(r"sk-aisoc-\S+", output)[0]) for output in made)
    place = (f"{server.url}/v1", server.process.pid)
    return [
        Contender(EARLIER, *place, [one], agent={"model": AGENTS_MODEL}, warm_up_seconds=WARM_UP_SECONDS),
        Contender(EARLIER_VARIED, *place, [other], settings={"temperature": "VARIED"}),
    ]


def start_portkey(stack, cache, upstreams):
    """It stays slow for a while after large prompts, so each load has a process."""
    script = cache / "portkey/node_modules/@portkey-ai/gateway/build/start-server.js"
    env = os.environ | {"NODE_ENV": "production", "TRUSTED_CUSTOM_HOSTS": "127.0.0.1"}
    fast, slow = (("x-portkey-provider: openai", f"x-portkey-custom-host: {url}") for url in upstreams.values())

    def start(name, **more):
        port = free_port()
        node = stack.enter_context(
            program(MEASURED_CORE, port, "node", script, f"--port={port}", "--headless", env=env)
        )
        return Contender(
            name, f"http://127.0.0.1:{port}/v1", node.pid, [], fast, warm_up_seconds=WARM_UP_SECONDS, **more
        )

    # The agents' calls come after the last round of small ones.
    return [
        start("Portkey", agent={"model": AGENTS_MODEL, "headers": slow}),
        start("Portkey with 1 MB prompts", prompt_bytes=10**6),
    ]


def start_tensorzero(stack, folder, cache, upstreams):
    config, address = folder / "tensorzero.toml", folder / "tensorzero.url"
    config.write_text(TENSORZERO_CONFIG + "".join(TENSORZERO_MODEL.format(*one) for one in upstreams.items()))
    command, env = (sys.executable, "-c", TENSORZERO_PROGRAM, config, address), {"PYTHONPATH": cache / "tensorzero"}
    python = stack.enter_context(program(MEASURED_CORE, address, *command, env=env))
    fast, slow = (f"tensorzero::model_name::{name}" for name in upstreams)
    place = (address.read_text(), python.pid)
    return [Contender("TensorZero", *place, model=fast, agent={"model": slow}, warm_up_seconds=WARM_UP_SECONDS)]


def start_litellm(stack, folder, upstreams):
    (folder / "litellm.yaml").write_text(gateway_config(upstreams))
    port, litellm = free_port(), subprocess.check_output([*COMMAND, "gateway", "install"], text=True).strip()
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": "sk-bench", "LITELLM_LOG": "ERROR"}
    options = ("--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port", port, "--telemetry", "False")
    python = stack.enter_context(program(MEASURED_CORE, port, litellm, *options, env=env))
    return [Contender("LiteLLM", f"http://127.0.0.1:{port}/v1", python.pid)]


def report(by_name):
    for one in by_name.values():
        p50, p99 = map(median, zip(*one.latencies, strict=True))
        figures = f"{median(one.rates):,.0f}/s; p50 {p50:.2f}, p99 {p99:.2f} ms"
        show(one.name, figures, f"{median(one.cpu) * 1e6:,.0f} µs of CPU a call")
    for one in by_name.values():
        if one.agents_cpu:
            show(f"A coding agent's call, {one.name}", f"{median(one.agents_cpu) * 1000:.1f} ms of CPU a call")

    def compare(what, ours, theirs, figures, least=None, most=None):
        if ours in by_name and theirs in by_name and figures(by_name[ours]):
            r = ratio(figures(by_name[ours]), figures(by_name[theirs]))
            target = (f"{least} or more", r >= least) if least else (f"{most} or less", r <= most) if most else ()
            show(what, f"{r:.2f}", *target)

    def rates(one):
        return one.rates

    def added(index):
        base = by_name["nginx alone"].latencies
        return lambda one: [own[index] - least[index] for own, least in zip(one.latencies, base, strict=True)]

    compare("Requests a second, to Portkey's", OURS, "Portkey", rates, least=3)
    compare("Added latency at p50, to Portkey's", OURS, "Portkey", added(0), most=1.5)
    compare("Added latency at p99, to Portkey's", OURS, "Portkey", added(1), most=0.25)
    compare("CPU for a coding agent's call, to Portkey's", OURS, "Portkey", lambda one: one.agents_cpu, most=0.25)
    compare("CPU for a coding agent's call, to TensorZero's", OURS, "TensorZero", lambda one: one.agents_cpu, most=0.66)
    compare("Requests a second, to the earlier version's", OURS, EARLIER, rates, least=1)
    compare("CPU a call, to the earlier version's", OURS, EARLIER, lambda one: one.cpu, most=1)
    compare("Requests a second when settings vary, to the earlier", VARIED, EARLIER_VARIED, rates, least=1)
    compare("Requests a second, to TensorZero's", OURS, "TensorZero", rates, least=0.4)
    compare("The proxy alone, to TensorZero", ALONE, "TensorZero", rates, least=0.6)
    compare("Requests a second, to LiteLLM's", OURS, "LiteLLM", rates, least=20)
    compare("Through its gateway, to LiteLLM alone", "through its gateway", "LiteLLM", rates, least=0.9)
    compare("With a budget, to without", "with a budget", OURS, rates, least=0.75)


def install_and_isolate(cache):
    subprocess.run(
        ["npm", "install", "--silent", "--ignore-scripts", "--prefix", cache / "portkey", *PORTKEY], check=True
    )
    if not (cache / "tensorzero").exists():
        pip = (sys.executable, "-m", "pip", "install", "--quiet", "--target", cache / "tensorzero")
        subprocess.run([*pip, TENSORZERO], check=True)
    subprocess.run([*COMMAND, "gateway", "install"], check=True, stdout=subprocess.DEVNULL)
    # The peers listen on every interface or call their makers, so the rest runs in a network that has only loopback.
    again = (sys.executable, "-m", "benchmarks.proxy", *sys.argv[1:], "--isolated")
    os.execlp("unshare", "unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *again)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--agent-rounds", type=int, default=2)
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the contenders whose names match")
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options, cache = parser.parse_args(), Settings.load().cache_dir
    if not options.no_peers and not options.isolated:
        install_and_isolate(cache)
    with ExitStack() as stack:
        folder, slow_port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        (folder / "wrk.lua").write_text(WRK)
        nginx = start_upstream(stack, folder)
        upstreams = {MODEL: nginx.url, AGENTS_MODEL: f"http://127.0.0.1:{slow_port}/v1"}
        contenders = start_ours(stack, upstreams)
        contenders += start_earlier(stack, options.earlier.absolute(), upstreams) if options.earlier else []
        if not options.no_peers:
            contenders += start_portkey(stack, cache, upstreams) + start_tensorzero(stack, folder, cache, upstreams)
            contenders += start_litellm(stack, folder, upstreams) if re.search(options.only, "LiteLLM") else []
        pid, contenders = contenders[0].pid, [nginx, *(one for one in contenders if re.search(options.only, one.name))]
        for contender in contenders:
            contender.load(folder, 32, contender.warm_up_seconds)
            contender.cpu_once_idle()
        for _ in range(options.rounds):
            for contender in contenders:
                contender.take_turn(folder, options.seconds)
        for _ in range(options.agent_rounds):
            for contender in filter(lambda one: one.agent, contenders):
                contender.serve_agents(slow_port)
        for contender in filter(lambda one: one.tenants, contenders):
            contender.check_ledger()
        report({contender.name: contender for contender in contenders})
        show("The proxy's peak memory", f"{peak_mib(pid)} MiB")


if __name__ == "__main__":
    main()
