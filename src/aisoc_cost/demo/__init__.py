"""`up --demo`: the real server and gateway, a built-in provider, and three months of sample history."""

import asyncio
import os
import socket
import tempfile
from pathlib import Path

import aiohttp

from aisoc_cost.demo import history, provider, traffic
from aisoc_cost.routing.litellm import config
from aisoc_cost.server.run import serve
from aisoc_cost.server.state import AppState
from aisoc_cost.settings import Settings


def run(host: str, port: int) -> None:
    cache_dir = Settings.load().cache_dir
    # Nothing that the operator has set up for real use may send the demo's calls or data elsewhere.
    for name in [name for name in os.environ if name.startswith(("AISOC_", "LLM_GATEWAY_URL"))]:
        # Blank counts as unset, and tells pages to keep their commands from a database that the shell names.
        os.environ[name] = ""
    with (
        tempfile.TemporaryDirectory(prefix="aisoc-cost-demo-") as folder,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        address = {"api_base": f"http://127.0.0.1:{listener.getsockname()[1]}", "api_key": "demo"}
        config.write(
            Path(folder, config.FILE_NAME),
            config.model_list({f"aisoc-{role}": {"model": model} | address for role, model in traffic.MODELS.items()}),
        )

        async def show(app: AppState, url: str, key: str) -> None:
            async with provider.serving(listener):
                await history.add(app)
                app.has_samples = True
                await app.gateway.loaded.wait()
                await _investigate(url, key)
                await asyncio.Event().wait()

        settings = Settings.load(
            data_dir=Path(folder),
            cache_dir=cache_dir,
            price_updates="off",
            byok_reference_model="openai/gpt-4o-mini",
            operator_name=history.OPERATOR_NAME,
        )
        serve(settings, host, port, demo=show)


async def _investigate(url: str, key: str) -> None:
    """One live run, with a call to each role through the gateway."""
    headers = {"authorization": f"Bearer {key}", "x-aisoc-run-id": "live-demo", "x-aisoc-case-id": "CASE-LIVE"}
    async with aiohttp.ClientSession(headers=headers) as session:
        for index, role in enumerate(traffic.MODELS):
            body = {
                "model": f"aisoc-{role}",
                "messages": [{"role": "user", "content": "Triage."}],
                "stream": index % 2 == 1,
            }
            async with session.post(f"{url}/v1/chat/completions", json=body, headers={"x-aisoc-step": role}) as reply:
                await reply.read()
