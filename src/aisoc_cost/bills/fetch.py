"""Bills from the providers' admin APIs."""

import asyncio
import io
import os
import re
import time
from collections.abc import Iterator
from datetime import timedelta

import httpx2

from aisoc_cost.bills.lines import ANTHROPIC, MAX_FILE_BYTES, OPENAI
from aisoc_cost.bills.pages import read_report
from aisoc_cost.cost import clock
from aisoc_cost.cost.period import Period
from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.ledger.bills import Bill
from aisoc_cost.routing.pins import URL_PREFIX
from aisoc_cost.routing.providers import PROVIDERS
from aisoc_cost.settings import url_from, variables_under

KEY_VARIABLES = {OPENAI: "OPENAI_ADMIN_KEY", ANTHROPIC: "ANTHROPIC_ADMIN_KEY"}
ATTEMPTS = 6
MAX_TIMEOUTS = 2
LONGEST_WAIT_SECONDS = 120


def fetch(provider: str | None, period: Period, timeout: float) -> Iterator[tuple[str, Bill]]:
    """Each day's bill and the page that it came on, from one provider or from all whose key is set."""
    asked = [provider] if provider else list(KEY_VARIABLES)
    keys = {name: key for name in asked if (key := os.environ.get(KEY_VARIABLES[name], "").strip())}
    if not keys:
        raise UserError(
            f"Fetching a bill takes an admin key. Set {' or '.join(KEY_VARIABLES[name] for name in asked)}."
        )
    for name, key in keys.items():
        yield from _pages(name, _request(name, key, period), period.days, timeout)


def _request(provider: str, key: str, period: Period) -> httpx2.Request:
    if not re.fullmatch(r"[!-~]+", key):
        raise UserError(f"{KEY_VARIABLES[provider]} holds characters that no key has. Copy the key again.")
    default_url, path = PROVIDERS[provider].url, PROVIDERS[provider].path
    url = url_from(f"{URL_PREFIX}{provider.upper()}", variables_under(URL_PREFIX).get(provider, str(default_url)))
    url = url.removesuffix(path) + path
    query: dict[str, str | int]
    if provider == OPENAI:
        query = {"start_time": period.start // clock.SECOND, "limit": 180, "group_by[]": "line_item"}
        query |= {"end_time": period.end // clock.SECOND} if period.is_past else {}
        headers = {"authorization": f"Bearer {key}"}
        return httpx2.Request("GET", f"{url}/organization/costs", params=query, headers=headers)
    query = {"starting_at": f"{period.first}T00:00:00Z", "limit": 31, "group_by[]": "description"}
    query |= {"ending_at": f"{period.last + timedelta(days=1)}T00:00:00Z"} if period.is_past else {}
    headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
    return httpx2.Request("GET", f"{url}/organizations/cost_report", params=query, headers=headers)


def _pages(provider: str, request: httpx2.Request, days: int, timeout: float) -> Iterator[tuple[str, Bill]]:
    cursors: set[str] = set()
    while True:
        source, body = f"page {len(cursors) + 1} from {provider}", _get(provider, request, timeout)
        try:
            report = read_report(io.BytesIO(body))
        except UserError as error:
            raise UserError(f"On {source}: {error}") from None
        yield from ((source, bill) for bill in report.bills)
        if not report.has_more:
            return
        cursor = report.next_page
        # A page holds at least a day, and midnight may pass meanwhile.
        if not cursor or cursor in cursors or len(cursors) > days:
            raise Unavailable(f"The pages from {provider} do not come to an end. Try again later.")
        cursors.add(cursor)
        request.url = request.url.copy_set_param("page", cursor)


def _get(provider: str, request: httpx2.Request, timeout: float) -> bytes:
    # No message quotes a reply or an error's text, since either may repeat the key.
    advice = f"Try again later, or check {URL_PREFIX}{provider.upper()}."
    timeouts = 0
    for attempt in range(1, ATTEMPTS + 1):
        wait = 2.0 ** (attempt - 1)
        try:
            # The client's own timeouts are for each read, so a reply that trickles would never meet them.
            reply, body = asyncio.run(asyncio.wait_for(_send(provider, request), timeout))
        except httpx2.ConnectError:
            raise Unavailable(f"{provider} cannot be reached at {request.url.host}. {advice}") from None
        except TimeoutError:
            problem, timeouts, wait = f"no whole reply in {timeout:g} seconds", timeouts + 1, 0
        except httpx2.HTTPError as error:
            problem = type(error).__name__
        else:
            problem = f"status {reply.status_code}"
            if reply.status_code == 200:
                return body
            if reply.status_code in (401, 403):
                raise UserError(f"{provider} refused {KEY_VARIABLES[provider]} ({problem}). It must be an admin key.")
            if reply.status_code != 429 and reply.status_code < 500:
                break
            if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked := reply.headers.get("retry-after", "")):
                wait = float(asked)
        if attempt == ATTEMPTS or timeouts == MAX_TIMEOUTS or wait > LONGEST_WAIT_SECONDS:
            break
        time.sleep(wait)
    raise Unavailable(f"{provider} gave no cost report ({problem}). {advice}")


async def _send(provider: str, request: httpx2.Request) -> tuple[httpx2.Response, bytes]:
    async with httpx2.AsyncClient(timeout=None) as client:
        reply, body = await client.send(request, stream=True), bytearray()
        async for chunk in reply.aiter_bytes():
            body += chunk
            if len(body) > MAX_FILE_BYTES:
                raise Unavailable(f"A page from {provider} is over 100 MB. Fetch fewer days at a time.")
        return reply, bytes(body)
