"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence

_STARTS_A_FORMULA = tuple("=+-@\t\r\n＝＋－＠")  # noqa: RUF001 - some spreadsheets take the wide forms too


def text_cell(text: str | None) -> str:
    """A caller's text, marked with an apostrophe if a spreadsheet would run it."""
    if text is None:
        return ""
    return f"'{text}" if text.startswith(_STARTS_A_FORMULA) or text.lstrip().startswith(_STARTS_A_FORMULA) else text


def lines(rows: Iterable[Sequence[object]]) -> str:
    out = io.StringIO()
    # Quoted, so that a spreadsheet which splits at semicolons or tabs cannot find a formula inside a cell.
    csv.writer(out, quoting=csv.QUOTE_ALL).writerows(rows)
    return out.getvalue()
