"""`statement`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from aisoc_cost.admin import month_end
from aisoc_cost.admin.month_end import MonthEnd
from aisoc_cost.cli.common import (
    AsJson,
    CurrentSettings,
    InTenant,
    Operator,
    TenantName,
    enter_unless_all,
    print_json,
    print_table,
    printable,
)
from aisoc_cost.cli.dependencies import Depends
from aisoc_cost.cost import wording
from aisoc_cost.cost.dimensions import check_dimension
from aisoc_cost.cost.terms import parse_rates
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import UserError
from aisoc_cost.reports.exports.document import Document
from aisoc_cost.reports.statements import charge_documents, charges, documents, months
from aisoc_cost.reports.statements.documents import File, FileKind
from aisoc_cost.reports.statements.months import DEFAULT_DIMENSION, DIMENSIONS
from aisoc_cost.reports.statements.shapes import MonthStatement

Month = Annotated[str, typer.Option("--month", help="Such as 2026-12, in the tenant's time zone.")]
By = Annotated[str, typer.Option("--by", help="What the lines are by, such as user or tag:team.")]
Limit = Annotated[int, typer.Option(min=1, help="The most lines to print.")]
Rate = Annotated[list[str] | None, typer.Option("--rate", help="What one dollar buys, such as EUR=0.92. Repeat it.")]

app = typer.Typer()


@dataclass
class _Output:
    """A statement or a charge is printed as tables, unless one of these is asked for."""

    as_json: AsJson = False
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every line as CSV.")] = False
    pdf: Annotated[Path | None, typer.Option("--pdf", help="Write a PDF to this file.", readable=False)] = None

    @property
    def file_kind(self) -> FileKind | None:
        if self.as_json + self.as_csv + bool(self.pdf) > 1:
            raise UserError("Give only one of --json, --csv and --pdf.")
        return "pdf" if self.pdf else "csv" if self.as_csv else None

    def write(self, file: File) -> None:
        if self.pdf:
            with _writing(self.pdf):
                self.pdf.write_bytes(file.content)
        else:
            typer.echo(file.content, nl=False)


Output = Annotated[_Output, Depends(_Output)]


@app.command()
def show(who: InTenant, month: Month, output: Output, by: By = DEFAULT_DIMENSION, limit: Limit = 100) -> None:
    """Print a month's calls at cost, and its adjustments to earlier months."""
    if kind := output.file_kind:
        return output.write(documents.file(who, month, by, kind))
    found = months.read(who, month, by, limit)
    return print_json(MonthStatement.of(found)) if output.as_json else _print(documents.as_document(found))


@app.command()
def charge(
    who: InTenant,
    settings: CurrentSettings,
    month: Month,
    output: Output,
    by: By = DEFAULT_DIMENSION,
    limit: Limit = 100,
    rate: Rate = None,
) -> None:
    """Print a month's amount due, under the tenant's terms. Until the month is closed it is a draft."""
    rates = parse_rates(rate or ())
    if kind := output.file_kind:
        return output.write(charge_documents.file(who, month, by, kind, rates, settings.operator_name))
    found = charges.read(who, month, by, limit, rates, settings.operator_name)
    return print_json(found) if output.as_json else _print(charge_documents.as_document(found))


@app.command()
def close(
    operator: Operator,
    settings: CurrentSettings,
    tenant: TenantName,
    month: Month,
    every: Annotated[bool, typer.Option("--all", help="Close it for every tenant.")] = False,
    rate: Rate = None,
    out: Annotated[Path | None, typer.Option(help="Write each charge to this folder, as PDF and CSV.")] = None,
    by: By = DEFAULT_DIMENSION,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the month, and close nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Keep a past month's figures, terms and exchange rates for good. Later changes to it become adjustments."""
    check_dimension(by, DIMENSIONS)
    who, rates = enter_unless_all(operator, tenant, every), parse_rates(rate or ())
    found = month_end.review(who, month, rates, settings)
    _print_review(found)
    if lacking := [currency for currency in found.currencies if currency not in rates]:
        options = " ".join(f"--rate {currency}=RATE" for currency in lacking)
        raise UserError(f"There is no default exchange rate. Say what one dollar buys, with {options}.")
    if out:
        # A folder that cannot be made must stop the command while the month is still open.
        with _writing(out):
            out.mkdir(parents=True, exist_ok=True)
    if dry_run:
        typer.echo(printable(f"Nothing was closed. {found.obstacle or ''}").strip())
    elif found.still_open or not (every or out):
        if found.still_open and not found.obstacle and not yes and sys.stdin.isatty():
            typer.confirm(f"Close {found.month} for {printable(found.whom)}? It cannot be reopened", abort=True)
        month_end.close(who, month, rates, settings)
        typer.echo(f"Closed {found.month} for {printable(found.whom)}. Any later change to it will be an adjustment.")
    if out:
        for file in month_end.files(who, month, by, rates, settings):
            with _writing(path := out / file.name):
                path.write_bytes(file.content)
            typer.echo(f"Wrote {path}")


def _print_review(found: MonthEnd) -> None:
    has_terms = any(row.terms for row in found.rows)
    rows = []
    for row in found.rows:
        due = wording.charge(row.charge.amount_due, row.charge.currency) if row.charge else "needs a rate"
        charged = (due, _margin(row.margin_totals)) if row.margin_totals else ("no terms", "")
        rows.append((row.cost.label, "open" if row.is_open else "closed", *row.cost.cells, *charged * has_terms))
    if len(rows) > 1:
        charged = (" and ".join(found.due), _margin(found.margin_totals))
        rows.append(("Total", "", *found.cost.cells, *charged * has_terms))
    typer.echo(printable(found.answer))
    print_table(("Tenant", "Month", *documents.COLUMNS, *("Charge", "Margin") * has_terms), rows)
    if found.checks:
        checks = (printable(f"  - {check.whose}: {check.words}") for check in found.checks)
        typer.echo("\n".join(("Check first:", *checks, "")))


def _margin(totals: Totals) -> str:
    shown = wording.of_margin(totals)
    return ", ".join(filter(None, (shown.amount, shown.note)))


def _print(found: Document) -> None:
    typer.echo("\n".join(map(printable, (found.title, found.subtitle, "", found.answer, *found.notes, ""))))
    for section in found.sections:
        print_table(section.header, filter(None, [*section.rows, section.total]), printable(section.title))
        typer.echo(f"{section.remark}\n\n" if section.remark else "", nl=False)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{str(path)!r} cannot be written: {error.strerror}.") from None
