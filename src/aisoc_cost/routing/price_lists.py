"""The two price lists, ours and the bundled gateway's: refreshing them, their age, and where they disagree."""

import asyncio
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import urljoin

import msgspec
from msgspec import Struct

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.cost.models import concrete
from aisoc_cost.errors import Unavailable, UserError, first_line
from aisoc_cost.ledger import prices
from aisoc_cost.ledger.database import Database
from aisoc_cost.prices import published
from aisoc_cost.prices.book import PriceBook, price_keys, sample_call
from aisoc_cost.routing.litellm.install import packaged_prices
from aisoc_cost.routing.litellm.process import prices_file
from aisoc_cost.settings import Settings

GATEWAY_FILE = "model_prices_and_context_window.json"
GATEWAY_URL = f"https://raw.githubusercontent.com/BerriAI/litellm/main/{GATEWAY_FILE}"
# Lists drop a few retired models now and then. One that has lost more than this share is broken.
MOST_LOST = 0.2
DISAGREEMENT = 0.02
CHECK_SECONDS = 3_600
UPDATE_SECONDS = 1_800

log = logging.getLogger(__name__)


class _Entry(Struct):
    litellm_provider: str | None = None
    input_cost_per_token: float | None = None
    output_cost_per_token: float | None = None
    prompt_cache_min_tokens: float | None = None


class Status(Struct, frozen=True):
    ages: list[str]
    """A sentence for each list."""
    disagreements: list[str]
    """The models whose input or output rates differ."""


def update_ours(database: Database, mirror: str | None) -> published.PriceList:
    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    with _download("price list", mirror or DEFAULT_UPDATE_URL) as content:
        fetched = published.downloaded(content, f"genai-prices of {clock.to_date(clock.today())}", clock.now())
    with database.read() as db:
        current = prices.PriceBooks().published(db)
    _refuse_shrunken("price list", fetched.priced_models, current.priced_models)
    with database.write() as db:
        prices.publish(db, fetched)
    return fetched


def update_gateways(settings: Settings, mirror: str | None) -> int | None:
    """How many models the new list prices, or None with no bundled gateway. A running one notices the file."""
    if (current := _gateways_file(settings)) is None:
        return None
    url = os.environ.get("LITELLM_MODEL_COST_MAP_URL") or (urljoin(mirror, GATEWAY_FILE) if mirror else GATEWAY_URL)
    with _download("gateway's price list", url) as content:
        priced = len(_rates(content))
    _refuse_shrunken("gateway's price list", priced, len(_rates(current.read_bytes())))
    target = prices_file(settings.data_dir)
    (draft := target.with_suffix(f".{os.getpid()}")).write_bytes(content)
    draft.replace(target)
    return priced


async def keep_fresh(settings: Settings, database: Database) -> None:
    """Update both lists once a day. It is done by another process, since reading a list would hold up calls."""
    while settings.price_updates != "off":
        with suppress(Unavailable, TimeoutError):
            if await asyncio.to_thread(_is_due, settings, database):
                await _update_in_subprocess(settings)
        await asyncio.sleep(CHECK_SECONDS)


def status(settings: Settings, book: PriceBook) -> Status:
    ages = [f"Price list: {book.published.version}, {_age(book.published.taken_at)}."]
    if (file := _gateways_file(settings)) is None:
        return Status(ages, [])
    ages.append(f"The gateway's price list is {_age(_written_at(file))}.")
    return Status(ages, _disagreements(file, _written_at(file), book.listed, clock.today()))


def cache_minimums(settings: Settings) -> dict[str, int]:
    """The fewest tokens that each model caches, by its price key. Only the bundled gateway's list gives them."""
    file = _gateways_file(settings)
    return _cache_minimums(file, _written_at(file)) if file else {}


@lru_cache(maxsize=1)
def _cache_minimums(file: Path, _written_at: Micros) -> dict[str, int]:
    return {
        key: int(entry.prompt_cache_min_tokens)
        for name, entry in msgspec.json.decode(file.read_bytes(), type=dict[str, _Entry]).items()
        if entry.prompt_cache_min_tokens and (model := concrete(name, entry.litellm_provider))
        for key in price_keys(model)[:1]
    }


@contextmanager
def _download(name: str, url: str) -> Iterator[bytes]:
    """Raises UserError if the list cannot be fetched, or the block cannot read it."""
    import httpx2

    try:
        yield httpx2.get(url, timeout=60, follow_redirects=True).raise_for_status().content
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        cause = first_line(error) or type(error).__name__
        raise UserError(f"The {name} could not be fetched ({cause}). The current one is kept.") from None


def _refuse_shrunken(name: str, fetched: int, current: int) -> None:
    if fetched < (1 - MOST_LOST) * current:
        raise UserError(
            f"The {name} that was fetched prices {wording.counted(fetched, 'model')}, and the current one {current:,}."
            " The current one is kept."
        )


def _is_due(settings: Settings, database: Database) -> bool:
    with database.read() as db:
        fetched = [prices.last_fetch(db)]
    if file := _gateways_file(settings):
        fetched.append(_written_at(file) if file == prices_file(settings.data_dir) else None)
    return any(at is None or clock.now() - at > DAY for at in fetched)


async def _update_in_subprocess(settings: Settings) -> None:
    command = (sys.executable, "-m", "aisoc_cost", "prices", "update", "--data-dir", str(settings.data_dir))
    process = await asyncio.create_subprocess_exec(
        *command, stdout=asyncio.subprocess.DEVNULL, stderr=asyncio.subprocess.PIPE, start_new_session=True
    )
    try:
        _, problem = await asyncio.wait_for(process.communicate(), UPDATE_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        log.warning("%s", problem.decode(errors="replace").strip().removeprefix("aisoc-cost: "))
    else:
        log.info("The price lists are up to date")


def _gateways_file(settings: Settings) -> Path | None:
    files = () if settings.gateway_url else (prices_file(settings.data_dir), packaged_prices(settings.cache_dir))
    return next((file for file in files if file.exists()), None)


def _rates(content: bytes) -> dict[str, tuple[float, float]]:
    """Dollars per million tokens in and out, for each model that LiteLLM's list prices."""
    rates = {}
    for name, entry in msgspec.json.decode(content, type=dict[str, _Entry]).items():
        asked, answered = (entry.input_cost_per_token or 0) * 1e6, (entry.output_cost_per_token or 0) * 1e6
        if asked > 0 and answered >= 0 and (model := concrete(name, entry.litellm_provider)):
            rates[model] = (asked, answered)
    return rates


@lru_cache(maxsize=1)
def _disagreements(file: Path, _written_at: Micros, listed: PriceBook, _today: int) -> list[str]:
    found = []
    for model, theirs in sorted(_rates(file.read_bytes()).items()):
        if card := listed.card(sample_call(model)):
            ours = [card.rates.get("input"), card.rates.get("output")]
            if any(usd and abs(rate / float(usd) - 1) > DISAGREEMENT for usd, rate in zip(ours, theirs, strict=True)):
                found.append(model)
    return found


def _written_at(file: Path) -> Micros:
    return file.stat().st_mtime_ns // 1000


def _age(taken_at: Micros) -> str:
    """A list may have been published long before it was installed or fetched."""
    days = (clock.now() - taken_at) // DAY
    return f"at least {wording.counted(days, 'day')} old" if days > 0 else "newly installed or fetched"
