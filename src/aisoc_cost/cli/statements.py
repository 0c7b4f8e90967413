"""`statement`."""

from pathlib import Path
from typing import Annotated

import typer

from aisoc_cost.cli.common import AsJson, DataDir, TenantName, open_ledger, print_json, print_table, printable
from aisoc_cost.errors import UserError
from aisoc_cost.reports.statements import documents, months
from aisoc_cost.reports.statements.shapes import MonthStatement

Month = Annotated[str, typer.Option("--month", help="Such as 2026-12, in the tenant's time zone.")]

app = typer.Typer()


@app.command()
def show(
    tenant: TenantName,
    month: Month,
    by: Annotated[str, typer.Option(help="A dimension, such as user or tag:team.")] = "model",
    limit: Annotated[int, typer.Option(min=1, help="The most lines to print.")] = 100,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every line as CSV.")] = False,
    pdf: Annotated[Path | None, typer.Option(help="Write a PDF to this file.", readable=False)] = None,
    data_dir: DataDir = None,
) -> None:
    """Print a month's calls, and its adjustments to earlier months."""
    if as_json + as_csv + bool(pdf) > 1:
        raise UserError("Give only one of --json, --csv and --pdf.")
    who = open_ledger(data_dir, tenant)
    if as_csv:
        return typer.echo(documents.file(who, month, by, "csv").content, nl=False)
    if pdf:
        try:
            pdf.write_bytes(documents.file(who, month, by, "pdf").content)
        except OSError as error:
            raise UserError(f"{str(pdf)!r} cannot be written: {error.strerror}.") from None
        return None
    with who.read() as db:
        found = months.read(db, who.tenant_id, month, by, limit)
    if as_json:
        return print_json(MonthStatement.of(found))
    typer.echo(f"{printable(documents.title(found))}\n{documents.subtitle(found)}\n")
    for title, first_column, rows, remark in documents.tables(found):
        print_table((first_column, *documents.COLUMNS), [(row.label, *row.cells) for row in rows], printable(title))
        typer.echo(f"{remark}\n\n" if remark else "", nl=False)
    return None


@app.command()
def close(tenant: TenantName, month: Month, data_dir: DataDir = None) -> None:
    """Keep a past month's figures for good. Later changes to it become adjustments."""
    who = open_ledger(data_dir, tenant)
    closed = months.close(who.database, who, who.tenant_id, month)
    typer.echo(f"Closed {closed.month}. Any later change to it will be an adjustment on the first open month after it.")
