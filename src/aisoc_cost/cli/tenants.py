"""`tenants`, `sign-in` and `audit`: the operator's commands."""

from typing import Annotated

import typer

from aisoc_cost.cli.common import DataDir, OnlyTenant, open_ledger, print_table
from aisoc_cost.cost.clock import written
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.database import Database
from aisoc_cost.settings import Settings

app = typer.Typer()


@app.command("list")
def list_tenants(data_dir: DataDir = None) -> None:
    """Show each tenant and its time zone."""
    from aisoc_cost.admin import tenants

    found = tenants.listed(open_ledger(data_dir))
    print_table(("Tenant", "Time zone"), [(tenant.name, tenant.time_zone) for tenant in found])


@app.command("set")
def set_tenant(
    tenant: Annotated[str, typer.Argument(help="The tenant's name.")],
    time_zone: Annotated[str, typer.Option(help="Such as Europe/Berlin.")],
    data_dir: DataDir = None,
) -> None:
    """Set the time zone whose days and months a tenant's reports follow."""
    from aisoc_cost.admin.tenants import set_time_zone

    set_time_zone(open_ledger(data_dir, tenant), time_zone)
    typer.echo(f"The time zone of {tenant} is {time_zone}.")


def sign_in(
    url: Annotated[
        str | None, typer.Option(help="The console's address.  [default: AISOC_PUBLIC_URL, or that of the last start]")
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Print a link that signs the operator in to the console. It works once, within an hour."""
    from aisoc_cost.admin import entry

    if url and not url.startswith(("http://", "https://")):
        raise UserError("--url must start with http:// or https://.")
    settings = Settings.load(data_dir=data_dir)
    # In a mistyped folder, a new ledger would give a link that no server knows.
    Database.existing(settings).close()
    url = url or settings.public_url or entry.last_url(settings.data_dir)
    typer.echo(entry.sign_in_link(open_ledger(data_dir), url))


def list_changes(
    tenant: OnlyTenant = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many entries.")] = 100,
    data_dir: DataDir = None,
) -> None:
    """Show who changed what, newest first."""
    from aisoc_cost.admin import audit

    entries = audit.history(open_ledger(data_dir, tenant), limit).items
    rows = [(written(entry.at), entry.tenant or "", entry.actor, entry.change) for entry in entries]
    print_table(("When", "Tenant", "Who", "What"), rows)
