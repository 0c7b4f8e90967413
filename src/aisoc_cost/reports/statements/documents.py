"""A statement as tables, for the page, the command, the PDF and the CSV. Each state has its own columns."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple
from urllib.parse import quote

from aisoc_cost.cost import wording
from aisoc_cost.cost.dimensions import dimension_name, dimension_title
from aisoc_cost.cost.period import Period, local_date
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports.exports import document, sheets
from aisoc_cost.reports.statements import months
from aisoc_cost.reports.statements.months import Line, Section, Statement, month_title

PDF_LINES = 1_000
COLUMNS = ("Measured", "Calls", "Estimated", "Calls", "Not measured")
AT_COST = "Amounts are in US dollars, at cost. Estimates are not billed amounts, and are never added to measured money."
_CSV_COLUMNS = (
    *("tenant", "month", "status", "kind", "of_month", "dimension", "value", "name"),
    *sheets.MONEY_COLUMNS,
    *("input_tokens", "output_tokens"),
)

FileKind = Literal["pdf", "csv"]


class File(NamedTuple):
    name: str
    content: bytes


class Row(NamedTuple):
    label: str
    totals: Totals
    kind: Literal["sum", "change", "net"] = "sum"
    """A net sum includes changes, so like them it may have money and no call."""
    line: Line | None = None

    @property
    def cells(self) -> tuple[str, ...]:
        """Under `COLUMNS`."""
        cells = wording.columns(self.totals, signed=self.kind != "sum")
        if self.kind != "change":
            return tuple(cell.lstrip("+").lstrip() for cell in cells)
        measured, estimated, _ = (part.amount or wording.DASH for part in wording.changes(self.totals))
        return measured, cells[1], estimated, *cells[3:]


class Table(NamedTuple):
    title: str
    first_column: str
    rows: list[Row]
    total: Row | None = None
    remark: str = ""


def title(found: Statement) -> str:
    return f"Statement for {found.tenant_name}, {month_title(found.month.month)}"


def subtitle(found: Statement) -> str:
    closed_at = found.month.closed_at
    day = local_date(closed_at, found.month.time_zone) if closed_at else None
    status = f"Closed on {Period(day, day).label}" if day else "Open: its figures can still change"
    return f"{found.period.heading}. {status}."


def answer(found: Statement) -> str:
    month = month_title(found.month.month)
    if not found.own.count and not found.adjustments.count:
        return f"There are no calls in {month}."
    measured, _, estimated, _, _ = Row("", found.shown_total, "net").cells
    amounts = {"measured": measured, "estimated": estimated}
    spent = " and ".join(f"{amount} {state}" for state, amount in amounts.items() if amount != wording.DASH)
    return f"{month} comes to {spent or 'an unknown amount'}{', with adjustments' if found.adjustments.count else ''}."


def by_dimension(found: Statement) -> Table:
    total = Row("This month's calls" if found.adjustments.count else "Total", found.own.total)
    name = dimension_name(found.dimension)
    return Table(f"By {name}", dimension_title(found.dimension), _rows(found, found.own, "sum"), total)


def other_tables(found: Statement) -> list[Table]:
    """Those that follow the month's own lines."""
    changes, tables = found.adjustments, []
    if changes.count:
        remark = "These are late calls and new prices for months that were already closed."
        first_column = f"Month and {dimension_name(found.dimension)}"
        parts = [Row("This month's calls", found.own.total), Row("Adjustments", changes.total, "change")]
        tables.append(Table("Adjustments", first_column, _rows(found, changes, "change"), remark=remark))
        tables.append(Table("Together", "Part", parts, Row("Total", found.shown_total, "net")))
    if found.traced != Totals():
        remark = "These calls are known only from traces, which may be sampled, or paid for by subscription."
        row = Row("Not in the total", found.traced, "net" if found.traced.calls > 0 else "change")
        tables.append(Table("Traced calls", "Part", [row], remark=remark))
    return tables


def _rows(found: Statement, part: Section, kind: Literal["sum", "change"]) -> list[Row]:
    rows = []
    for line in sorted(part.lines, key=lambda line: line.value or "") if found.dimension == "day" else part.lines:
        label = found.label(line.value)
        rows.append(Row(f"{line.month}: {label}" if kind == "change" else label, line.totals, kind, line))
    others = part.count - len(part.lines)
    return rows + [Row(wording.counted(others, "other"), part.rest, kind)] * bool(others)


def as_document(found: Statement) -> document.Document:
    sections = [
        document.Section(
            title=table.title,
            header=[table.first_column, *COLUMNS],
            rows=[[row.label, *row.cells] for row in table.rows],
            total=[table.total.label, *table.total.cells] if table.total else [],
            remark=table.remark,
            wide_column=0,
            numbers_from=1,
        )
        for table in (by_dimension(found), *other_tables(found))
        if table.rows
    ]
    notes = [f"{wording.counts(found.shown_total)}.", AT_COST] if sections else []
    return document.Document(title(found), sections, subtitle=subtitle(found), answer=answer(found), notes=notes)


def file(who: Principal, month: str, dimension: str, kind: FileKind) -> File:
    found = months.read(who, month, dimension, PDF_LINES if kind == "pdf" else None)
    content = document.pdf(as_document(found)) if kind == "pdf" else _csv(found).encode()
    return File(file_name("statement", who, found.month.month, kind), content)


def file_name(what: str, who: Principal, month: str, kind: FileKind) -> str:
    """No two tenants get the same name, and none can lead out of its folder."""
    tenant = re.sub(r"[^\w. -]", lambda found: quote(found[0], safe=""), who.tenant_name)
    return f"{what}-{tenant}-{month}.{kind}"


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
