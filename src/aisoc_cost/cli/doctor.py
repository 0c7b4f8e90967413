"""`doctor`."""

import asyncio
from collections.abc import Iterator
from typing import Annotated

import typer

from aisoc_cost.admin import prices, tenants
from aisoc_cost.cli.common import CurrentSettings, Operator, print_table, printable
from aisoc_cost.cost import wording
from aisoc_cost.cost.fixes import fix
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.states import NotMeasured, basis
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.routing import diagnosis, pins, price_lists
from aisoc_cost.routing.litellm.gateway import Gateway
from aisoc_cost.settings import Settings


def doctor(
    operator: Operator,
    settings: CurrentSettings,
    tenant: Annotated[str | None, typer.Option(help="Count this tenant's own prices.")] = None,
) -> None:
    """Before any traffic: what each alias resolves to, which route its calls take, and which state they get."""
    pinned, gateway = pins.from_environment(), Gateway(settings)
    in_reach = tenants.listed(who := operator.enter(tenant))
    book = prices.book(who.enter(in_reach[0].name) if len(in_reach) == 1 else who, PriceBooks())
    asyncio.run(gateway.survey(lambda line: typer.echo(line, err=True)))
    found = diagnosis.of(gateway.catalog, pinned, book, SelfHosted(settings.self_hosted_models))
    found = diagnosis.without_unused_roles(who, found, pinned)
    rows: list[tuple[str, ...]] = [
        (one.alias, one.model or "unknown", one.route, one.cost.state, basis(one.cost)) for one in found
    ]
    absent = diagnosis.absent_roles(found)
    rows += [(alias, "nothing", "", "calls will fail", "it is not in the gateway's config") for alias in absent]
    if rows:
        print_table(("Alias", "Resolves to", "Through", "State", "Why"), rows)
    if not gateway.url and not gateway.is_bundled:
        typer.echo(f"{gateway.problem}\n")
    for note in diagnosis.notes(gateway.catalog):
        typer.echo(printable(note) + "\n")
    for one in found:
        if isinstance(one.cost, NotMeasured):
            remedy = fix(one.cost.reason, one.alias, one.model, tenant or "default")
            typer.echo(printable(f"{one.alias}: {wording.WHY[one.cost.reason]} {remedy.advice}"))
            for what, lines in remedy.options:
                typer.echo("\n".join([f"  {what}:", *(f"    {printable(line)}" for line in lines.splitlines())]))
            typer.echo()
    lists = price_lists.status(settings, book)
    typer.echo("\n".join(lists.ages))
    # Those that the config names come first, and then those that a wildcard serves.
    named, served = {one.model for one in found}, gateway.catalog.deployments
    models = sorted(lists.disagreements, key=lambda one: (one not in named, not served(one)[0].model))
    if models:
        more = f", and {len(models) - 10} more on the console's Prices page" if len(models) > 10 else ""
        typer.echo(f"The two lists disagree on: {printable(', '.join(models[:10]))}{more}")
    if settings.oidc_issuer:
        typer.echo("\n".join(["", *map(printable, _sign_in_notes(settings, who))]))


def _sign_in_notes(settings: Settings, who: Principal) -> Iterator[str]:
    from aisoc_cost.admin import grants, identity, people

    try:
        problems = asyncio.run(identity.Provider(settings).check())
    except UserError as error:
        problems = [str(error)]
    yield f"Company sign-in: {' '.join(problems) or f'{settings.oidc_issuer} answers, and did not refuse the client.'}"
    if settings.public_url:
        yield f"The provider must have {settings.public_url}{identity.CALLBACK} as a redirect address."
    else:
        yield f"AISOC_PUBLIC_URL is not set, so the redirect address is the browser's own with {identity.CALLBACK}."
    granted, signed_in = grants.listed(who), people.listed(who)
    if not granted:
        yield "There is no grant, so nobody gets in. Add one with `aisoc-cost access grant`."
    has_groups = any(row.groups for row in signed_in)
    if signed_in and not has_groups and any(grant.kind == "group" for grant in granted):
        yield f"Nobody has come with a group in the claim {settings.oidc_groups_claim!r}. See AISOC_OIDC_GROUPS_CLAIM."
