"""`prices`."""

from datetime import datetime
from typing import Annotated, Any

import typer

from aisoc_cost.admin import prices, tenants
from aisoc_cost.cli.common import (
    CurrentSettings,
    Operator,
    TenantName,
    enter_unless_all,
    print_table,
    printable,
    validated,
)
from aisoc_cost.cli.dependencies import Depends
from aisoc_cost.cost import wording
from aisoc_cost.cost.usage import Unit
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.prices.own import NewPrice

app = typer.Typer()

Model = Annotated[str, typer.Argument(help="The concrete model, as provider/model. For a discount, provider/*.")]
Rate = Annotated[str | None, typer.Option(metavar="USD", help="Dollars per million tokens.")]
Since = Annotated[datetime | None, typer.Option("--from", formats=["%Y-%m-%d"], help="The price's first UTC day.")]
Tier = Annotated[str | None, typer.Option(help="For a tier other than the standard one.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")]
All = Annotated[bool, typer.Option("--all", help="For all tenants, later ones too. A tenant's own price overrides it.")]


def _owner(who: Operator, tenant: TenantName, all_tenants: All = False) -> Principal:
    return enter_unless_all(who, tenant, all_tenants)


Owner = Annotated[Principal, Depends(_owner)]


@app.command("set")
def set_price(
    model: Model,
    who: Owner,
    input: Rate = None,
    output: Rate = None,
    cache_read: Rate = None,
    cache_write: Rate = None,
    cache_write_1h: Rate = None,
    input_audio: Rate = None,
    output_audio: Rate = None,
    rate: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND=USD", help="Any other kind. A tool's fee is in dollars per thousand uses."),
    ] = None,
    unit: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND=UNIT", help=f"What a kind that we do not know is counted in: {', '.join(Unit)}."),
    ] = None,
    percent_off: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="In place of rates: a discount on a provider's whole list.")
    ] = None,
    since: Since = None,
    service_tier: Tier = None,
    dry_run: DryRun = False,
) -> None:
    """Set some of a model's rates, and estimate the calls that they cover. `none` removes a rate."""
    options = locals()

    def unless_none(given: dict[str, Any]) -> dict[str, Any]:
        return {name: None if value == "none" else value for name, value in given.items()}

    named = unless_none({name: options[name] for name in NewPrice.model_fields if options.get(name)})
    other = unless_none(dict(pair.partition("=")[::2] for pair in rate or ()))
    units = dict(pair.partition("=")[::2] for pair in unit or ())
    price = validated(NewPrice, named | {"other": other, "units": units}, other="rate", units="unit")
    outcome = prices.set_price(who, price, dry_run=dry_run)
    typer.echo(outcome.words)
    if outcome.warning:
        typer.echo(printable(outcome.warning), err=True)


@app.command("list")
def list_prices(who: Owner) -> None:
    """Show the own prices that apply in a tenant, or only those for all tenants."""
    found = prices.listed(who)
    rows = [
        (
            price.model,
            "all tenants" if price.all_tenants else who.tenant_name,
            price.since or "always",
            price.service_tier or "standard",
            price.standing.replace("_", " "),
            "; ".join(prices.rates(price.card)),
        )
        for price in found
    ]
    if not rows:
        return typer.echo("There is no own price, so the published list gives every estimate.")
    return print_table(("Model", "For", "From", "Tier", "Now", "Rates"), rows)


@app.command()
def remove(model: Model, who: Owner, since: Since = None, service_tier: Tier = None, dry_run: DryRun = False) -> None:
    """Remove a model's prices, or with --from or --service-tier only one, and estimate its calls again."""
    typer.echo(prices.remove_price(who, model, since.date() if since else None, service_tier, dry_run=dry_run).words)


@app.command()
def update(
    who: Operator,
    settings: CurrentSettings,
    url: Annotated[str | None, typer.Option(help="A mirror of genai-prices' list.")] = None,
) -> None:
    """Fetch the newest price lists, ours and the bundled gateway's, and price every tenant's unpriced calls."""
    from aisoc_cost.routing import price_lists

    mirror, problems = url or settings.price_mirror, []
    try:
        if count := price_lists.update_gateways(settings, mirror):
            typer.echo(f"The gateway's list now prices {count:,} models.")
    except UserError as error:
        problems.append(str(error))
    try:
        fetched = price_lists.update_ours(who.database, mirror)
    except UserError as error:
        raise UserError(" ".join([str(error), *problems])) from None
    typer.echo(f"The list is now {fetched.version}, with {len(fetched.cards):,} models.")
    for tenant in tenants.listed(who):
        change = prices.price_unpriced(who.enter(tenant.name))
        typer.echo(f"{printable(tenant.name)}: {wording.repriced(change.before, change.after, dry_run=False)}")
    for problem in problems:
        raise UserError(problem)
