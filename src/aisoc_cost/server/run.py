"""Starting the server, and stopping it without losing a call."""

import asyncio
import gc
import logging
import resource
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

import uvicorn
import uvloop

from aisoc_cost.admin import entry
from aisoc_cost.budgets import changes, webhook
from aisoc_cost.budgets.watch import Watch
from aisoc_cost.cost.models import concrete
from aisoc_cost.errors import UserError
from aisoc_cost.folders import private_folder, try_lock
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.routing import pins, price_lists
from aisoc_cost.routing.litellm.bundled import Callback
from aisoc_cost.routing.litellm.gateway import Gateway
from aisoc_cost.routing.litellm.process import FLUSH_SECONDS
from aisoc_cost.server import logs
from aisoc_cost.server.app import App
from aisoc_cost.server.connections import Connection
from aisoc_cost.server.state import AppState
from aisoc_cost.settings import Settings
from aisoc_cost.trends import alerts

DRAIN_SECONDS = 30

# Given the server's URL and its first key, once it is listening.
Demo = Callable[[AppState, str, str], Awaitable[None]]

log = logging.getLogger(__name__)


class _Http(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would close the port at once, and the gateway's last callback has yet to come through it."""
        yield


def serve(settings: Settings, host: str, port: int, *, bundled_gateway: bool = True, demo: Demo | None = None) -> None:
    logs.configure(settings.log_format)
    pinned = pins.from_environment()
    with ExitStack() as stack:
        if settings.database_url is None:
            stack.enter_context(_alone(settings))
        listener = stack.enter_context(_listen(host, port))
        gateway = Gateway(settings, bundled=bundled_gateway)
        database = Database.open(settings)
        stack.callback(database.close)
        state = AppState(settings, database, gateway, pinned, demo=demo is not None)
        _tune()
        uvloop.run(_serve(state, listener, demo))


def _alone(settings: Settings) -> IO[str]:
    lock = try_lock(private_folder(settings.data_dir) / "server.lock")
    if lock is None:
        raise UserError(f"Another server is using {settings.data_dir}. Stop it, or give this one its own --data-dir.")
    return lock


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=4096
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UserError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.") from None


def _tune() -> None:
    # Each open stream needs two descriptors, and the usual soft limit is 1,024.
    with suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # So that a thread busy with a batch or a page holds up a proxied call for a millisecond at most.
    sys.setswitchinterval(0.001)
    gc.set_threshold(50_000, 20, 100)


def _load_prices(state: AppState) -> None:
    """Load the list now, so that the first call need not, and check that the BYOK reference has a price."""
    books, model = state.filer.books, state.settings.byok_reference_model
    with state.database.read() as db:
        published = PriceBook(books.published(db))
        if not model:
            return
        call = sample_call(concrete(model))
        if not published.card(call) and not any(books.of(db, tenant).card(call) for tenant in tenants.every(db)):
            raise UserError(f"AISOC_BYOK_REFERENCE_MODEL is {model!r}, which has no price. Name one as provider/model.")


async def _serve(state: AppState, listener: socket.socket, demo: Demo | None) -> None:
    loop, settings, stop = asyncio.get_running_loop(), state.settings, asyncio.Event()
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    _load_prices(state)
    app = App(state)
    with state.database.write() as db:
        tenant, key, link = entry.start(db, url)
    entry.remember_url(settings.data_dir, url)
    with state.database.write() as db:
        changes.save_defaults(db, settings)
    await state.writer.start(alone=settings.database_url is None)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop.set)
    config = uvicorn.Config(
        app,
        http=Connection,
        lifespan="off",
        ws="none",
        interface="asgi3",
        access_log=False,
        proxy_headers=False,
        log_config=None,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    http = _Http(config)
    serving = loop.create_task(http.serve([listener]))
    _welcome(url, key, link)
    gc.freeze()

    async def announce() -> None:
        await state.gateway.loaded.wait()
        if state.gateway.url is None:
            log.warning("%s", state.gateway.problem)
        log.info("Ready on %s", url)
        await price_lists.keep_fresh(settings, state.database)

    callback = Callback(f"{url}/api/v1/ingest/litellm", state.keyring.for_own_gateway(tenant))
    jobs = [state.gateway.run(callback, log.info), announce()]
    jobs.append(Watch(state.database).run())
    jobs.append(webhook.Sender(state.database, settings.webhook_url, settings.public_url or url).run())
    jobs.append(alerts.watch(state.database, state.filer.books))
    tasks = [asyncio.ensure_future(job) for job in (*jobs, *([demo(state, url, key or "")] if demo else ()))]
    for task in (*tasks, serving):
        task.add_done_callback(lambda done: stop.set() if not done.cancelled() and done.exception() else None)
    await stop.wait()

    stop.clear()
    await _drain(app, state, impatient=stop)
    for task in (*tasks, *state.late_prices):
        task.cancel()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    http.should_exit = True
    await serving
    app.proxy.close()
    await asyncio.sleep(0.05)
    await state.writer.stop()
    for result in results:
        if isinstance(result, Exception):
            raise result


async def _drain(app: App, state: AppState, impatient: asyncio.Event) -> None:
    """Let calls in progress finish, and the gateway report them: it drops its queue when it is stopped."""
    state.draining = True
    deadline = time.monotonic() + DRAIN_SECONDS
    flush = 2 * FLUSH_SECONDS if app.gets_callbacks else 0
    if calls := app.proxy.busy.total():
        log.info("Waiting for %d calls to finish; interrupt again to stop now", calls)
    while not impatient.is_set() and time.monotonic() < deadline:
        if not app.proxy.busy.total() and not state.late_prices and time.monotonic() - app.proxy.last_call > flush:
            return
        await asyncio.sleep(0.05)


def _welcome(url: str, key: str | None, link: str | None) -> None:
    lines = {"Console": f"{url}/costs/dashboard", "OpenAI base URL": f"{url}/v1", "Anthropic base URL": url}
    if key and link:
        lines |= {"Key (shown once)": key, "Sign in (works once)": link}
    print("", *(f"  {name:<22}{value}" for name, value in lines.items()), "", sep="\n", flush=True)
