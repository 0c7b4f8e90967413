"""Amounts and dates as spreadsheets save them. A cell gives its value under each convention that can read it."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

POINT, COMMA = "point", "comma"
DAY_FIRST, MONTH_FIRST = "dmy", "mdy"

_NUMBERS = {
    convention: (
        mark,
        re.compile(rf"[-+]?(\d+|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+|(?=[{mark}]\d))([{mark}]\d+)?(e[-+]?\d{{1,4}})?"),
    )
    for convention, mark, group in ((POINT, ".", ","), (COMMA, ",", "."))
}
_DOLLAR_SIGN = re.compile(r"^(-?)(?:us\$|\$|usd) ?| ?(?:\$|usd)$")
_MIDNIGHT = re.compile(r",? (0?0:00(:00)?|12:00(:00)? am)( utc)?$")
_UNAMBIGUOUS = ("%Y %m %d", "%d %b %Y", "%d %b %y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%A %B %d %Y", "%A %d %B %Y")
_ORDERED = {DAY_FIRST: ("%d %m %Y", "%d %m %y"), MONTH_FIRST: ("%m %d %Y", "%m %d %y")}
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


def amounts(cell: str) -> dict[str, Decimal]:
    text = _DOLLAR_SIGN.sub(r"\1", cell.lower().replace("\N{MINUS SIGN}", "-"))
    return {
        convention: Decimal(re.sub(rf"[^-+e\d{mark}]", "", text).replace(mark, "."))
        for convention, (mark, number) in _NUMBERS.items()
        if number.fullmatch(text)
    }


def dates(cell: str) -> dict[str, datetime]:
    if moment := _timestamp(cell):
        return dict.fromkeys(_ORDERED, moment)
    text = _MIDNIGHT.sub("", cell.lower())
    words = " ".join(re.split(r"[-/., ]+", text)).replace("sept ", "sep ")
    found = {}
    for order, spellings in _ORDERED.items():
        for spelling in (*_UNAMBIGUOUS, *spellings):
            with suppress(ValueError):
                found[order] = datetime.strptime(words, spelling).replace(tzinfo=UTC)
    # No locale puts the month first and writes points.
    return {DAY_FIRST: found[DAY_FIRST]} if "." in text and DAY_FIRST in found else found


def _timestamp(cell: str) -> datetime | None:
    with suppress(ValueError):
        if re.fullmatch(r"\d{5}", cell):
            return _SPREADSHEET_EPOCH + timedelta(days=int(cell))
        if seconds := re.fullmatch(r"(\d{10})(000|[.,]0+)?", cell):
            return datetime.fromtimestamp(int(seconds[1]), UTC)
        return datetime.fromisoformat(cell)
    return None
