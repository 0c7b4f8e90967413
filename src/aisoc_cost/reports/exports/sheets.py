"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from aisoc_cost.cost import wording
from aisoc_cost.cost.totals import Totals

MONEY_COLUMNS = (
    "measured_cost_usd",
    "measured_call_count",
    "estimated_cost_usd",
    "estimated_call_count",
    "unpriced_call_count",
)
# Where a cell can begin, for a spreadsheet that splits at semicolons or tabs too, and what makes it a formula.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def text_cell(text: str | None) -> str | None:
    """A caller's text, with an apostrophe wherever a spreadsheet would take what follows for a formula."""
    return _FORMULA.sub(r"\1'", text) if text and _FORMULA.search(text) else text


def money_cells(sums: Totals) -> tuple[object, ...]:
    """Under MONEY_COLUMNS. An amount that nothing stands behind is empty. An adjustment may have money and no call."""
    return (
        *(wording.exact(sums.measured_nano, sums.measured_count or sums.measured_nano), sums.measured_count),
        *(wording.exact(sums.estimated_nano, sums.estimated_count or sums.estimated_nano), sums.estimated_count),
        sums.unpriced_count,
    )


def lines(rows: Iterable[Sequence[object]]) -> str:
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue()
