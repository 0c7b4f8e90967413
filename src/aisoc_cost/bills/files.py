"""Bills from files. What a file holds decides how it is read, whatever its name."""

import re
from pathlib import Path

from aisoc_cost.bills.pages import read_pages
from aisoc_cost.bills.sheets import read_sheet
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.bills import Bill

MAX_CHARACTERS = 100_000_000


def read_file(path: Path, date_order: str | None = None) -> list[Bill]:
    try:
        # Dates and amounts are ASCII, so a name in a spreadsheet's own code page need not stop the import.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return _read(file.read(MAX_CHARACTERS + 1), date_order)
    except OSError as error:
        raise UserError(f"{str(path)!r} cannot be read: {error.strerror}.") from None
    except UserError as error:
        raise UserError(f"{str(path)!r}: {error}") from None


def _read(text: str, date_order: str | None) -> list[Bill]:
    if len(text) > MAX_CHARACTERS:
        raise UserError("it is over 100 MB. Export fewer days at a time.")
    if re.match(r"\s*(\{|\[\s*[{\]])", text):
        bills = [bill for page in read_pages(text) for bill in page.bills()]
    else:
        bills = read_sheet(text, date_order) if text.strip() else []
    if not bills:
        raise UserError("it covers no day. Export the bill again, for days that had spend.")
    return bills
