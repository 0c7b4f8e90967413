"""Reading LiteLLM's spend log, from a gateway or from saved replies of one."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import count, product
from pathlib import Path

import httpx2
import msgspec

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import SECOND, Micros
from aisoc_cost.dialects.usage import Json
from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.ingest.history.intake import UNREADABLE, Intake
from aisoc_cost.ingest.history.spend_rows import LoggedCall, read_row

ROUTE = "/spend/logs/v2"
PAGE_SIZE = 1_000
RETRY_SECONDS = (0.5, 2, 8)

_ORDERS = tuple(product(("startTime", "endTime", "total_tokens", "spend"), ("desc", "asc")))


class _Page(msgspec.Struct):
    data: list[Json]
    total: int = 0


def from_files(intake: Intake, paths: Sequence[Path]) -> Iterator[LoggedCall]:
    """Every file is checked before the first call is given, and only one is in memory at a time."""
    for path in paths[1:]:
        _read_file(path)
    rows = whole = 0
    for path in paths:
        calls, total = _read_file(path)
        rows, whole = rows + len(calls), max(whole, total)
        yield from calls
    if rows < whole:
        intake.warnings.append(
            f"The log has at least {whole:,} rows, and {wording.counted(rows, 'row')} came in these files."
            " Import its other pages too, or give the gateway's URL."
        )


def _read_file(path: Path) -> tuple[list[LoggedCall], int]:
    where, now = "", clock.now()
    try:
        saved = json.loads(path.read_bytes())
        page = msgspec.convert({"data": saved} if isinstance(saved, list) else saved, _Page, strict=False)
        calls = []
        for number, row in enumerate(page.data, 1):
            where = f"row {number}: "
            calls.append(read_row(row, now))
    except OSError as error:
        raise UserError(f"{str(path)!r} cannot be read: {error.strerror}. Nothing was stored.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{str(path)!r} is not LiteLLM's spend log ({where}{error}). Save each JSON reply of {ROUTE} in a file of"
            " its own. Nothing was stored."
        ) from None
    return calls, page.total


def from_gateway(intake: Intake, url: str, key: str | None, since: Micros, until: Micros) -> Iterator[LoggedCall]:
    headers = {"authorization": f"Bearer {key}"} if key else {}
    patience = httpx2.Timeout(120, connect=10)
    with httpx2.Client(base_url=url.removesuffix("/v1"), headers=headers, timeout=patience, trust_env=False) as client:
        for row in _rows(partial(_fetch, client), since - since % SECOND, _round_up(until)):
            try:
                yield read_row(row, clock.now())
            except (ValueError, RecursionError):
                intake.count(UNREADABLE, "row")


def _rows(fetch: Callable[..., list[Json]], start: Micros, end: Micros) -> Iterator[Json]:
    """Each row from `start` to `end`, once, newest first.

    The route pages by offset with no tie-break, so rows of equal time can slip between two pages. Asking for the first
    page of an ever shorter window has no such edge, and never meets the cap on `total`. Windows are in whole seconds.
    """
    while len(page := fetch(start, end)) == PAGE_SIZE:
        times = [_time(row) for row in page]
        if times != sorted(times, reverse=True) or not start <= times[-1] <= times[0] <= end:
            raise UserError(f"The gateway's {ROUTE} ignores the dates or the order asked for. Import saved pages.")
        edge = _round_up(times[-1])
        if edge == end:
            edge -= SECOND
            page = _crowded_second(fetch, edge, end)
        yield from (row for row in page if _time(row) > edge)
        if (end := edge) < start:
            return
    yield from page


def _crowded_second(fetch: Callable[..., list[Json]], start: Micros, end: Micros) -> list[Json]:
    """A second with more than a page of rows is read in one order after another, until none can be missing."""
    rows: dict[str, Json] = {}
    for order in _ORDERS:
        served = 0
        for number in count(1):
            page = fetch(start, end, number, *order)
            rows |= {str(row.get("request_id")): row for row in page}
            served += len(page)
            if len(page) < PAGE_SIZE:
                break
        if len(rows) >= served:
            return list(rows.values())
    raise UserError(
        f"The gateway's pages keep missing some of the {served:,} rows at {clock.written(end)}. Later rows were stored:"
        " import that second from a file, and the rest with --until."
    )


def _fetch(
    client: httpx2.Client, start: Micros, end: Micros, page: int = 1, by: str = "startTime", order: str = "desc"
) -> list[Json]:
    first, last = (f"{clock.to_datetime(edge):%Y-%m-%d %H:%M:%S}" for edge in (start, end))
    window = {"start_date": first, "end_date": last, "sort_by": by, "sort_order": order}
    for pause in (*RETRY_SECONDS, None):
        try:
            reply = client.get(ROUTE, params={**window, "page": page, "page_size": PAGE_SIZE})
        except httpx2.HTTPError as error:
            raise Unavailable(
                f"The gateway cannot be reached ({type(error).__name__}). Check its URL, and import again."
            ) from None
        if pause is None or reply.status_code not in (429, 502, 503, 504):
            break
        time.sleep(pause)
    if not reply.is_success:
        raise Unavailable(f"The gateway answered {ROUTE} with status {reply.status_code}. {_advice(reply)}")
    try:
        return msgspec.json.decode(reply.content, type=_Page).data
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"The reply to {ROUTE} is not LiteLLM's spend log ({error}). Check the gateway's URL."
        ) from None


def _advice(reply: httpx2.Response) -> str:
    """In our own words, since the gateway's may quote the key."""
    if "Prisma Client is not initialized" in reply.text:
        return "It has no database, so it keeps no spend log."
    if reply.status_code in (400, 401, 403):
        return "Set LITELLM_MASTER_KEY to its master key."
    if reply.status_code == 429 or reply.is_server_error:
        return "Import again when it has recovered: nothing is counted twice."
    return "Check its URL. From a gateway too old for that route or its page size, import saved pages."


def _time(row: Json) -> Micros:
    try:
        return clock.to_micros(msgspec.convert(row.get("startTime"), datetime))
    except msgspec.ValidationError as error:
        raise UserError(
            f"The gateway's log has a row with no proper startTime ({error}). Import saved pages."
        ) from None


def _round_up(moment: Micros) -> Micros:
    return moment + -moment % SECOND
