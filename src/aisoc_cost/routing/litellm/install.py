"""LiteLLM gets a virtual environment of its own, because its pins would clash with those of an SDK user."""

import asyncio
import hashlib
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from aisoc_cost.errors import UserError
from aisoc_cost.folders import private_folder, try_lock

CONSTRAINTS = Path(__file__).with_name("constraints.txt")
# LiteLLM's server uses the faster HTTP parser if it finds it, and signs in to Vertex with Google's library.
PACKAGES = ("litellm[proxy]", "httptools", "google-auth")


def environment(cache_dir: Path) -> Path:
    pins = hashlib.sha256(CONSTRAINTS.read_bytes()).hexdigest()[:10]
    return cache_dir.absolute() / f"gateway-py{sys.version_info.major}.{sys.version_info.minor}-{pins}"


def packaged_prices(cache_dir: Path) -> Path:
    """The price map that came with the gateway, once that is installed."""
    packages = environment(cache_dir) / f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
    return packages / "litellm/model_prices_and_context_window_backup.json"


async def install(cache_dir: Path, progress: Callable[[str], None]) -> Path:
    """The path of the `litellm` program, installed first if need be."""
    folder = environment(cache_dir)
    # Written last, so that an install which was interrupted is begun again.
    complete = folder / "complete"
    if not complete.exists():
        progress(f"Installing the LiteLLM gateway in {folder} (once: about 600 MB and a minute or two)")
        while (lock := try_lock(private_folder(cache_dir) / "install.lock")) is None:  # noqa: ASYNC110 - another process
            await asyncio.sleep(0.5)
        with lock:
            if not complete.exists():
                await _run(progress, sys.executable, "-m", "venv", "--clear", str(folder))
                pip = (str(folder / "bin" / "python"), "-m", "pip", "install", "--disable-pip-version-check")
                await _run(progress, *pip, "--progress-bar=off", "--constraint", str(CONSTRAINTS), *PACKAGES)
                complete.touch()
    return folder / "bin" / "litellm"


async def _run(progress: Callable[[str], None], *command: str) -> None:
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdout
    last = ""
    fetched = 0
    try:
        async for raw in process.stdout:
            line = raw.decode(errors="replace").strip()
            last = line or last
            if line.startswith("Collecting") and (fetched := fetched + 1) % 20 == 0:
                progress(f"  {fetched} packages fetched")
            elif line.startswith("Installing collected"):
                progress(f"  unpacking {fetched} packages")
        if await process.wait():
            raise UserError(f"The gateway could not be installed: {last} (`aisoc-cost gateway install` tries again).")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
