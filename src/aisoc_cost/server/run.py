"""Starting the server, and stopping it without losing a call."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import uvicorn
import uvloop

from aisoc_cost.admin import entry, prices
from aisoc_cost.budgets import webhook
from aisoc_cost.budgets.watch import Watch
from aisoc_cost.errors import UserError
from aisoc_cost.folders import private_folder, try_lock
from aisoc_cost.ledger.columns.builder import Builder
from aisoc_cost.ledger.database import SERVER_LOCK, Database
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
# A thread that waits for a frozen database cannot be called back, and would keep the process alive.
EXIT_SECONDS = 3
FIRST_KEY_FILE = "first-key.txt"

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
            stack.enter_context(_lock_data_dir(settings))
        listener = stack.enter_context(_listen(host, port))
        gateway = Gateway(settings, bundled=bundled_gateway)
        database = Database.open(settings, has_server_lock=True)
        stack.callback(database.close)
        state = AppState(settings, database, gateway, pinned, demo=demo is not None)
        _tune_process()
        uvloop.run(_serve(state, listener, demo))


def _lock_data_dir(settings: Settings) -> IO[str]:
    lock = try_lock(private_folder(settings.data_dir) / SERVER_LOCK)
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


def _tune_process() -> None:
    # Each open stream needs two descriptors, and the usual soft limit is 1,024.
    with suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # So that a thread busy with a batch or a page holds up a proxied call for a millisecond at most.
    sys.setswitchinterval(0.001)
    gc.set_threshold(50_000, 20, 100)


async def _serve(state: AppState, listener: socket.socket, demo: Demo | None) -> None:
    loop, settings, stop = asyncio.get_running_loop(), state.settings, asyncio.Event()
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    prices.load(state.operator, state.filer.books, settings.byok_reference_model)
    app = App(state)
    tenant, key, link = entry.start(state.operator, url, settings)
    await state.writer.start(settings.data_dir, alone=settings.database_url is None)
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
    _print_banner(url, key, link, None if demo or sys.stdout.isatty() else settings.data_dir)
    gc.freeze()

    async def announce() -> None:
        await state.gateway.loaded.wait()
        if state.gateway.url is None:
            log.warning("%s", state.gateway.problem)
        log.info("Ready on %s", url)
        await price_lists.keep_fresh(settings, state.database)

    callback = Callback(f"{url}/api/v1/ingest/litellm", state.keyring.for_own_gateway(tenant))
    jobs = [state.gateway.run(callback, log.info), announce()]
    jobs.append(Builder(state.database).run())
    jobs.append(app.proxy.batches.booker.run())
    jobs.append(Watch(state.database).run())
    jobs.append(webhook.Sender(state.database, settings.webhook_url, settings.public_url or url).run())
    jobs.append(alerts.watch(state.database, state.filer.books))
    tasks = [asyncio.ensure_future(job) for job in (*jobs, *([demo(state, url, key or "")] if demo else ()))]
    for task in (*tasks, serving):
        task.add_done_callback(lambda done: stop.set() if not done.cancelled() and done.exception() else None)
    await stop.wait()

    stop.clear()
    loop.call_later(DRAIN_SECONDS, stop.set)
    await _drain(app, state, give_up=stop)
    for task in (*tasks, *state.late_prices):
        task.cancel()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    http.should_exit = True
    await serving
    await app.proxy.client.close()
    await asyncio.sleep(0.05)
    results += await asyncio.gather(state.writer.stop(give_up=stop), return_exceptions=True)
    failure = next((result for result in results if isinstance(result, Exception)), None)
    _exit_soon(failure)
    if failure:
        raise failure


def _exit_soon(failure: Exception | None) -> None:
    def leave() -> None:
        if failure:
            log.error("%s", failure)
        os._exit(1 if failure else 0)

    timer = threading.Timer(EXIT_SECONDS, leave)
    timer.daemon = True
    timer.start()


async def _drain(app: App, state: AppState, give_up: asyncio.Event) -> None:
    """Let calls in progress finish, and the gateway report them: it drops its queue when it is stopped."""
    state.draining = True
    flush = 2 * FLUSH_SECONDS if app.gets_callbacks else 0
    if calls := app.proxy.busy.total():
        log.info("Waiting for %d calls to finish; interrupt again to stop now", calls)
    while not give_up.is_set():
        if not app.proxy.busy.total() and not state.late_prices and time.monotonic() - app.proxy.last_call > flush:
            return
        await asyncio.sleep(0.05)


def _print_banner(url: str, key: str | None, link: str | None, secrets_dir: Path | None) -> None:
    """With `secrets_dir`, the key and the link go to a file there, since a log collector may keep what is printed."""
    lines = {"Console": f"{url}/costs/dashboard", "OpenAI base URL": f"{url}/v1", "Anthropic base URL": url}
    if key and link:
        secrets = {"Key (shown once)": key, "Sign in (works once)": link}
        lines |= {"Key and sign-in link": _write_secrets(secrets_dir, secrets)} if secrets_dir else secrets
    print(f"\n{_columns(lines)}", flush=True)


def _write_secrets(folder: Path, secrets: dict[str, str]) -> str:
    """Returns the file's path, or why there is none."""
    try:
        path = private_folder(folder) / FIRST_KEY_FILE
        path.unlink(missing_ok=True)
        path.touch(0o600, exist_ok=False)
        path.write_text(_columns(secrets))
    except (OSError, UserError):
        return f"not kept, as {folder} is not writable. Run `aisoc-cost sign-in`."
    return str(path)


def _columns(lines: dict[str, str]) -> str:
    return "".join(f"  {name:<22}{value}\n" for name, value in lines.items())
