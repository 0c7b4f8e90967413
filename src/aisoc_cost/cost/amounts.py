"""Amounts as people type them: `$1,250.50`, `1,000,000` and `7 days`. `25,00` is refused, never guessed at."""

import re
import string
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer

_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,_ ]\d{3})+(\.\d*)?")
_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def _without_separators(text: str) -> str:
    return re.sub("[,_ ]", "", text) if _THOUSANDS.fullmatch(text) else text


def _dollars(value: object) -> object:
    if not isinstance(value, str):
        return value
    plain = _without_separators(value.strip().removeprefix("$"))
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE]-?\d\d?)?", plain):
        raise ValueError(f"{value[:40]!r} is not an amount: write dollars as a number with a point, such as 25.00")
    return plain


def _whole(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"\d+", plain := _without_separators(value.strip())):
        raise ValueError(f"{value[:40]!r} is not a whole number, such as 1,000,000")
    return plain


def _seconds(value: object) -> object:
    """A number alone is seconds. A unit may be cut short, as in `7d` and `30 min`."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    count = text.rstrip(string.ascii_lowercase)
    word = text.removeprefix(count)
    if re.fullmatch(r"\d{1,12}", count := _without_separators(count.strip())):
        for unit, seconds in reversed(_SECONDS.items()):
            if f"{unit}s".startswith(word):
                return int(count) * seconds
    raise ValueError(f"{value[:40]!r} is not a length of time, such as 7 days or 90 minutes")


def length(seconds: int) -> str:
    """A length of time as someone would type it."""
    unit, size = next((unit, size) for unit, size in _SECONDS.items() if unit != "week" and seconds % size == 0)
    return f"{seconds // size} {unit}{'' if seconds == size else 's'}"


# It is stored as text and read again, so it is written with no sign or exponent.
_WRITTEN = PlainSerializer(lambda usd: f"{usd.copy_abs():f}", str, when_used="json")
Dollars = Annotated[Decimal, Field(ge=0, le=10**9), BeforeValidator(_dollars), _WRITTEN]
# These two follow a field's limits, as in `Annotated[int, Field(ge=1), WHOLE]`.
WHOLE, SECONDS = BeforeValidator(_whole), BeforeValidator(_seconds)
