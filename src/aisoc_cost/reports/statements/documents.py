"""A statement as tables, for the page, the command, the PDF and the CSV. Each state has its own columns."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.dimensions import dimension_name
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports.exports import document, sheets
from aisoc_cost.reports.statements import months
from aisoc_cost.reports.statements.months import Line, Section, Statement

PDF_LINES = 1_000
COLUMNS = ("Measured", "Calls", "Estimated", "Calls", "Not measured")
_CSV_COLUMNS = (
    *("tenant", "month", "status", "kind", "of_month", "dimension", "value", "name"),
    *sheets.MONEY_COLUMNS,
    *("input_tokens", "output_tokens"),
)


class File(NamedTuple):
    name: str
    media_type: str
    content: bytes


class Row(NamedTuple):
    label: str
    totals: Totals
    is_change: bool = False
    line: Line | None = None

    @property
    def cells(self) -> tuple[str, ...]:
        """Under `COLUMNS`."""
        return wording.columns(self.totals, signed=self.is_change)


class Table(NamedTuple):
    title: str
    first_column: str
    rows: list[Row]
    remark: str = ""


def tables(found: Statement) -> list[Table]:
    own, changes = found.own, found.adjustments
    total = [Row("Total", found.total)]
    if changes.count:
        total[:0] = [Row("This month's calls", own.total), Row("Adjustments", changes.total, True)]
    name = dimension_name(found.dimension)
    heading = name[0].upper() + name[1:]
    every = [
        Table("Summary", "Part", total, _remark(own.total)),
        Table(f"By {name}", heading, _rows(found, own, name, is_change=False)),
        Table(
            "Adjustments",
            f"Month and {name}",
            _rows(found, changes, name, is_change=True),
            "These are late calls and new prices for months that were already closed.",
        ),
        Table(
            "Traced calls",
            "Part",
            [Row("Not in the total", found.traced)] if found.traced != Totals() else [],
            "These calls are known only from traces, which may be sampled, or paid for by subscription.",
        ),
    ]
    return [table for table in every if table.rows]


def _remark(own: Totals) -> str:
    remark = "Amounts are in US dollars. Estimates are not billed amounts, and are never added to measured money."
    unseen = f" Neither includes this month's {wording.counted(own.unpriced_count)} with no known cost."
    return remark + unseen if own.unpriced_count else remark


def _rows(found: Statement, part: Section, name: str, *, is_change: bool) -> list[Row]:
    rows = []
    for line in sorted(part.lines, key=lambda line: line.value or "") if found.dimension == "day" else part.lines:
        label = line.value or f"No {name}"
        label = f"{found.names[label]} ({label})" if label in found.names else label
        rows.append(Row(f"{line.month}: {label}" if is_change else label, line.totals, is_change, line))
    others = part.count - len(part.lines)
    return rows + [Row(wording.counted(others, "other"), part.rest, is_change)] * bool(others)


def title(found: Statement) -> str:
    return f"Statement for {found.tenant_name}, {found.period.first:%B %Y}"


def subtitle(found: Statement) -> str:
    closed_at = found.month.closed_at
    status = f"Closed on {clock.written(closed_at)}" if closed_at else "Open: its figures can still change"
    return f"{found.period.heading}. {status}."


def file(who: Principal, month: str, dimension: str, kind: Literal["pdf", "csv"]) -> File:
    with who.read() as db:
        found = months.read(db, who.tenant_id, month, dimension, PDF_LINES if kind == "pdf" else None)
    name = f"statement-{found.tenant_name}-{found.month.month}.{kind}"
    return File(name, "application/pdf", _pdf(found)) if kind == "pdf" else File(name, "text/csv", _csv(found).encode())


def _pdf(found: Statement) -> bytes:
    sections = [
        document.Section(name, [first, *COLUMNS], [[row.label, *row.cells] for row in rows], 0, remark, numbers_from=1)
        for name, first, rows, remark in tables(found)
    ]
    return document.pdf(document.Document(title(found), sections, subtitle(found)))


def _csv(found: Statement) -> str:
    """It has no row of totals: the rows of the kinds `line` and `adjustment` add up to the total."""
    traced = [Line(found.month.month, None, found.traced)] if found.traced != Totals() else []
    kinds = {"line": found.own.lines, "adjustment": found.adjustments.lines, "traced": traced}
    return sheets.lines([_CSV_COLUMNS, *_csv_rows(found, kinds)])


def _csv_rows(found: Statement, kinds: Mapping[str, list[Line]]) -> Iterator[tuple[object, ...]]:
    month = (sheets.text_cell(found.tenant_name), found.month.month, "closed" if found.month.closed_at else "open")
    for kind, lines in kinds.items():
        for line in lines:
            sums = line.totals
            yield (
                *(*month, kind, line.month, sheets.text_cell(found.dimension), sheets.text_cell(line.value)),
                sheets.text_cell(found.names.get(line.value or "")),
                *(*sheets.money_cells(sums), sums.input_tokens, sums.output_tokens),
            )
