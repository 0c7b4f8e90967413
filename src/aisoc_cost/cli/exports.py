"""`export`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from aisoc_cost.cli.common import Days, InTenant, InTenantOrAll
from aisoc_cost.cost.wording import counted
from aisoc_cost.errors import UserError
from aisoc_cost.reports.exports.calls import as_csv
from aisoc_cost.reports.exports.focus import Focus
from aisoc_cost.reports.exports.parquet import as_parquet

app = typer.Typer()


@app.command()
def calls(who: InTenant, asked: Days) -> None:
    """Every call, oldest first. An unpriced call's money cells are empty."""
    _stream(as_csv(who, asked, {}))


@app.command()
def focus(
    who: InTenant,
    asked: Days,
    estimates: Annotated[bool, typer.Option("--estimates", help="Put estimates into BilledCost too.")] = False,
) -> None:
    """FOCUS 1.2 rows of the measured calls. The counts of those left out go to standard error."""
    _stream(rows := Focus(who, asked, with_estimates=estimates))
    for sentence in rows.left_out:
        typer.echo(sentence, err=True)


@app.command()
def parquet(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="It gets a folder for each tenant.")], who: InTenantOrAll
) -> None:
    """A Parquet file for each UTC day, for a warehouse. Run again, it writes only the days that have changed."""
    done = as_parquet(who, folder)
    typer.echo(f"Wrote {counted(len(done.written), 'file')} in {folder}. {done.unchanged:,} had not changed.")
    if done.behind:
        raise UserError(
            f"{', '.join(map(str, done.behind))}: this file does not match the ledger, and its day has been pruned."
            " The file is kept for its calls. Move it away and export again, to get the day's true sums in its place."
        )


def _stream(pieces: Iterable[str]) -> None:
    for piece in pieces:
        sys.stdout.buffer.write(piece.encode())
    sys.stdout.buffer.flush()
