"""The server's gateway: one that already runs, one that it supervises, or none."""

import asyncio
import logging
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp

from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.routing import catalog
from aisoc_cost.routing.litellm import config, process
from aisoc_cost.routing.litellm.bundled import Bundled, Callback
from aisoc_cost.routing.litellm.install import install
from aisoc_cost.settings import Settings

REFRESH_SECONDS = 60
RETRY_SECONDS = 2
WATCH_SECONDS = 0.5
OFF = "This server was started with --no-gateway. Set LLM_GATEWAY_URL, or pin the role with AISOC_MODEL_PIN_<ROLE>."
STOPPED = "The gateway has stopped or hangs, and will be started again. Try again shortly."

log = logging.getLogger(__name__)


class Gateway:
    def __init__(self, settings: Settings, *, bundled: bool = True) -> None:
        """Raises UserError if the bundled gateway is needed and its config is broken."""
        self._settings = settings
        self._outside_url = settings.gateway_url and settings.gateway_url.removesuffix("/v1")
        self._supervises = bundled and not self._outside_url
        self._config: dict[str, Any] | None = None
        self._answers = True
        self.bundled: Bundled | None = None
        """The bundled gateway's process that new calls go to, or the last one that did."""
        self.problem = OFF
        self.config_problem: str | None = None
        """Why the last change to gateway.yaml was not taken up."""
        self.catalog = catalog.Catalog()
        self.loaded = asyncio.Event()
        """Set once there is nothing more to wait for."""
        self._key = settings.gateway_key or ""
        if self._supervises:
            self._config, self._key = config.load(settings.data_dir), f"sk-{secrets.token_hex(24)}"
            self.problem = config.NO_MODEL if self._config is None else "The gateway is starting. Try again shortly."
        self._edits = self._last_edits()
        self.headers = {"authorization": f"Bearer {self._key}"} if self._key else {}

    @property
    def url(self) -> str | None:
        """None while it cannot take calls, and `problem` then says why."""
        return self.bundled.url if self.bundled else self._outside_url

    @property
    def is_bundled(self) -> bool:
        return self._config is not None

    @property
    def is_up(self) -> bool:
        return self.url is not None and (not self.bundled.missed_probes if self.bundled else self._answers)

    async def survey(self, progress: Callable[[str], None]) -> None:
        """Fill in the catalog once, starting the bundled gateway for a moment if that is the one in use."""
        async with aiohttp.ClientSession() as session:
            if self._config is not None:
                progress("Starting the gateway to ask it about its models")
                for name in config.unset_variables(self._config):
                    progress(f"gateway.yaml uses {name}, which is not set in this shell. The server needs it.")
                    # Nothing is sent, so a stand-in that passes for a key or an address shows the same routes.
                    os.environ[name] = "http://unset.invalid"
                bundled = Bundled(self._settings, self._config, self._key, session)
                watcher = await bundled.start(await install(self._settings.cache_dir, progress), None)
                self.catalog, bundled.is_retired = bundled.catalog, True
                await watcher
            elif self._outside_url and not await self._refresh(session, self._outside_url):
                raise Unavailable(self.problem)

    async def run(self, callback: Callback, progress: Callable[[str], None]) -> None:
        """Keep the gateway up, and the catalog current, until cancelled.

        Raises UserError if a bundled gateway cannot be installed, or fails its first start.
        """
        async with aiohttp.ClientSession() as session:
            if self._supervises:
                watchers: set[asyncio.Task[None]] = set()
                try:
                    await self._supervise(session, callback, progress, watchers)
                finally:
                    for watcher in watchers:
                        watcher.cancel()
                    await asyncio.gather(*watchers, return_exceptions=True)
            while self._outside_url:
                if not (is_listed := await self._refresh(session, self._outside_url)):
                    log.log(logging.DEBUG if self.loaded.is_set() else logging.WARNING, "%s", self.problem)
                self.loaded.set()
                await asyncio.sleep(REFRESH_SECONDS if is_listed else RETRY_SECONDS)
        self.loaded.set()

    async def _refresh(self, session: aiohttp.ClientSession, url: str) -> bool:
        try:
            self.catalog, self._answers = await catalog.fetch(session, url, self.headers), True
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            self._answers = isinstance(error, aiohttp.ClientResponseError) and error.status < 500
            cause = f"status {error.status}" if isinstance(error, aiohttp.ClientResponseError) else type(error).__name__
            self.problem = (
                f"The gateway did not list its models ({cause}), so a budget takes every alias for hosted."
                " Check LLM_GATEWAY_URL and LITELLM_MASTER_KEY."
            )
            return False
        return True

    async def _supervise(
        self,
        session: aiohttp.ClientSession,
        callback: Callback,
        progress: Callable[[str], None],
        watchers: set[asyncio.Task[None]],
    ) -> None:
        """A new process takes over only once it answers, so a change drops no call and a broken one changes nothing."""

        async def start(wanted: dict[str, Any]) -> None:
            for name in config.unset_variables(wanted):
                log.warning("gateway.yaml uses %s, which is not set, so its calls will fail. Set it and restart.", name)
            program = await install(self._settings.cache_dir, progress)
            new = Bundled(self._settings, wanted, self._key, session)
            try:
                watchers.add(watcher := await new.start(program, callback))
            except (OSError, ValueError, TypeError, RecursionError) as error:
                # Only the error's kind, since its message could quote a key.
                raise Unavailable(f"The gateway did not start ({type(error).__name__}). Check gateway.yaml.") from None
            watcher.add_done_callback(watchers.discard)
            if self.bundled:
                self.bundled.is_retired = True
            self.bundled, self.catalog, self._config, self.problem = new, new.catalog, wanted, STOPPED
            if providers := config.opened_providers(wanted):
                progress(f"Every model of these providers can be called by its own name: {', '.join(providers)}")

        if self._config is not None:
            await start(self._config)
        self.loaded.set()
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            edits = self._last_edits()
            # An editor may take the file away for a moment while it saves.
            is_edited = edits != self._edits and edits[0] is not None
            try:
                if is_edited:
                    self._edits = edits
                    if (wanted := config.load(self._settings.data_dir)) is not None:
                        await start(wanted)
                        self.config_problem = None
                        log.info("The gateway has taken up the change to its config or prices")
                elif self.bundled and self.bundled.has_ended and self._config is not None:
                    log.warning("The gateway stopped; starting it again")
                    await start(self._config)
            except UserError as error:
                self.config_problem = str(error) if is_edited else self.config_problem
                log.error("%s%s", error, " The last good config stays in use." if self.url else "")
                await asyncio.sleep(0 if self.url else RETRY_SECONDS)

    def _last_edits(self) -> list[tuple[int, int] | None]:
        return [
            _last_edit(self._settings.data_dir / config.FILE_NAME),
            _last_edit(process.prices_file(self._settings.data_dir)),
        ]


def _last_edit(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size
    return None
