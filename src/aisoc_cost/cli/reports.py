"""`report` and `export`."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from aisoc_cost.cli.common import AsJson, DataDir, TenantName, WindowDays, group, open_tenant, print_table

if TYPE_CHECKING:
    from aisoc_cost.ledger.read.calls import CallFilter

app = typer.Typer()
export = group("export", "Write calls as CSV to standard output.")
app.add_typer(export)

LastDays = Annotated[int | None, typer.Option("--days", min=1, max=36_500, help="Only the last whole UTC days.")]
Month = Annotated[str | None, typer.Option(help="Only one UTC month, such as 2026-12.")]


@app.command()
def report(
    tenant: TenantName, days: WindowDays = 30, month: Month = None, as_json: AsJson = False, data_dir: DataDir = None
) -> None:
    """Print the dashboard's figures."""
    from msgspec.structs import astuple

    from aisoc_cost.cost import wording
    from aisoc_cost.ledger.read import dashboard

    window = dashboard.Window.month(month) if month else dashboard.Window.last(days)
    settings, database, owner, filer = open_tenant(data_dir, tenant)
    with database.read() as db:
        board = dashboard.read(db, owner.id, window, filer.books, settings.byok_reference_model)
    if as_json:
        from aisoc_cost.server.api.costs import CostDashboard

        return typer.echo(CostDashboard.of(board).model_dump_json(indent=2))
    overall = board.overall
    headline = {
        "Measured": wording.measured(overall.totals),
        "Estimated": wording.estimated(overall.totals),
        "Not measured": wording.unpriced(overall.totals),
        "Cost per run": wording.per_run(overall.per_run),
        "BYOK savings": wording.imputed(overall.imputed.savings_nano, overall.imputed.count),
    }
    tables = {
        f"LLM cost, {board.window.label}": (
            ("Figure", "Amount", "Basis"),
            [(name, *astuple(shown)) for name, shown in headline.items()],
        ),
        "By model": (
            ("Model", "Resolved to", "Cost", "Basis"),
            [(one.name, one.resolved_model or "", *astuple(wording.display(one.totals))) for one in board.models],
        ),
        "Top cases": (
            ("Case", "Runs", "Cost", "Basis"),
            [(case.case_id, case.runs, *astuple(wording.display(case.totals))) for case in board.cases],
        ),
        "Not measured": (
            ("Model", "Resolved to", "Calls", "Reason"),
            [(gap.model, gap.resolved_model or "", f"{gap.totals.calls:,}", gap.basis) for gap in board.gaps],
        ),
    }
    for title, (header, rows) in tables.items():
        if rows:
            print_table(header, rows, title)
    return None


@export.command()
def calls(tenant: TenantName, days: LastDays = None, month: Month = None, data_dir: DataDir = None) -> None:
    """Every call, oldest first. An unpriced call's money cells are empty."""
    from aisoc_cost.reports.exports.calls import as_csv

    opened = open_tenant(data_dir, tenant)
    _stream(as_csv(opened.database, opened.tenant.id, _only(days, month)))


@export.command()
def focus(tenant: TenantName, days: LastDays = None, month: Month = None, data_dir: DataDir = None) -> None:
    """FOCUS 1.2 rows. Unpriced calls are left out, and their count goes to standard error."""
    from aisoc_cost.cost.wording import counted
    from aisoc_cost.reports.exports.focus import Focus

    opened = open_tenant(data_dir, tenant)
    _stream(rows := Focus(opened.database, opened.tenant, _only(days, month)))
    typer.echo(f"Left out {counted(rows.left_out, 'unpriced call')}: FOCUS has no row for an unknown cost.", err=True)


def _only(days: int | None, month: str | None) -> "CallFilter":
    from aisoc_cost.ledger.read.calls import CallFilter
    from aisoc_cost.ledger.read.dashboard import Window

    if month:
        return CallFilter(Window.month(month).start, Window.month(month).end)
    return CallFilter(Window.last(days).start if days else None)


def _stream(pieces: Iterable[str]) -> None:
    for piece in pieces:
        sys.stdout.buffer.write(piece.encode())
    sys.stdout.buffer.flush()
