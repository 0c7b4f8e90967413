"""One run of the bundled gateway, on one config: from its start until it dies, hangs or has been replaced."""

import asyncio
import logging
import os
import signal
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp

from aisoc_cost.errors import Unavailable
from aisoc_cost.folders import try_lock
from aisoc_cost.routing import catalog
from aisoc_cost.routing.direct import OFF, Planner
from aisoc_cost.routing.litellm import config, process
from aisoc_cost.routing.litellm.link import Link
from aisoc_cost.settings import Settings

# A large request can keep it from answering for seconds, so it is given up for hung only after this many in a row.
MOST_MISSED_PROBES = 4
# Finding the route of a name takes about 10 ms of the start.
MOST_PREDICTED = 200

log = logging.getLogger(__name__)


class Callback(NamedTuple):
    url: str
    key: str


class Bundled:
    def __init__(self, settings: Settings, wanted: dict[str, Any], key: str) -> None:
        self._settings, self._config, self._key = settings, wanted, key
        self._link = Link(key)
        self.planner = Planner(self._link)
        self.catalog = catalog.Catalog()
        self.url: str | None = None
        """None before it answers, and once it has ended."""
        self.open_calls = self.missed_probes = 0
        self._reports = False
        self.is_retired = self.has_ended = False

    async def start(
        self, program: Path, session: aiohttp.ClientSession, callback: Callback | None
    ) -> asyncio.Task[None]:
        """Returns once it answers, with the task that watches over it. Cancelling that task stops the gateway."""
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._link.listening())
            self._reports = callback is not None
            text, variables = config.overlaid(self._config, callback and callback.url)
            # Beside gateway.yaml, since LiteLLM looks there for the files that a config names.
            path = self._settings.data_dir.absolute() / f".gateway-{self._link.port}.yaml"
            _remove_leftovers(path.parent)
            config.write(path, text)
            if lock := try_lock(path):
                stack.enter_context(lock)
            stack.callback(path.unlink, missing_ok=True)
            variables |= self._variables(callback)
            running = process.running(program, path, variables, self._settings.gateway_workers, session)
            url, child = await stack.enter_async_context(running)
            try:
                self.catalog = await catalog.fetch(session, url, {"authorization": f"Bearer {self._key}"})
            except (aiohttp.ClientError, TimeoutError):
                raise Unavailable(
                    "The gateway did not list its models. Check gateway.yaml in the data folder."
                ) from None
            for name in self.catalog.names[:MOST_PREDICTED]:
                model, is_on = self.catalog.deployments(name)[0].model, self._settings.direct_routes == "on"
                self.catalog.routes[name] = (
                    await self.planner.predict_route(name, model) if is_on else f"gateway: {OFF}"
                )
            self.url = url
            return asyncio.create_task(self._watch(stack.pop_all(), child, session, url))

    def _variables(self, callback: Callback | None) -> dict[str, str]:
        variables = {"LITELLM_MASTER_KEY": self._key, "HOOK_LINK_PORT": str(self._link.port)}
        if (prices := process.prices_file(self._settings.data_dir)).exists():
            variables["HOOK_PRICES_FILE"] = str(prices)
        if callback:
            variables[config.CALLBACK_KEY_VARIABLE] = f"Bearer {callback.key}"
            # The callback carries a key, so it must never go through a corporate proxy.
            bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
            hosts = "*" if bypassed == "*" else ",".join(filter(None, (bypassed, urlsplit(callback.url).hostname)))
            variables |= {"no_proxy": hosts, "NO_PROXY": hosts}
        return variables

    async def _watch(
        self, stack: AsyncExitStack, child: asyncio.subprocess.Process, session: aiohttp.ClientSession, url: str
    ) -> None:
        async with stack:
            try:
                while child.returncode is None and not (self.is_retired and not self.open_calls):
                    self.missed_probes = 0 if await process.is_alive(session, url) else self.missed_probes + 1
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
