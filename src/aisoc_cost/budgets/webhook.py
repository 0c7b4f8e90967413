"""Sending events to a tenant's webhook, or else to the server's, in the form that Slack's incoming webhooks take."""

import asyncio
import html
import logging
from contextlib import suppress

import aiohttp
from sqlalchemy import Connection
from yarl import URL

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import SECOND
from aisoc_cost.errors import Unavailable
from aisoc_cost.ledger import events, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.events import Event

POLL_SECONDS = 0.5
TIMEOUT_SECONDS = 10
# Doubling from a second, the last attempt comes after about a day and a half.
MAX_ATTEMPTS = 18

log = logging.getLogger(__name__)


class Sender:
    """Each tenant's events go out in order, and a slow webhook holds up no other tenant's."""

    def __init__(self, database: Database, default_url: str | None, console_url: str) -> None:
        self._database, self._default_url, self._console = database, default_url, URL(console_url)
        self._sending: dict[int, asyncio.Task[None]] = {}

    async def run(self) -> None:
        timeout = aiohttp.ClientTimeout(TIMEOUT_SECONDS)
        async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session, asyncio.TaskGroup() as tasks:
            while True:
                self._sending = {tenant_id: task for tenant_id, task in self._sending.items() if not task.done()}
                with suppress(Unavailable):
                    due = await self._database.reading(events.tenants_with_due, clock.now())
                    for tenant_id in due - self._sending.keys():
                        self._sending[tenant_id] = tasks.create_task(self._drain(session, tenant_id))
                await asyncio.sleep(POLL_SECONDS)

    async def _drain(self, session: aiohttp.ClientSession, tenant_id: int) -> None:
        with suppress(Unavailable):
            while claimed := await self._database.writing(self._claim, tenant_id):
                event, tenant, url = claimed
                nowhere = "no webhook is set" if event.kind == events.TEST else None
                problem = await _post(session, url, event, self._body(event, tenant)) if url else nowhere
                is_done = not problem or event.kind == events.TEST or event.attempts + 1 >= MAX_ATTEMPTS
                retry_at = None if is_done else clock.now() + 2**event.attempts * SECOND
                await self._database.writing(events.reschedule, event, retry_at, problem)

    def _claim(self, db: Connection, tenant_id: int) -> tuple[Event, str, str | None] | None:
        # If this replica dies while sending, another tries again once the attempt has surely timed out.
        event = events.claim(db, tenant_id, clock.now(), clock.now() + 2 * TIMEOUT_SECONDS * SECOND)
        if event is None:
            return None
        return event, tenants.get(db, tenant_id).name, events.webhook(db, tenant_id) or self._default_url

    def _body(self, event: Event, tenant: str) -> dict[str, object]:
        link = event.link and str(self._console.join(URL(event.link, encoded=True)).update_query(tenant=tenant))
        return {
            "text": html.escape(f"aisoc-cost, tenant {tenant}: {event.message} {link or ''}".strip(), quote=False),
            "mrkdwn": False,
            "event": event.kind,
            "event_id": event.id,
            "tenant": tenant,
            "at": clock.to_datetime(event.at).isoformat(),
            "link": link,
        }


async def _post(session: aiohttp.ClientSession, url: str, event: Event, body: dict[str, object]) -> str | None:
    """What went wrong, if anything. An error's own text would quote the URL, which is a secret."""
    try:
        async with session.post(url, json=body, allow_redirects=False) as response:
            if response.status < 300:
                return None
            problem = f"it answered with status {response.status}"
    except TimeoutError:
        problem = f"it did not answer within {TIMEOUT_SECONDS} seconds"
    except (aiohttp.ClientError, ValueError) as error:
        problem = f"it could not be reached ({type(error).__name__})"
    log.warning("The webhook did not take event %d (%s), attempt %d", event.id, problem, event.attempts + 1)
    return problem
