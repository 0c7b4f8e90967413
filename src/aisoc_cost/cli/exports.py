"""`export`."""

import sys
from collections.abc import Iterable

import typer

from aisoc_cost.cli.common import (
    DataDir,
    Days,
    From,
    Month,
    TenantName,
    TimeZone,
    To,
    open_ledger,
    period_request,
)
from aisoc_cost.cost.wording import counted
from aisoc_cost.reports.exports.calls import as_csv
from aisoc_cost.reports.exports.focus import Focus

app = typer.Typer()


@app.command()
def calls(
    tenant: TenantName,
    days: Days = None,
    month: Month = None,
    first: From = None,
    last: To = None,
    time_zone: TimeZone = None,
    data_dir: DataDir = None,
) -> None:
    """Every call, oldest first. An unpriced call's money cells are empty."""
    who = open_ledger(data_dir, tenant)
    _stream(as_csv(who, period_request(days, month, first, last, time_zone), {}))


@app.command()
def focus(
    tenant: TenantName,
    days: Days = None,
    month: Month = None,
    first: From = None,
    last: To = None,
    time_zone: TimeZone = None,
    data_dir: DataDir = None,
) -> None:
    """FOCUS 1.2 rows. Unpriced and traced calls are left out, and their counts go to standard error."""
    who = open_ledger(data_dir, tenant)
    asked = period_request(days, month, first, last, time_zone)
    _stream(rows := Focus(who, asked))
    typer.echo(f"Left out {counted(rows.unpriced, 'unpriced call')}: FOCUS has no row for an unknown cost.", err=True)
    if rows.traced:
        typer.echo(f"Left out {counted(rows.traced, 'traced call')}: a trace is no basis for a charge.", err=True)


def _stream(pieces: Iterable[str]) -> None:
    for piece in pieces:
        sys.stdout.buffer.write(piece.encode())
    sys.stdout.buffer.flush()
