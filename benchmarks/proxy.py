"""The proxy beside Portkey and LiteLLM, each on the same core, in front of the same static upstream.

Needs Linux, wrk, nginx and npm. The contenders take turns; each figure is a median over the rounds, and each ratio a
median of ratios within a round. Every reply is checked, and every call that we answered must be in the ledger.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import yaml
from harness import COMMAND, Tenant, chat, free_port
from standin import PAGES
from standin import chat as chat_reply

from aisoc_cost.settings import Settings
from benchmarks.rig import LOAD_CORE, MEASURED_CORE, on_core, peak_mib, product, program, show

PORTKEY = "@portkey-ai/gateway@1.15.2"
MODEL, COST = "aisoc-summary", 0.00036
NGINX = """user root; daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{ access_log off; keepalive_requests 100000000; client_max_body_size 0; default_type application/json;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  server {{ listen 127.0.0.1:{port};
    location /model/info {{ return 200 '{catalog}'; }}
    location /fallback {{ return 404; }}
    location / {{ add_header x-litellm-model-name openai/gpt-4o-mini; add_header x-litellm-response-cost {cost};
      return 200 '{reply}'; }} }} }}"""
WRK = """local threads, requests, turn = {}, {}, 0
function setup(thread) table.insert(threads, thread) end
function init(args)
  wrong = 0
  wrk.headers["content-type"] = "application/json"
  local body = io.open(args[1]):read("*a")
  for key in io.lines(args[2]) do
    wrk.headers["authorization"] = "Bearer " .. key
    table.insert(requests, wrk.format("POST", nil, nil, body))
  end
end
function request() turn = turn + 1; return requests[turn % #requests + 1] end
function response(status, headers, body)
  if status ~= 200 or not body:find("benign", 1, true) then wrong = wrong + 1 end
end
function done(summary, latency)
  print(summary.requests, summary.duration, threads[1]:get("wrong"), latency:percentile(50), latency:percentile(99))
end"""


@dataclass
class Contender:
    name: str
    url: str
    tenants: list[Tenant] = field(default_factory=list)
    headers: tuple[str, ...] = ()
    prompt_bytes: int = 2_000
    answered: int = 0
    rates: list[float] = field(default_factory=list)
    latencies: list[tuple[float, float]] = field(default_factory=list)

    def load(self, folder, connections, seconds):
        """Requests a second, and the median and 99th percentile in milliseconds."""
        prompt = [{"role": "user", "content": "Is it benign? " * (self.prompt_bytes // 14)}]
        (folder / "body").write_text(json.dumps(chat(MODEL, messages=prompt, max_tokens=300)))
        (folder / "keys").write_text("\n".join(tenant.key for tenant in self.tenants) or "sk-bench")
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "20s", "-s", folder / "wrk.lua"]
        command += [*(f"-H{header}" for header in self.headers), f"{self.url}/v1/chat/completions"]
        with on_core(LOAD_CORE):
            output = subprocess.check_output([*command, "--", folder / "body", folder / "keys"], text=True)
        count, micros, wrong, p50, p99 = map(float, output.splitlines()[-1].split())
        assert count and not wrong, f"{self.name} gave {wrong} wrong replies of {count}"  # noqa: PT018
        self.answered += int(count)
        return count / micros * 1e6, p50 / 1000, p99 / 1000

    def check_ledger(self):
        sums = [tenant.headline() for tenant in self.tenants]
        count, usd = (sum(one[name] for one in sums) for name in ("measured_call_count", "total_cost_usd"))
        assert count >= self.answered, f"{self.name} answered {self.answered} calls and measured {count}"
        assert abs(usd - count * COST) < 1e-6


def ratio(ours, theirs):
    return median(one / other for one, other in zip(ours.rates, theirs.rates, strict=True))


def start(stack, folder, cache, peers):
    port = free_port()
    upstream, pages = (
        f"http://127.0.0.1:{port}",
        {"catalog": PAGES["/model/info"], "reply": chat_reply({"model": MODEL})},
    )
    values = {name: json.dumps(page) for name, page in pages.items()}
    (folder / "nginx.conf").write_text(NGINX.format(folder=folder, port=port, cost=COST, **values))
    stack.enter_context(program(LOAD_CORE, port, "nginx", "-e", "stderr", "-c", folder / "nginx.conf"))
    server = stack.enter_context(product(MEASURED_CORE, LLM_GATEWAY_URL=upstream))
    capped, labels = server.tenant(), ("x-aisoc-run-id: run-1", "x-aisoc-case-id: case-1", "x-aisoc-step: triage")
    capped.write("/budget", {"hard_usd": 10**6}, "PUT")
    contenders = [
        Contender("nginx alone", upstream),
        Contender("aisoc-cost", server.url, [server.tenant()]),
        Contender("with a budget", server.url, [capped]),
        Contender("with run, case and step", server.url, [server.tenant()], labels),
        Contender("over 1,000 tenants", server.url, [server.tenant() for _ in range(1_000)]),
        Contender("with 1 MB prompts", server.url, [server.tenant()], prompt_bytes=10**6),
    ]
    if peers:
        port, script = free_port(), cache / "node_modules/@portkey-ai/gateway/build/start-server.js"
        env = os.environ | {"NODE_ENV": "production", "TRUSTED_CUSTOM_HOSTS": "127.0.0.1"}
        stack.enter_context(program(MEASURED_CORE, port, "node", script, f"--port={port}", "--headless", env=env))
        route = ("x-portkey-provider: openai", f"x-portkey-custom-host: {upstream}/v1")
        contenders.append(Contender("Portkey", f"http://127.0.0.1:{port}", headers=route))
        contenders.append(Contender("Portkey with 1 MB prompts", f"http://127.0.0.1:{port}", [], route, 10**6))

        model = {"model": "openai/gpt-4o-mini", "api_base": f"{upstream}/v1", "api_key": "x"}
        config = yaml.safe_dump({"model_list": [{"model_name": MODEL, "litellm_params": model}]})
        (folder / "litellm.yaml").write_text(config)
        port, litellm = free_port(), server.cli("gateway", "install").strip()
        env = server.env | {
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_MASTER_KEY": "sk-bench",
            "LITELLM_LOG": "ERROR",
        }
        options = ("--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port", port, "--telemetry", "False")
        stack.enter_context(program(MEASURED_CORE, port, litellm, *options, env=env))
        both = stack.enter_context(product(MEASURED_CORE, config))
        contenders.append(Contender("LiteLLM", f"http://127.0.0.1:{port}"))
        contenders.append(Contender("aisoc-cost and LiteLLM", both.url, [both.tenant()]))
    return server, {contender.name: contender for contender in contenders}


def report(by_name):
    for one in by_name.values():
        p50, p99 = map(median, zip(*one.latencies, strict=True))
        show(one.name, f"{median(one.rates):,.0f}/s; p50 {p50:.2f}, p99 {p99:.2f} ms")
    ours = by_name["aisoc-cost"]
    show("With a budget, to without", f"{(r := ratio(by_name['with a budget'], ours)):.2f}", "0.75 or more", r >= 0.75)
    if "Portkey" in by_name:
        portkey, litellm = by_name["Portkey"], by_name["LiteLLM"]
        show("Requests a second, to Portkey's", f"{(r := ratio(ours, portkey)):.2f}", "4 or more", r >= 4)
        show("Requests a second, to LiteLLM's", f"{(r := ratio(ours, litellm)):.1f}", "20 or more", r >= 20)
        r = ratio(by_name["aisoc-cost and LiteLLM"], litellm)
        show("Through us and LiteLLM, to LiteLLM alone", f"{r:.2f}", "0.9 or more", r >= 0.9)
        rounds = list(zip(ours.latencies, portkey.latencies, by_name["nginx alone"].latencies, strict=True))
        for index, (name, most) in enumerate((("p50", 1), ("p99", 0.25))):
            r = median((us[index] - base[index]) / (them[index] - base[index]) for us, them, base in rounds)
            show(f"Added latency at {name}, to Portkey's", f"{r:.2f}", f"{most} or less", r <= most)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options, cache = parser.parse_args(), Settings.load().cache_dir / "portkey"
    if not options.no_peers and not options.isolated:
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", cache, PORTKEY], check=True)
        subprocess.run([*COMMAND, "gateway", "install"], check=True, stdout=subprocess.DEVNULL)
        # Portkey listens on every interface, so the rest runs in a network that has only loopback.
        again = (sys.executable, "-m", "benchmarks.proxy", *sys.argv[1:], "--isolated")
        os.execlp("unshare", "unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *again)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "wrk.lua").write_text(WRK)
        server, by_name = start(stack, folder, cache, not options.no_peers)
        for contender in by_name.values():
            contender.load(folder, 32, 3)
        for _ in range(options.rounds):
            for contender in by_name.values():
                contender.rates.append(contender.load(folder, 32, options.seconds)[0])
                contender.load(folder, 1, 1)  # Whatever the last load left queued is not this one's latency.
                contender.latencies.append(contender.load(folder, 1, options.seconds)[1:])
        for contender in by_name.values():
            if contender.tenants:
                contender.check_ledger()
        report(by_name)
        show("Our peak memory", f"{peak_mib(server.process.pid)} MiB")


if __name__ == "__main__":
    main()
