"""The rows of a CSV file or of an Excel workbook's sheets, one at a time, as text."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from itertools import chain, islice
from typing import IO, NamedTuple

from aisoc_cost.bills.lines import MAX_FILE_BYTES
from aisoc_cost.errors import UserError

HEADER_WITHIN_ROWS = 50
_MAX_ROW_CHARACTERS = 100_000
_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS = 1_048_576, 100
# Of a workbook, only the sheets are read as a stream.
_MAX_BESIDE_SHEETS_BYTES = 10_000_000


class Table(NamedTuple):
    rows: Iterator[tuple[int, list[str]]]
    """Each with its line's number."""
    separator: str


def of_csv(file: IO[bytes]) -> Table:
    # Dates and amounts are ASCII, so a name in a spreadsheet's own code page need not stop the import.
    text = io.TextIOWrapper(file, encoding="utf-8", errors="replace")
    lines = iter(lambda: text.readline(_MAX_ROW_CHARACTERS + 1), "")
    top = list(islice(lines, HEADER_WITHIN_ROWS))
    choices = [(line, mark) for line in top if _may_be_header(line) for mark in ",;\t|"]
    if not choices:
        return Table(iter(()), ",")
    _, separator = max(choices, key=lambda choice: choice[0].count(choice[1]))
    start = next(number for number, line in enumerate(top) if _may_be_header(line))
    return Table(_records(chain(top[start:], lines), start, separator), separator)


def _may_be_header(line: str) -> bool:
    letters = "".join(filter(str.isalpha, line.lower()))
    return any(name in letters and name != letters for name in ("starttime", "usagedateutc"))


def _records(lines: Iterator[str], skipped: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    size, last, width = 0, "", 0

    def measured() -> Iterator[str]:
        nonlocal size, last
        for last in lines:
            if (size := size + len(last)) > _MAX_ROW_CHARACTERS:
                raise csv.Error(f"a row of over {_MAX_ROW_CHARACTERS:,} characters, perhaps from an unclosed quote")
            yield last

    reader = csv.reader(measured(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for record in reader:
            size, width = 0, width or len(record)
            if len(record) < width and not last.endswith("\n") and any(map(str.isdigit, record[0])):
                raise csv.Error("the file ends in the middle of a row")
            yield skipped + reader.line_num, record
    except csv.Error as error:
        raise UserError(f"line {skipped + reader.line_num}: {error}. Export the bill again.") from None


def of_workbook(file: IO[bytes]) -> Iterator[Table]:
    import openpyxl  # Slow to import, and seldom needed.

    with _refusing_damaged():
        parts = zipfile.ZipFile(file).infolist()
        beside_sheets = sum(part.file_size for part in parts if not part.filename.startswith("xl/worksheets/"))
        if sum(part.file_size for part in parts) > MAX_FILE_BYTES or beside_sheets > _MAX_BESIDE_SHEETS_BYTES:
            raise UserError("it unpacks to over 100 MB, or to over 10 MB beside its sheets. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    for sheet in book.worksheets:
        # The size that a sheet states can be wrong, which would drop rows.
        yield Table(_cells(sheet.iter_rows(1, _MAX_SHEET_ROWS, 1, _MAX_SHEET_COLUMNS, values_only=True)), ",")


def _cells(rows: Iterator[tuple[object, ...]]) -> Iterator[tuple[int, list[str]]]:
    with _refusing_damaged():
        for number, row in enumerate(rows, 1):
            if row.count(None) < len(row):
                yield number, ["" if value is None else _text(value) for value in row]


def _text(value: object) -> str:
    if isinstance(value, float):
        # With four decimals or more, the point cannot be taken for a thousands mark.
        return f"{value:.0f}" if value.is_integer() else f"{Decimal(repr(value)):.12f}"
    return value.isoformat() if isinstance(value, date) else str(value)


@contextmanager
def _refusing_damaged() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception:  # openpyxl names no error of its own for a damaged workbook.
        raise UserError("it is a zip file, but no whole Excel workbook. Save it again as .xlsx or as CSV.") from None
