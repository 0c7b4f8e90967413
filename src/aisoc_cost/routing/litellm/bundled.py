"""One process of the bundled gateway, on one config: from its start until it dies, hangs or has been replaced."""

import asyncio
import logging
import os
import secrets
import signal
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec

from aisoc_cost.errors import Unavailable
from aisoc_cost.folders import try_lock
from aisoc_cost.routing.catalog import Catalog
from aisoc_cost.routing.litellm import config, process
from aisoc_cost.routing.pricing import Calculator
from aisoc_cost.settings import Settings

# A large request can keep it from answering for seconds, so it is given up for hung only after this many in a row.
MOST_MISSED_PROBES = 4
PRICE_SECONDS, CATALOG_SECONDS = 1, 10

log = logging.getLogger(__name__)


class Callback(NamedTuple):
    url: str
    key: str


class Bundled:
    def __init__(self, settings: Settings, wanted: dict[str, Any], key: str, session: aiohttp.ClientSession) -> None:
        self._settings, self._config, self._key, self._session = settings, wanted, key, session
        self.catalog = Catalog()
        self.calculator = Calculator(lambda asked: self._ask(self.url, "price", asked, PRICE_SECONDS))
        self.url: str | None = None
        """None before it answers, and once it has ended."""
        self.open_calls = self.missed_probes = 0
        self._reports = False
        self.is_retired = self.has_ended = False

    async def start(self, program: Path, callback: Callback | None) -> asyncio.Task[None]:
        """Returns once it answers, with the task that watches over it. Cancelling that task stops the gateway."""
        async with AsyncExitStack() as stack:
            self._reports = callback is not None
            text, variables = config.overlaid(self._config, callback and callback.url)
            # Beside gateway.yaml, since LiteLLM looks there for the files that a config names.
            path = self._settings.data_dir.absolute() / f".gateway-{secrets.token_hex(4)}.yaml"
            _remove_leftovers(path.parent)
            config.write(path, text)
            if lock := try_lock(path):
                stack.enter_context(lock)
            stack.callback(path.unlink, missing_ok=True)
            variables |= self._variables(callback)
            running = process.running(program, path, variables, self._settings.gateway_workers, self._session)
            url, child = await stack.enter_async_context(running)
            if (page := await self._ask(url, "bundled", {}, CATALOG_SECONDS)) is None:
                raise Unavailable("The gateway did not list its models. Check gateway.yaml in the data folder.")
            self.catalog = Catalog(page, has_hook=True, allows_direct_routes=self._settings.direct_routes == "on")
            self.url = url
            return asyncio.create_task(self._watch(stack.pop_all(), child, url))

    async def _ask(self, url: str | None, page: str, asked: dict[str, Any], seconds: float) -> Any:
        """The answer of one of the hook's pages, or None if none comes in time."""
        body, headers = msgspec.json.encode(asked), {"authorization": f"Bearer {self._key}"}
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(seconds):
                async with self._session.post(f"{url}/aisoc-cost/{page}", data=body, headers=headers) as response:
                    return msgspec.json.decode(await response.read()) if response.ok else None
        return None

    def _variables(self, callback: Callback | None) -> dict[str, str]:
        variables = {"LITELLM_MASTER_KEY": self._key}
        if (prices := process.prices_file(self._settings.data_dir)).exists():
            variables["HOOK_PRICES_FILE"] = str(prices)
        if callback:
            variables[config.CALLBACK_KEY_VARIABLE] = f"Bearer {callback.key}"
            # The callback carries a key, so it must never go through a corporate proxy.
            bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
            hosts = "*" if bypassed == "*" else ",".join(filter(None, (bypassed, urlsplit(callback.url).hostname)))
            variables |= {"no_proxy": hosts, "NO_PROXY": hosts}
        return variables

    async def _watch(self, stack: AsyncExitStack, child: asyncio.subprocess.Process, url: str) -> None:
        async with stack:
            try:
                while child.returncode is None and not (self.is_retired and not self.open_calls):
                    self.missed_probes = 0 if await process.is_alive(self._session, url) else self.missed_probes + 1
                    if self.missed_probes == MOST_MISSED_PROBES:
                        log.warning("The gateway does not answer; stopping it")
                        child.send_signal(signal.SIGKILL)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(child.wait(), 1)
                if child.returncode is None and self._reports:
                    # It drops its queue of callbacks when it is stopped.
                    await asyncio.sleep(2 * process.FLUSH_SECONDS)
            finally:
                self.url, self.has_ended = None, True


def _remove_leftovers(folder: Path) -> None:
    """The configs of gateways whose server was killed. One that is in use is locked."""
    for path in folder.glob(".gateway-*.yaml"):
        if lock := try_lock(path):
            with lock:
                path.unlink(missing_ok=True)
