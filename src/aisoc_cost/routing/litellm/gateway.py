"""The server's link to its gateway: one that already runs, one that it supervises, or none."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.routing import catalog
from aisoc_cost.routing.litellm import config, process
from aisoc_cost.routing.litellm.install import install
from aisoc_cost.settings import Settings

REFRESH_SECONDS = 60
RETRY_SECONDS = 2
OFF = "This server was started with --no-gateway. Set LLM_GATEWAY_URL, or pin the role with AISOC_MODEL_PIN_<ROLE>."

log = logging.getLogger(__name__)


class Gateway:
    def __init__(self, settings: Settings, *, bundled: bool = True) -> None:
        """Raises UserError if the bundled gateway is needed and its config is broken."""
        self._settings = settings
        self._config: dict[str, Any] | None = None
        self.url = settings.gateway_url and settings.gateway_url.removesuffix("/v1")
        """None while it cannot take calls, and `problem` then says why."""
        self.problem = OFF
        self.catalog: catalog.Catalog = {}
        self.loaded = asyncio.Event()
        """Set once there is nothing more to wait for."""
        key = settings.gateway_key.get_secret_value() if settings.gateway_key else None
        if not self.url and bundled:
            self._config, key = config.load(settings.data_dir), f"sk-{secrets.token_hex(24)}"
            self.problem = config.NO_MODEL if self._config is None else "The gateway is starting. Try again shortly."
            for variable in config.unset_variables(self._config):
                log.warning(
                    "gateway.yaml uses %s, which is not set, so its calls will fail. Set it and restart.", variable
                )
        self._key, self._answers = key, True
        self.headers = {"authorization": f"Bearer {key}"} if key else {}

    @property
    def is_bundled(self) -> bool:
        return self._config is not None

    @property
    def is_up(self) -> bool:
        return self.url is not None and self._answers

    async def survey(self, progress: Callable[[str], None]) -> None:
        """Fill in the catalog once, starting the bundled gateway for a moment if that is the one in use."""
        async with aiohttp.ClientSession() as session:
            if self.is_bundled:
                progress("Starting the gateway to ask it about its models")
                async with self.started(session, progress):
                    return
            if self.url:
                await self.refresh(session)

    async def run(self, callback: tuple[str, str], progress: Callable[[str], None]) -> None:
        """Keep the link up until cancelled. `callback` is the URL and key to which a bundled gateway reports.

        Raises UserError if a bundled gateway cannot be installed, or fails its first start.
        """
        async with aiohttp.ClientSession() as session:
            while self.is_bundled:
                try:
                    async with self.started(session, progress, callback) as gateway:
                        await gateway.wait()
                except UserError as error:
                    if not self.loaded.is_set():
                        raise
                    log.error("%s", error)
                    await asyncio.sleep(RETRY_SECONDS)
                self.problem = "The gateway stopped, and is being started again. Try again shortly."
                log.warning("The gateway stopped; starting it again")
            while self.url:
                try:
                    await self.refresh(session)
                    pause = REFRESH_SECONDS
                except Unavailable as error:
                    log.log(logging.DEBUG if self.loaded.is_set() else logging.WARNING, "%s", error)
                    pause = RETRY_SECONDS
                self.loaded.set()
                await asyncio.sleep(pause)
        self.loaded.set()

    async def refresh(self, session: aiohttp.ClientSession, url: str | None = None) -> None:
        try:
            self.catalog, self._answers = await catalog.fetch(session, url or self.url or "", self.headers), True
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            self._answers = isinstance(error, aiohttp.ClientResponseError) and error.status < 500
            cause = f"status {error.status}" if isinstance(error, aiohttp.ClientResponseError) else type(error).__name__
            raise Unavailable(
                f"The gateway did not list its models ({cause}), so a budget takes every alias for hosted."
                " Check LLM_GATEWAY_URL and LITELLM_MASTER_KEY."
            ) from None

    @asynccontextmanager
    async def started(
        self, session: aiohttp.ClientSession, progress: Callable[[str], None], callback: tuple[str, str] | None = None
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """The bundled gateway, installed if need be, and running until the block ends."""
        assert self._config is not None
        settings, (callback_url, callback_key) = self._settings, callback or (None, "")
        program = await install(settings.cache_dir, progress)
        # Beside gateway.yaml, since LiteLLM looks there for the files that a config names.
        path = settings.data_dir.absolute() / f".gateway-{urlsplit(callback_url or '').port or 'survey'}.yaml"
        config.write(path, config.overlaid(self._config, callback_url))
        variables = {"LITELLM_MASTER_KEY": self._key or "", config.CALLBACK_KEY_VARIABLE: f"Bearer {callback_key}"}
        try:
            async with process.running(program, path, variables, settings.gateway_workers, session) as (url, gateway):
                if self._config.get("model_list") or self._config.get("include"):
                    await self.refresh(session, url)
                self.url = url
                self.loaded.set()
                try:
                    yield gateway
                finally:
                    self.url = None
        finally:
            path.unlink(missing_ok=True)
