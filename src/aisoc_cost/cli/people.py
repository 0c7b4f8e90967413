"""`access` and `people`."""

from typing import Annotated

import typer

from aisoc_cost.admin import grants, people
from aisoc_cost.admin.grants import NewGrant
from aisoc_cost.cli.common import InTenantOrAll, Operator, enter, print_table, printable
from aisoc_cost.cli.dependencies import Depends
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.labels import parse_tags
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import NotFound, UserError
from aisoc_cost.ledger.grants import Kind, Role

access, app = typer.Typer(), typer.Typer()

GrantTenant = Annotated[str | None, typer.Option("--tenant", help="Leave it out for an operator, or the only tenant.")]
Name = Annotated[str, typer.Argument(help="Their name in the ledger, or their address.")]


def _grantee(
    group: Annotated[str | None, typer.Option(help="A group, as the identity provider names it.")] = None,
    domain: Annotated[str | None, typer.Option(help="Everyone with a verified address at this domain.")] = None,
    email: Annotated[str | None, typer.Option(help="One verified address.")] = None,
) -> tuple[Kind, str]:
    options: dict[Kind, str | None] = {"group": group, "domain": domain, "email": email}
    given = [(kind, value) for kind, value in options.items() if value is not None]
    if len(given) != 1:
        raise UserError("Say whom it is for, with one of --group, --domain and --email.")
    return given[0]


Grantee = Annotated[tuple[Kind, str], Depends(_grantee)]


@access.command()
def grant(
    who: Operator,
    grantee: Grantee,
    tenant: GrantTenant = None,
    role: Annotated[Role, typer.Option(case_sensitive=False)] = Role.MEMBER,
    tag: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A tag on the keys they make.")] = None,
    model: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Those keys call only such models.")] = None,
    ingest: Annotated[bool, typer.Option("--ingest", help="Those keys may report calls and traces too.")] = False,
) -> None:
    """Give people a role. It replaces any grant that the tenant has for the same group, domain or address."""
    kind, value = grantee
    new = NewGrant(kind=kind, value=value, role=role, tags=parse_tags(tag or ()), models=model or (), may_ingest=ingest)
    saved = grants.save(who.enter(tenant) if role is Role.OPERATOR else enter(who, tenant or ""), new)
    typer.echo(printable(f"Granted {saved.title} {grants.described(saved)}."))


@access.command()
def revoke(who: Operator, grantee: Grantee, tenant: GrantTenant = None) -> None:
    """Remove a grant. Whoever has no other loses access, and their own keys stop."""
    try:
        gone = grants.revoke(who.enter(tenant), *grantee)
    except NotFound:
        # With no tenant named, and no such grant to an operator, it is the only tenant's.
        gone = grants.revoke(enter(who, tenant or ""), *grantee)
    typer.echo(printable(f"Revoked the grant to {gone.title}."))


@access.command("list")
def list_grants(who: InTenantOrAll) -> None:
    """Show who is granted what."""
    found = grants.listed(who)
    rows = [(one.tenant_name or "(all)", one.kind, one.value, grants.described(one)) for one in found]
    print_table(("Tenant", "Kind", "For", "Gives"), rows)


@app.command("list")
def list_people(who: InTenantOrAll) -> None:
    """Show who has signed in, with their role and this month's spend."""
    rows = [
        (
            row.name,
            row.email or "",
            "disabled" if row.disabled else row.role or "no grant",
            wording.display(row.spend or Totals()),
            f"{row.allowances[0].share_used:.0%}" if row.allowances else "",
            clock.written(row.last_sign_in),
        )
        for row in people.listed(who)
    ]
    print_table(("Name", "Address", "Role", "This month", "Allowance used", "Last sign-in"), rows)


@app.command()
def disable(name: Name, who: InTenantOrAll) -> None:
    """End someone's sessions and revoke their keys, within two seconds, and keep them out."""
    typer.echo(printable(people.disable(who, name)))


@app.command()
def enable(name: Name, who: InTenantOrAll) -> None:
    """Let someone who was disabled sign in again."""
    typer.echo(printable(people.enable(who, name)))
