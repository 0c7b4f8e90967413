"""Starting LiteLLM as a child process, on loopback, that cannot outlive this one."""

import asyncio
import os
import re
import signal
import socket
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp

from aisoc_cost.errors import Unavailable

FLUSH_SECONDS = 1
PROBE_SECONDS = 4
START_SECONDS = 180
STOP_SECONDS = 5

# Standard input is a pipe from us. If it closes, we were killed, and the gateway's whole group goes too.
_TETHER = 'exec 3<&0; (read _ <&3; kill 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
_DEFAULTS = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
}
HOOKS = Path(__file__).with_name("hooks")


def prices_file(data_dir: Path) -> Path:
    """A price map here takes the place of the gateway's packaged one."""
    return data_dir.absolute() / "litellm-prices.json"


def free_port() -> int:
    """A closed connection leaves it in TIME_WAIT, so for a minute only a server that names the port can get it."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        port: int = probe.getsockname()[1]
        return port


@asynccontextmanager
async def running(
    program: Path, config: Path, variables: dict[str, str], workers: int, session: aiohttp.ClientSession
) -> AsyncIterator[tuple[str, asyncio.subprocess.Process]]:
    """The gateway's URL and process, from when it answers until the block ends."""
    port = free_port()
    # LiteLLM would migrate any database that it finds in DATABASE_URL.
    dropped = ("PYTHON", "AISOC_", "DATABASE_URL")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    # For images LiteLLM reads only the second name, and would send them to OpenAI itself.
    if address := inherited.get("OPENAI_API_BASE"):
        inherited.setdefault("OPENAI_BASE_URL", address)
    own = {"DEFAULT_FLUSH_INTERVAL_SECONDS": str(FLUSH_SECONDS), "PYTHONPATH": str(HOOKS)}
    process = await asyncio.create_subprocess_exec(
        *("sh", "-c", _TETHER, "sh", str(program.with_name("python")), str(HOOKS / "aisoc_cost_start.py")),
        *("--config", str(config), "--host", "127.0.0.1", "--port", str(port), "--num_workers", str(workers)),
        env=_DEFAULTS | inherited | variables | own,
        cwd=config.parent,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    # Its output can quote prompts, so it is never logged. Only a line from before any call is shown.
    errors: deque[bytes] = deque(maxlen=4)
    reading = asyncio.create_task(_keep_last(process, errors))
    try:
        url = f"http://127.0.0.1:{port}"
        if not await _comes_up(process, url, session):
            await asyncio.wait([reading], timeout=1)
            cause = _cause(b"".join(errors).decode(errors="replace"), process.returncode)
            raise Unavailable(f"The gateway did not start ({cause[:300]}). Check gateway.yaml in the data folder.")
        yield url, process
    finally:
        _signal(process, signal.SIGTERM)
        _signal(process, signal.SIGCONT)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), STOP_SECONDS)
        finally:
            _signal(process, signal.SIGKILL)
            reading.cancel()


def _cause(output: str, status: int | None) -> str:
    """Its last error, or else its last words, without colours or the password in an address."""
    if status is None:
        return f"it did not answer within {START_SECONDS} seconds"
    if status < 0:
        return f"it was killed by {signal.Signals(-status).name}"
    plain = re.sub(r"://\S*@", "://", re.sub(r"\x1b\[[\d;]*m", "", output))
    lines = [line.strip() for line in reversed(plain.splitlines()) if line.strip()]
    return next((line for line in lines if "Error" in line), lines[0] if lines else f"it exited with status {status}")


async def is_alive(session: aiohttp.ClientSession, url: str) -> bool:
    with suppress(aiohttp.ClientError, TimeoutError):
        async with session.get(f"{url}/health/liveliness", timeout=aiohttp.ClientTimeout(PROBE_SECONDS)) as response:
            return response.ok
    return False


async def _comes_up(process: asyncio.subprocess.Process, url: str, session: aiohttp.ClientSession) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(START_SECONDS):
            while process.returncode is None:
                if await is_alive(session, url):
                    return True
                await asyncio.sleep(0.2)
    return False


async def _keep_last(process: asyncio.subprocess.Process, errors: deque[bytes]) -> None:
    assert process.stdout
    while chunk := await process.stdout.read(65_536):
        errors.append(chunk)


def _signal(process: asyncio.subprocess.Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
