"""Bills from files. What a file holds decides how it is read, whatever its name. No file is held in memory."""

import io
import re
from codecs import BOM_UTF8
from pathlib import Path
from typing import IO

from aisoc_cost.bills import tables
from aisoc_cost.bills.lines import MAX_FILE_BYTES, TOO_LARGE
from aisoc_cost.bills.pages import read_report
from aisoc_cost.bills.sheets import NoHeader, read_sheet
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.bills import Bill


def read_file(path: Path, date_order: str | None = None) -> list[Bill]:
    try:
        with path.open("rb") as file:
            return read_stream(file, str(path), date_order)
    except OSError as error:
        raise UserError(f"{str(path)!r} cannot be read: {error.strerror}.") from None


def read_stream(stream: IO[bytes], name: str, date_order: str | None = None) -> list[Bill]:
    """An export with no spend gives no bills."""
    try:
        if stream.seekable() and stream.seek(0, io.SEEK_END) - stream.seek(0) > MAX_FILE_BYTES:
            raise UserError(TOO_LARGE)
        return _read(io.BufferedReader(stream), date_order)  # type: ignore[arg-type]
    except UserError as error:
        raise UserError(f"{name!r}: {error}") from None


def _read(file: io.BufferedReader, date_order: str | None) -> list[Bill]:
    if file.peek().startswith(BOM_UTF8):
        file.read(len(BOM_UTF8))
    start = file.peek()
    if not start:
        raise UserError("it is empty, without even a header. Export the bill again.")
    if re.match(rb"\s*(\{|\[\s*[{\]])", start):
        return read_report(file).bills
    if not start.startswith(b"PK\x03\x04"):
        return read_sheet(tables.of_csv(file), date_order)
    found = []
    for table in tables.of_workbook(file):
        try:
            found.append(read_sheet(table, date_order))
        except NoHeader:
            continue
    if not found:
        raise NoHeader
    return [bill for bills in found for bill in bills]
