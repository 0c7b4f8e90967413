"""OpenAI's and Anthropic's cost exports as tables, as they come and as spreadsheets save them again."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from aisoc_cost.bills import cells
from aisoc_cost.bills.lines import ANTHROPIC, OPENAI, USAGE_EXPORT, billing_day, charge, check_line_count
from aisoc_cost.bills.tables import HEADER_WITHIN_ROWS, Table
from aisoc_cost.cost.clock import Day
from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.bills import Bill

T = TypeVar("T")

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me)?|gesamt", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
# All that OpenAI writes for a period with no spend.
_ONLY_TIMES = {"start_time", "end_time", "start_time_iso", "end_time_iso"}


class NoHeader(UserError):
    def __init__(self) -> None:
        super().__init__(
            "it does not start as JSON does, and has neither OpenAI's columns (start_time, amount_value) nor"
            " Anthropic's (usage_date_utc, cost_usd). Give a cost export, as JSON, as CSV in UTF-8, or as .xlsx."
        )


class _Charge(NamedTuple):
    """What a row is for. Rows that differ only by key or project are for the same, and are summed as they are read."""

    start: str
    start_iso: str
    currency: str
    model: str
    item: str
    kind: str


# Each provider's names for the amount, and then for the fields of `_Charge`.
_COLUMNS = {
    OPENAI: ("amount_value", "start_time", "start_time_iso", "amount_currency", "model", "line_item", None),
    ANTHROPIC: ("cost_usd", "usage_date_utc", None, "currency", "model", "token_type", "cost_type"),
}


class _Column(Generic[T]):
    """A column has one convention for numbers or dates. Any of its cells may show which, even the last."""

    def __init__(self, readings: Callable[[str], dict[str, T]], kind: str, why_ambiguous: str) -> None:
        self._readings, self._kind, self._why_ambiguous = readings, kind, why_ambiguous
        self._possible: list[str] = []
        self._ambiguous = ""

    def read(self, cell: str, line: int, has_default: bool = False) -> dict[str, T]:
        """Its value under each convention. With `has_default`, a cell in doubt takes the first convention."""
        values = self._readings(cell)
        self._possible = [name for name in self._possible or values if name in values]
        if not self._possible:
            problem = "is spelt unlike those above it. Spell them all one way" if values else f"is not {self._kind}"
            raise UserError(f"line {line}: {cell!r:.40} {problem}.")
        if not has_default and not self._ambiguous and len(set(values.values())) > 1:
            self._ambiguous = f"line {line}: {cell!r:.40} is ambiguous, since {self._why_ambiguous}."
        return values

    def convention(self) -> str:
        if self._ambiguous and len(self._possible) > 1:
            raise UserError(self._ambiguous)
        return self._possible[0]


def read_sheet(table: Table, date_order: str | None = None) -> list[Bill]:
    provider, header = _find_header(table)
    if provider is None:
        return []
    amounts = _Column(
        cells.amounts,
        "an amount in US dollars. Use the file as the provider gave it, in USD",
        "its mark may be for decimals or for thousands. Save the amounts with no thousands mark and four decimals",
    )
    first_lines: dict[_Charge, int] = {}
    sums: dict[tuple[_Charge, str], Decimal] = defaultdict(Decimal)
    for line, amount, row in _rows(table, header, _COLUMNS[provider]):
        first_lines.setdefault(row, line)
        check_line_count(len(first_lines))
        if amount:
            # A provider writes commas between cells and points in numbers, so there 1.234 is not in doubt.
            for convention, value in amounts.read(amount, line, table.separator == "," and "," not in amount).items():
                sums[row, convention] += value
        elif provider == ANTHROPIC or row.currency or row.item:
            raise UserError(f"line {line}: the amount is missing. Export the bill again.")
    convention = amounts.convention() if sums else ""
    bills: dict[Day, Bill] = {}
    for (row, line), day in zip(first_lines.items(), _days(first_lines, date_order), strict=True):
        bill = bills.setdefault(day, Bill(provider, day, {}))
        if (usd := sums.get((row, convention))) is not None:
            with _on_line(line):
                charge(bill.lines, provider, usd, row.currency, row.model, row.item.strip("-") or row.kind)
    return list(bills.values())


def _find_header(table: Table) -> tuple[str | None, list[str]]:
    """The provider, or None for an export with no column for spend, and the header's names."""
    for _, record in islice(table.rows, HEADER_WITHIN_ROWS):
        names = [_column_name(cell) for cell in record]
        dated = [provider for provider, columns in _COLUMNS.items() if set(columns[1:3]) & set(names)]
        if not dated:
            continue
        money = [name for name in names if name in ("amount_value", "cost_usd")]
        if len(money) > 1:
            raise UserError(f"it is ambiguous, with {len(money)} columns for the amount. Keep the provider's own.")
        for provider in dated:
            if _COLUMNS[provider][0] in money:
                return provider, names
        if set(filter(None, names)) == _ONLY_TIMES:
            return None, names
        for name in filter(re.compile(r"(cost|amount)_[a-z]{3}").fullmatch, names):
            raise UserError(f"its amounts are in {name}, not in the provider's own column. Export the bill in USD.")
        if any(name.endswith(("tokens", "requests", "model_version")) for name in names):
            raise UserError(USAGE_EXPORT)
    raise NoHeader


def _rows(table: Table, header: list[str], columns: tuple[str | None, ...]) -> Iterator[tuple[int, str, _Charge]]:
    places = [header.index(name) if name in header else None for name in columns]
    width = 0
    for line, record in table.rows:
        amount, *rest = (_plain(record[at]) if at is not None and at < len(record) else "" for at in places)
        row = _Charge(*(cell[:MAX_ID_LENGTH] for cell in rest))
        if not _DIGIT.search(amount) and _column_name(amount) in columns:
            raise UserError(f"line {line}: a second header, which could double a day. Import each file apart.")
        if _is_not_data(amount, row, record):
            continue
        # Some programs end each row with a separator, but a row wider than the first has a cell that split.
        width = width or max(len(header), len(record))
        if len(record) > width or "".join(record[len(header) :]).strip():
            raise UserError(
                f"line {line}: more cells than the header, perhaps from a {table.separator!r} outside quotes."
                " Export the bill again."
            )
        yield line, amount, row


def _is_not_data(amount: str, row: _Charge, record: list[str]) -> bool:
    """A blank row, a row of units, or a total, which would double what it sums."""
    if _DIGIT.search(row.start + row.start_iso):
        return bool(_TOTAL.fullmatch(row.model or row.item))
    return not _DIGIT.search(amount) or any(_TOTAL.fullmatch(cell.strip()) for cell in record)


def _days(first_lines: dict[_Charge, int], order: str | None) -> list[Day]:
    def read(starts: list[str]) -> list[Day]:
        column = _Column(
            lambda cell: {name: date for name, date in cells.dates(cell).items() if order in (None, name)},
            f"a date{f' in the order {order}' if order else ''}. Write dates as YYYY-MM-DD",
            "the day or the month may come first. Say which with --date-order dmy or --date-order mdy",
        )
        lines: dict[str, int] = {}
        for start, line in zip(starts, first_lines.values(), strict=True):
            lines.setdefault(start, line)
        moments = {start: column.read(start, line) for start, line in lines.items()}
        days = {}
        for start, line in lines.items():
            moment = moments[start][column.convention()]
            with _on_line(line):
                days[start] = billing_day(moment)
        return [days[start] for start in starts]

    # A spreadsheet may round Unix seconds to 1.79E+09, and then the same time in words is all that is left.
    if any(row.start_iso for row in first_lines):
        with suppress(UserError):
            return read([row.start for row in first_lines])
        return read([row.start_iso for row in first_lines])
    return read([row.start for row in first_lines])


def _column_name(cell: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", _plain(cell).lower()))


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip()


@contextmanager
def _on_line(line: int) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"line {line}: {error}") from None
