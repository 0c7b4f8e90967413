"""The rules for a bill's days, amounts and names, whichever format they came in."""

import re
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Day
from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.cost.money import NANO_PER_USD, NanoUsd, to_nano
from aisoc_cost.errors import UserError

OPENAI, ANTHROPIC = "openai", "anthropic"
USAGE_EXPORT = "it is a usage export, which counts tokens and holds no money. Export the costs instead."

MAX_FILE_BYTES = 100_000_000
TOO_LARGE = "it is over 100 MB. Export fewer days at a time."
MAX_LINES = 100_000

Lines = dict[tuple[str | None, str], NanoUsd]

_FIRST_DATE = date(2020, 1, 1)
# Far above any real charge. It catches the numbers that a spreadsheet makes when it drops a decimal point.
_MAX_LINE_USD = 10_000_000
_LINE_ITEM = re.compile(r"(?:[^|]*\| ?)?(?:([^\s,|]+),.*|([^\s,|]*\d[^\s,|]*))")


def billing_day(start: datetime) -> Day:
    day, past_midnight = divmod(clock.to_micros(start), DAY)
    if not clock.to_day(_FIRST_DATE) <= day <= clock.today() + 1:
        raise UserError(f"{start.date()} is not between {_FIRST_DATE.year} and today. Export the bill again.")
    if past_midnight:
        raise UserError(f"{start} is not midnight UTC, when a billed day starts. Export the bill by UTC day.")
    return day


def check_line_count(lines: int) -> None:
    if lines > MAX_LINES:
        raise UserError(f"it has over {MAX_LINES:,} different days, models and items. Export fewer days at a time.")


def charge(
    lines: Lines, provider: str, amount: Decimal, currency: str | None, model: str | None, item: str, per_usd: int = 1
) -> None:
    """Add one row to a bill. A credit is negative."""
    if currency and currency.strip().lower() != "usd":
        raise UserError(f"the currency is {currency!r:.40}, and the ledger is in US dollars. Export the bill in USD.")
    model, item = _tidy((model or "")[:MAX_ID_LENGTH]), _tidy(item[:MAX_ID_LENGTH])
    if not model and provider == OPENAI and (named := _LINE_ITEM.fullmatch(item)):
        model = named[1] or named[2]
    name = (model if model.strip("-") else None, item)
    if amount.is_finite() and amount.copy_abs() <= _MAX_LINE_USD * per_usd:
        lines[name] = lines.get(name, 0) + to_nano(amount / per_usd)
        if abs(lines[name]) <= _MAX_LINE_USD * NANO_PER_USD:
            return
    raise UserError(f"{amount!s:.40} cannot be a day's charge. Use the file as the provider gave it.")


@lru_cache(maxsize=1024)
def _tidy(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())
