"""An amount of dollars that a person types. `25,00` and `$25` are refused, never guessed at."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer


def _plain(value: object) -> object:
    if isinstance(value, str) and not re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)([eE]-?\d\d?)?\s*", value):
        raise ValueError(
            f"{value[:40]!r} is not an amount: write dollars as a plain number with a point, such as 25.00"
        )
    return value


# It is stored as text and read again, so it is written with no sign or exponent.
_WRITTEN = PlainSerializer(lambda usd: f"{usd.copy_abs():f}", str, when_used="json")
Dollars = Annotated[Decimal, Field(ge=0, le=10**9), BeforeValidator(_plain), _WRITTEN]
