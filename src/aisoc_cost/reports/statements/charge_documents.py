"""A charge as a document for people, and as CSV for an accounts system."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import groupby

from aisoc_cost.cost import wording
from aisoc_cost.cost.dimensions import dimension_name, dimension_title
from aisoc_cost.cost.terms import Rates
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports.exports import document, sheets
from aisoc_cost.reports.exports.sheets import text_cell
from aisoc_cost.reports.statements import charges
from aisoc_cost.reports.statements.charges import Charge, ChargeLine
from aisoc_cost.reports.statements.documents import PDF_LINES, File, FileKind, file_name
from aisoc_cost.reports.statements.months import month_title

_CSV_COLUMNS = (
    *("operator", "tenant", "month", "status", "kind", "state", "of_month", "dimension", "value", "description"),
    *("call_count", "currency", "amount", "amount_apart"),
)


def file(who: Principal, month: str, dimension: str, kind: FileKind, rates: Rates, operator_name: str | None) -> File:
    found = charges.read(who, month, dimension, PDF_LINES if kind == "pdf" else None, rates, operator_name)
    if kind == "pdf":
        content = document.pdf(as_document(found))
    else:
        content = sheets.lines([_CSV_COLUMNS, *_csv_rows(found)]).encode()
    return File(file_name("charge" if found.closed_at else "draft-charge", who, found.month, kind), content)


def as_document(found: Charge) -> document.Document:
    parts = groupby(found.lines, lambda line: (line.month, line.state))
    sections = [_section(found, list(lines)) for _, lines in parts]
    notes = []
    if len(sections) > 1:
        rows = [[section.title, *section.total[1:]] for section in sections]
        total = ["Amount due", "", wording.charge(found.amount_due, found.currency)]
        sections.insert(0, document.Section("Summary", ["Part", "Calls", "Amount"], rows, 0, "", 1, total))
    if found.apart:
        sections.append(_apart(found))
        notes.append("Some changes to earlier months are shown apart, and are not in this amount.")
    if found.left_out:
        notes.append(f"Not charged: {'; '.join(one.words for one in found.left_out)}.")
    status = f"Issued on {found.closed_at:%Y-%m-%d}" if found.closed_at else "A draft: the month is still open"
    return document.Document(
        f"{'Charge' if found.closed_at else 'Draft charge'} for {found.tenant}, {month_title(found.month)}",
        sections,
        subtitle=f"LLM calls, {found.period.label} ({found.period.time_zone}). {status}.",
        answer=f"Amount due: {wording.charge(found.amount_due, found.currency)}",
        notes=[*notes, "Tax is not included."],
        sender=found.operator,
    )


def _section(found: Charge, lines: list[ChargeLine]) -> document.Section:
    """The lines of one month and state."""
    is_change, is_estimate = lines[0].kind == "adjustment", lines[0].state == "estimated"

    def row(label: str, calls: int, amount: str | Decimal) -> list[str]:
        return [label, f"{calls:+,}" if is_change else f"{calls:,}", wording.charge(amount, found.currency)]

    if is_change:
        title = f"Changes to the {'estimates' if is_estimate else 'calls'} of {month_title(lines[0].month)}"
    else:
        title = f"{'Estimates' if is_estimate else 'Calls'} by {dimension_name(found.group_by)}"
    remarks = ["These are late calls and new prices, charged as that month was."] * is_change
    remarks += ["These amounts rest on estimates from the calls' usage."] * is_estimate
    return document.Section(
        title=title,
        header=[dimension_title(found.group_by), "Calls", "Amount"],
        rows=[row(line.label, line.call_count, line.amount) for line in lines],
        total=row(
            "Total", sum(line.call_count for line in lines), sum((Decimal(one.amount) for one in lines), Decimal())
        ),
        remark=" ".join(remarks),
        wide_column=0,
        numbers_from=1,
    )


def _apart(found: Charge) -> document.Section:
    rows = [
        [
            month_title(one.month) + (", estimates" if one.state == "estimated" else ""),
            f"{one.call_count:+,}",
            wording.charge(one.amount, one.currency) if one.amount and one.currency else "not charged",
        ]
        for one in found.apart
    ]
    remark = "These are changes to months that were charged in another currency, or were not charged."
    return document.Section("Shown apart", ["Month", "Calls", "Amount"], rows, 0, remark, numbers_from=1)


def _csv_rows(found: Charge) -> Iterator[tuple[object, ...]]:
    """Only what is due is under `amount`, so a plain sum of that column is the amount due."""
    head = (text_cell(found.operator), text_cell(found.tenant), found.month, "closed" if found.closed_at else "draft")
    for line in found.lines:
        labels = map(text_cell, (found.group_by, (line.by or {}).get(found.group_by), line.label))
        yield *head, line.kind, line.state, line.month, *labels, line.call_count, found.currency, line.amount, None
    for one in found.apart:
        yield *head, "apart", one.state, one.month, None, None, None, one.call_count, one.currency, None, one.amount
    for left in found.left_out:
        yield *head, "left_out", left.reason, None, None, None, left.words, left.call_count, None, None, None
