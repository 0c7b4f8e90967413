"""Bills from the providers' admin APIs."""

import os
import re
import time
from collections.abc import Iterator

import httpx2

from aisoc_cost.bills.lines import ANTHROPIC, OPENAI
from aisoc_cost.bills.pages import read_pages
from aisoc_cost.cost import clock
from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.ledger.bills import Bill
from aisoc_cost.ledger.read.dashboard import Window
from aisoc_cost.routing.pins import PROVIDERS, URL_PREFIX
from aisoc_cost.settings import url_from, variables_under

KEY_VARIABLES = {OPENAI: "OPENAI_ADMIN_KEY", ANTHROPIC: "ANTHROPIC_ADMIN_KEY"}
ATTEMPTS = 6
TIMEOUT_SECONDS = 60
LONGEST_WAIT_SECONDS = 120


def fetch(provider: str | None, window: Window) -> Iterator[tuple[str, Bill]]:
    """Each day's bill and the page that it came on, from one provider or from all whose key is set."""
    asked = [provider] if provider else list(KEY_VARIABLES)
    keys = {name: key for name in asked if (key := os.environ.get(KEY_VARIABLES[name], "").strip())}
    if not keys:
        raise UserError(
            f"Fetching a bill takes an admin key. Set {' or '.join(KEY_VARIABLES[name] for name in asked)}."
        )
    with httpx2.Client(timeout=TIMEOUT_SECONDS) as client:
        for name, key in keys.items():
            yield from _pages(client, name, _request(client, name, key, window), window.days)


def _request(client: httpx2.Client, provider: str, key: str, window: Window) -> httpx2.Request:
    if not re.fullmatch(r"[!-~]+", key):
        raise UserError(f"{KEY_VARIABLES[provider]} holds characters that no key has. Copy the key again.")
    default_url, path, _, _ = PROVIDERS[provider]
    url = url_from(f"{URL_PREFIX}{provider.upper()}", variables_under(URL_PREFIX).get(provider, str(default_url)))
    url = url.removesuffix(path) + path
    query: dict[str, str | int]
    if provider == OPENAI:
        query = {"start_time": window.start // clock.SECOND, "limit": 180, "group_by[]": "line_item"}
        headers = {"authorization": f"Bearer {key}"}
        return client.build_request("GET", f"{url}/organization/costs", params=query, headers=headers)
    query = {"starting_at": f"{clock.to_date(window.first_day)}T00:00:00Z", "limit": 31, "group_by[]": "description"}
    headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
    return client.build_request("GET", f"{url}/organizations/cost_report", params=query, headers=headers)


def _pages(client: httpx2.Client, provider: str, request: httpx2.Request, days: int) -> Iterator[tuple[str, Bill]]:
    cursors: set[str] = set()
    while True:
        source, text = f"page {len(cursors) + 1} from {provider}", _get(client, provider, request)
        try:
            pages = read_pages(text)
            bills = [bill for page in pages for bill in page.bills()]
        except UserError as error:
            raise UserError(f"On {source}: {error}") from None
        yield from ((source, bill) for bill in bills)
        if not pages or not pages[-1].has_more:
            return
        cursor = pages[-1].next_page
        # A page holds at least a day, and midnight may pass meanwhile.
        if not cursor or cursor in cursors or len(cursors) > days:
            raise Unavailable(f"The pages from {provider} do not come to an end. Try again later.")
        cursors.add(cursor)
        request.url = request.url.copy_set_param("page", cursor)


def _get(client: httpx2.Client, provider: str, request: httpx2.Request) -> str:
    # No message quotes a reply or an error's text, since either may repeat the key.
    advice = f"Try again later, or check {URL_PREFIX}{provider.upper()}."
    for attempt in range(1, ATTEMPTS + 1):
        wait = 2.0 ** (attempt - 1)
        try:
            reply = client.send(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            raise Unavailable(f"{provider} cannot be reached at {request.url.host}. {advice}") from None
        except httpx2.HTTPError as error:
            problem = type(error).__name__
        else:
            problem = f"status {reply.status_code}"
            if reply.status_code == 200:
                return reply.text
            if reply.status_code in (401, 403):
                raise UserError(f"{provider} refused {KEY_VARIABLES[provider]} ({problem}). It must be an admin key.")
            if reply.status_code != 429 and reply.status_code < 500:
                break
            if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked := reply.headers.get("retry-after", "")):
                wait = float(asked)
        if attempt == ATTEMPTS or wait > LONGEST_WAIT_SECONDS:
            break
        time.sleep(wait)
    raise Unavailable(f"{provider} gave no cost report ({problem}). {advice}")
