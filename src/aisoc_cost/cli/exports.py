"""`export`."""

import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from aisoc_cost.cli.common import DataDir, TenantName, open_ledger, period_options
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.reports.exports.calls import as_csv
from aisoc_cost.reports.exports.focus import Focus

app = typer.Typer()


@app.command()
@period_options()
def calls(tenant: TenantName, asked: PeriodRequest, data_dir: DataDir = None) -> None:
    """Every call, oldest first. An unpriced call's money cells are empty."""
    _stream(as_csv(open_ledger(data_dir, tenant), asked, {}))


@app.command()
@period_options()
def focus(
    tenant: TenantName,
    asked: PeriodRequest,
    estimates: Annotated[bool, typer.Option("--estimates", help="Put estimates into BilledCost too.")] = False,
    data_dir: DataDir = None,
) -> None:
    """FOCUS 1.2 rows of the measured calls. The counts of those left out go to standard error."""
    _stream(rows := Focus(open_ledger(data_dir, tenant), asked, with_estimates=estimates))
    for sentence in rows.left_out:
        typer.echo(sentence, err=True)


def _stream(pieces: Iterable[str]) -> None:
    for piece in pieces:
        sys.stdout.buffer.write(piece.encode())
    sys.stdout.buffer.flush()
