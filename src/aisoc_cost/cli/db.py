"""`db`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from aisoc_cost.admin import tenants
from aisoc_cost.cli.common import CurrentSettings, OnlyTenant, OperatorOfExisting, print_table
from aisoc_cost.cost import clock, wording
from aisoc_cost.errors import UserError
from aisoc_cost.folders import try_lock
from aisoc_cost.ledger.database import SERVER_LOCK, Database
from aisoc_cost.ledger.upkeep import copies, drift, pruning

# A call that began before midnight may still be running, or its callback be on the way.
FEWEST_DAYS_KEPT = 2

app = typer.Typer()


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="A new file.")], settings: CurrentSettings) -> None:
    """Write a SQLite ledger to one file. The server may be running."""
    if settings.database_url:
        raise UserError("AISOC_DATABASE_URL is set, so the ledger is in PostgreSQL. Back it up with pg_dump.")
    copies.to_file(Database.existing(settings), file)
    typer.echo(f"Backed up the ledger to {file} ({file.stat().st_size:,} bytes).")


@app.command()
def copy(
    settings: CurrentSettings,
    url: Annotated[str | None, typer.Argument(help="An empty database.  [default: AISOC_DATABASE_URL]")] = None,
) -> None:
    """Copy the SQLite ledger in the data folder to PostgreSQL, keys and budgets included."""
    url = url or settings.database_url
    if not url:
        raise UserError("Say where to copy to: give a postgresql:// URL, or set AISOC_DATABASE_URL.")
    target, source = Database(url), Database.existing(settings.model_copy(update={"database_url": None}))
    source.migrate()
    if not (lock := try_lock(settings.data_dir / SERVER_LOCK)):
        raise UserError("A server is using the SQLite ledger, and its next calls would stay behind. Stop it first.")
    with lock:
        copied = copies.to_postgres(source, target)
    typer.echo(f"Copied {sum(copied.values()):,} rows, {copied['calls']:,} of them calls.")


@app.command()
def verify(who: OperatorOfExisting, tenant: OnlyTenant = None) -> None:
    """Check every stored total against the rows that it sums. Exits with 1 if any differs."""
    database, chosen = who.database, tenants.listed(who.enter(tenant))
    if wrong := [(one.name, *found) for one in chosen for found in drift.find(database, one.id).items()]:
        print_table(("Tenant", "Table", "Wrong rows"), wrong)
        raise UserError("Some totals do not match their rows. `aisoc-cost db rebuild` puts them right.")
    typer.echo("Every total matches its rows.")


@app.command()
def rebuild(who: OperatorOfExisting, tenant: OnlyTenant = None) -> None:
    """Sum the rows again, and put right each total that differs. The server may be running."""
    database, chosen = who.database, tenants.listed(who.enter(tenant))
    with database.upkeep():
        repaired = [(one.name, *found) for one in chosen for found in drift.repair(database, one.id).items()]
    if repaired:
        print_table(("Tenant", "Table", "Rows put right"), repaired)
    else:
        typer.echo("Every total matched its rows, so nothing was changed.")


@app.command()
def prune(
    who: OperatorOfExisting,
    before: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The first UTC day to keep.")] = None,
    keep_days: Annotated[int | None, typer.Option(max=36_500, help="UTC days to keep, today included.")] = None,
    tenant: OnlyTenant = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the rows, and change nothing.")] = False,
) -> None:
    """Delete the call rows of old days, for good. Their totals stay, and those days take no more changes."""
    today = clock.today()
    if before is not None and keep_days is None:
        first = clock.to_day(before.date())
    elif keep_days is not None and before is None:
        first = today + 1 - keep_days
    else:
        raise UserError("Say what to keep with one of --keep-days 90 and --before 2026-01-01.")
    if today + 1 - first < FEWEST_DAYS_KEPT:
        raise UserError(f"Today's and yesterday's calls may still be settling. Keep at least {FEWEST_DAYS_KEPT} days.")
    database, chosen = who.database, tenants.listed(who.enter(tenant))
    with database.upkeep():
        rows = sum(
            pruning.count(database, one.id, first) if dry_run else pruning.prune(database, one, first) for one in chosen
        )
    done = "Would delete" if dry_run else "Deleted"
    typer.echo(f"{done} {wording.counted(rows, 'call row')} from before {clock.to_date(first)}. The totals stay.")
