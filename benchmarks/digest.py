"""What the digest of its tools and system prompt adds to a coding agent's call."""

import json
import time
import timeit

import uvloop
from harness import free_port

from aisoc_cost.dialects.prefix import read_prefix
from aisoc_cost.dialects.raw_json import fields
from benchmarks import agent
from benchmarks.rig import LOAD_CORE, MEASURED_CORE, cpu_seconds, on_core, product, show

# About what Claude Code sends: 60 KB of tools and a system prompt of 25 KB. In a chat request the system prompt is
# among the messages, which is the slower case.
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": f"tool_{number}", "description": agent.TURN * 40, "parameters": SCHEMA}}
    for number in range(25)
]
BODY = {"tools": TOOLS, "messages": [{"role": "system", "content": agent.TURN * 430}, *agent.TURNS]}


def main():
    port = free_port()
    pin = {"AISOC_MODEL_PIN_COPILOT": "openai/gpt-4o-mini", "AISOC_PROVIDER_URL_OPENAI": f"http://127.0.0.1:{port}/v1"}
    with product(MEASURED_CORE, **pin, OPENAI_API_KEY="sk-bench") as server, on_core(LOAD_CORE):
        headers, before = [f"authorization: Bearer {server.tenant().key}"], cpu_seconds(server.process.pid)
        uvloop.run(agent.load(port, f"{server.url}/v1/chat/completions", "aisoc-copilot", headers, **BODY))
        call = (cpu_seconds(server.process.pid) - before) / agent.CALLS
    body = fields(json.dumps(BODY).encode())
    digest = timeit.timeit(lambda: read_prefix(body, "secret"), timer=time.process_time, number=1_000) / 1_000
    show("A coding agent's call, with tools", f"{call * 1000:.1f} ms of CPU")
    show("Its digest", f"{digest * 1000:.2f} ms, or {digest / call:.1%}", "under 3%", digest / call < 0.03)


if __name__ == "__main__":
    main()
