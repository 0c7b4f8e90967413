"""OpenAI's and Anthropic's cost exports in CSV, as they come and as spreadsheets save them again."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple, TypeVar

from aisoc_cost.bills import cells
from aisoc_cost.bills.lines import ANTHROPIC, OPENAI, USAGE_EXPORT, billing_day, charge
from aisoc_cost.cost.clock import Day
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.bills import Bill

T = TypeVar("T")

_HEADER_WITHIN_LINES = 50
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me)?|gesamt", re.IGNORECASE)


class _Row(NamedTuple):
    line: int
    start: str
    start_again: str
    amount: str
    currency: str
    model: str
    item: str
    kind: str


# Each provider's names for the fields of `_Row`.
_COLUMNS = {
    OPENAI: ("start_time", "start_time_iso", "amount_value", "amount_currency", "model", "line_item", None),
    ANTHROPIC: ("usage_date_utc", None, "cost_usd", "currency", "model", "token_type", "cost_type"),
}


def read_sheet(text: str, date_order: str | None = None) -> list[Bill]:
    provider, separator, header_line, header = _find_header(text)
    rows = list(_rows(text, separator, header_line, header, _COLUMNS[provider]))
    # A provider writes commas between cells and points in numbers, so there 1.234 is not in doubt.
    amounts = _column(
        {row.amount: row.line for row in reversed(rows) if row.amount},
        cells.amounts,
        lambda cell: cells.POINT if separator == "," and "," not in cell else None,
        "an amount in US dollars. Use the file as the provider gave it, in USD",
        "its mark may be for decimals or for thousands. Save the amounts with no thousands mark and four decimals",
    )
    bills: dict[Day, Bill] = {}
    for row, day in zip(rows, _days(rows, date_order), strict=True):
        bill = bills.setdefault(day, Bill(provider, day, {}))
        with _at(row.line):
            if row.amount:
                charge(bill, amounts[row.amount], row.currency, row.model, row.item.strip("-") or row.kind)
            elif provider == ANTHROPIC or row.currency or row.item:
                raise UserError("the amount is missing. Export the bill again.")
    return list(bills.values())


def _find_header(text: str) -> tuple[str, str, int, list[str]]:
    """The provider, the separator, the header's line and its names."""
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN_LINES), 1):
        separator = max(",;\t|", key=line.count)
        names = [_column_name(cell) for cell in line.split(separator)]
        dated = [provider for provider, columns in _COLUMNS.items() if set(columns[:2]) & set(names)]
        if not dated:
            continue
        money = [name for name in names if name in ("amount_value", "cost_usd")]
        if len(money) > 1:
            raise UserError(f"it is ambiguous, with {len(money)} columns for the amount. Keep the provider's own.")
        for provider in dated:
            if _COLUMNS[provider][2] in money:
                return provider, separator, number, names
        for name in filter(re.compile(r"(cost|amount)_[a-z]{3}").fullmatch, names):
            raise UserError(f"its amounts are in {name}, not in the provider's own column. Export the bill in USD.")
        if any(name.endswith(("tokens", "requests", "model_version")) for name in names):
            raise UserError(USAGE_EXPORT)
    raise UserError(
        "it does not start as JSON does, and has neither OpenAI's columns (start_time, amount_value) nor Anthropic's"
        " (usage_date_utc, cost_usd). Give a cost export, as plain JSON or as CSV in UTF-8."
    )


def _rows(
    text: str, separator: str, header_line: int, header: list[str], columns: tuple[str | None, ...]
) -> Iterator[_Row]:
    places = [header.index(name) if name in header else None for name in columns]
    lines = islice(io.StringIO(text), header_line, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    width = 0
    try:
        for record in reader:
            picked = (record[place] if place is not None and place < len(record) else "" for place in places)
            row = _Row(header_line + reader.line_num, *map(_plain, picked))
            if _column_name(row.amount) in columns:
                raise csv.Error("a second header, as when files are joined, which could double a day")
            if _is_decoration(row, record):
                continue
            # Some programs end each row with a separator, but a row wider than the first has a cell that split.
            width = width or max(len(header), len(record))
            if len(record) > width or "".join(record[len(header) :]).strip():
                raise csv.Error(f"more cells than the header, perhaps from a {separator!r} outside quotes")
            if len(record) < len(header) and not text.endswith("\n") and row.line > text.count("\n"):
                raise csv.Error("the file ends in the middle of a row")
            yield row
    except csv.Error as error:
        raise UserError(f"line {header_line + reader.line_num}: {error}. Export the bill again.") from None


def _is_decoration(row: _Row, record: list[str]) -> bool:
    """A blank row, a row of units, or a total, which would double what it sums."""
    if re.search(r"\d", row.start + row.start_again):
        return bool(_TOTAL.fullmatch(row.model or row.item))
    return not re.search(r"\d", row.amount) or any(_TOTAL.fullmatch(cell.strip()) for cell in record)


def _days(rows: list[_Row], order: str | None) -> list[Day]:
    def read(starts: list[str]) -> list[Day]:
        lines = {start: row.line for start, row in zip(reversed(starts), reversed(rows), strict=True)}
        moments = _column(
            lines,
            lambda cell: {name: date for name, date in cells.dates(cell).items() if order in (None, name)},
            lambda _: None,
            f"a date{f' in the order {order}' if order else ''}. Write dates as YYYY-MM-DD",
            "the day or the month may come first. Say which with --date-order dmy or --date-order mdy",
        )
        days = {}
        for start, moment in moments.items():
            with _at(lines[start]):
                days[start] = billing_day(moment)
        return [days[start] for start in starts]

    # A spreadsheet may round Unix seconds to 1.79E+09, and then the same time in words is all that is left.
    if any(row.start_again for row in rows):
        with suppress(UserError):
            return read([row.start for row in rows])
        return read([row.start_again for row in rows])
    return read([row.start for row in rows])


def _column(
    lines: dict[str, int],
    read: Callable[[str], dict[str, T]],
    usual: Callable[[str], str | None],
    kind: str,
    doubt: str,
) -> dict[str, T]:
    """The value of each cell, given with its line. One convention must read them all, so any cell can settle it."""
    readings = {cell: read(cell) for cell in sorted(lines, key=lines.__getitem__)}
    possible: set[str] | None = None
    for cell, values in readings.items():
        possible = set(values) if possible is None else possible & set(values)
        if not possible:
            problem = "is spelt unlike those above it. Spell them all one way" if values else f"is not {kind}"
            raise UserError(f"line {lines[cell]}: {cell!r:.40} {problem}.")
    settled = {}
    for cell, values in readings.items():
        left = {name: value for name, value in values.items() if name in (possible or ())}
        choice = next(iter(left)) if len(set(left.values())) == 1 else usual(cell)
        if choice is None:
            raise UserError(f"line {lines[cell]}: {cell!r:.40} is ambiguous, since {doubt}.")
        settled[cell] = left[choice]
    return settled


def _column_name(cell: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", _plain(cell).lower()))


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip()


@contextmanager
def _at(line: int) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"line {line}: {error}") from None
