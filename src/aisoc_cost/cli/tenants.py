"""`tenants`, `sign-in` and `audit`: the operator's commands."""

from typing import Annotated

import typer

from aisoc_cost.admin import tenants, terms
from aisoc_cost.cli.common import CurrentSettings, Days, InTenantOrAll, Operator, OperatorOfExisting, print_table
from aisoc_cost.cli.dependencies import Depends
from aisoc_cost.cost.clock import written
from aisoc_cost.cost.period import check_zone
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.audit import Only, Subject
from aisoc_cost.ledger.principal import Principal

app = typer.Typer()


def _named(who: Operator, tenant: Annotated[str, typer.Argument(help="The tenant's name.")]) -> Principal:
    return who.enter(tenant)


Named = Annotated[Principal, Depends(_named)]


@app.command("list")
def list_tenants(who: Operator) -> None:
    """Show each tenant, with its time zone and terms."""
    rows = [(one.name, one.time_zone, terms.get(who.enter(one.name)) or "") for one in tenants.listed(who)]
    print_table(("Tenant", "Time zone", "Terms"), rows)


@app.command("set")
def set_tenant(
    who: Named,
    time_zone: Annotated[str | None, typer.Option(help="Whose days its reports follow, such as Europe/Berlin.")] = None,
    markup: Annotated[str | None, typer.Option(metavar="PERCENT", help="What its charges add to the cost.")] = None,
    currency: Annotated[str | None, typer.Option(metavar="CODE", help="That of its charges, such as EUR.")] = None,
    charge_estimates: Annotated[bool | None, typer.Option(help="Charge estimated calls too.")] = None,
    no_terms: Annotated[bool, typer.Option("--no-terms", help="Remove its terms.")] = False,
) -> None:
    """Set a tenant's time zone, or the terms that turn its statements into charges. What you leave out stays."""
    sets_terms = (markup, currency, charge_estimates) != (None, None, None)
    if sets_terms and no_terms:
        raise UserError("--no-terms removes the terms, so it cannot go with an option that sets them.")
    if not (sets_terms or no_terms or time_zone):
        raise UserError("Say what to set: --time-zone, --markup, --currency, --charge-estimates or --no-terms.")
    time_zone = time_zone and check_zone(time_zone)
    if sets_terms:
        typer.echo(f"The terms of {who.tenant_name} are: {terms.change(who, markup, currency, charge_estimates)}.")
    elif no_terms:
        terms.remove(who)
        typer.echo(f"{who.tenant_name} has no terms, so its open months will have no charge.")
    if time_zone:
        typer.echo(f"The time zone of {who.tenant_name} is {tenants.change(who, time_zone=time_zone).time_zone}.")


@app.command()
def rename(who: Named, name: Annotated[str, typer.Argument(help="Its new name.")]) -> None:
    """Give a tenant another name. Its keys go on working."""
    typer.echo(f"{who.tenant_name} is now {tenants.change(who, name=name).name}.")


@app.command()
def remove(who: Named) -> None:
    """Remove a tenant that has no calls, runs or bills, with its keys and settings."""
    tenants.remove(who)
    typer.echo(f"Removed {who.tenant_name}.")


def sign_in(
    who: OperatorOfExisting,
    settings: CurrentSettings,
    url: Annotated[
        str | None, typer.Option(help="The console's address.  [default: AISOC_PUBLIC_URL, or that of the last start]")
    ] = None,
) -> None:
    """Print a link that signs the operator in to the console. It works once, within an hour."""
    from aisoc_cost.admin import entry

    if url and not url.startswith(("http://", "https://")):
        raise UserError("--url must start with http:// or https://.")
    url = url or settings.public_url or entry.last_url(settings.data_dir)
    typer.echo(entry.sign_in_link(who, url))


def list_changes(
    asked: Days,
    who: InTenantOrAll,
    actor: Annotated[str | None, typer.Option(help="Part of the name of the person or key that made it.")] = None,
    text: Annotated[str | None, typer.Option(help="Part of the words of the change.")] = None,
    subject: Annotated[Subject | None, typer.Option(help="Only changes to such a thing.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many entries.")] = 100,
) -> None:
    """Show who changed what, newest first."""
    from aisoc_cost.admin import audit

    period = asked.given(who.time_zone())
    entries = audit.history(who, Only(actor=actor, text=text, subject=subject, period=period), limit).items
    rows = [(written(entry.at), entry.tenant or "", entry.actor, entry.change) for entry in entries]
    print_table(("When", "Tenant", "Who", "What"), rows)
