"""Sending budget events to the operator's webhook, in the form that Slack's incoming webhooks take."""

import asyncio
import html
import logging
from contextlib import suppress

import aiohttp

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import SECOND
from aisoc_cost.errors import Unavailable
from aisoc_cost.ledger import budgets, tenants
from aisoc_cost.ledger.budgets import BudgetEvent
from aisoc_cost.ledger.database import Database

POLL_SECONDS = 0.5
TIMEOUT_SECONDS = 10
# Doubling from a second, the last attempt comes after about a day and a half.
MAX_ATTEMPTS = 18

log = logging.getLogger(__name__)


async def deliver(database: Database, url: str) -> None:
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS), trust_env=True) as session:
        while True:
            with suppress(Unavailable):
                while claimed := await asyncio.to_thread(_claim, database):
                    event, tenant = claimed
                    await asyncio.to_thread(_finish, database, event, await _post(session, url, event, tenant))
            await asyncio.sleep(POLL_SECONDS)


def _claim(database: Database) -> tuple[BudgetEvent, str] | None:
    with database.read() as db:
        event = budgets.next_due(db, clock.now())
    if event is None:
        return None
    with database.write() as db:
        # If this replica dies while sending, another tries again once the attempt has surely timed out.
        won = budgets.claim(db, event, clock.now() + 2 * TIMEOUT_SECONDS * SECOND)
        return (event, tenants.get(db, event.tenant_id).name) if won else None


def _finish(database: Database, event: BudgetEvent, delivered: bool) -> None:
    done = delivered or event.attempts + 1 >= MAX_ATTEMPTS
    with database.write() as db:
        budgets.reschedule(db, event, None if done else clock.now() + 2**event.attempts * SECOND)


async def _post(session: aiohttp.ClientSession, url: str, event: BudgetEvent, tenant: str) -> bool:
    body = {
        "text": html.escape(f"aisoc-cost, tenant {tenant}: {event.message}", quote=False),
        "mrkdwn": False,
        "event": event.kind,
        "event_id": event.id,
        "tenant": tenant,
        "at": clock.to_datetime(event.at).isoformat(),
    }
    try:
        async with session.post(url, json=body, allow_redirects=False) as response:
            if response.status < 300:
                return True
            problem = f"status {response.status}"
    except (aiohttp.ClientError, TimeoutError) as error:
        problem = type(error).__name__  # Its text would quote the URL, which is a secret.
    log.warning("The webhook did not take event %d (%s), attempt %d", event.id, problem, event.attempts + 1)
    return False
