"""`keys`."""

from typing import Annotated

import typer

from aisoc_cost.cli.common import DataDir, TenantName, group, open_ledger, print_table
from aisoc_cost.errors import UserError

app = group("keys", "Make, list and revoke keys.")


@app.command()
def create(
    tenant: TenantName,
    scope: Annotated[
        list[str] | None, typer.Option(help="call, ingest, read, admin or gateway.  [default: the first three]")
    ] = None,
    name: Annotated[str | None, typer.Option(help="What to call the key in reports.")] = None,
    user: Annotated[str | None, typer.Option(help="The user of all of its calls.")] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A tag on all of its calls.")] = None,
    model: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="It may call only such models.")] = None,
    data_dir: DataDir = None,
) -> None:
    """Print a new key, and make its tenant if need be. The key cannot be shown again."""
    from aisoc_cost.cost.labels import parse_tags
    from aisoc_cost.ledger import keys, tenants

    for unknown in set(scope or ()) - (set(keys.Scope) - {keys.Scope.OPERATOR}):
        raise UserError(f"{unknown!r} is not a scope. Repeat --scope for each of: {', '.join(keys.Scope)}.")
    _, database = open_ledger(data_dir)
    with database.write() as db:
        scopes, tags = [keys.Scope(one) for one in scope or keys.DEFAULT_SCOPES], parse_tags(tag or ())
        key = keys.create(
            db, tenants.ensure(db, tenant).id, scopes, name=name, user=user, tags=tags, models=model or ()
        )
    typer.echo(key)


@app.command("list")
def list_keys(
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None, data_dir: DataDir = None
) -> None:
    """Show each key's id, tenant and scopes."""
    from aisoc_cost.cost.clock import written
    from aisoc_cost.ledger import keys, tenants

    _, database = open_ledger(data_dir)
    with database.read() as db:
        found = keys.listed(db, None if tenant is None else tenants.named(db, tenant).id)
    rows = [
        (
            key.id,
            key.tenant_name,
            " ".join(sorted(key.scopes)),
            written(key.created_at),
            "revoked" if key.revoked_at else "live",
        )
        for key in found
    ]
    print_table(("Id", "Tenant", "Scopes", "Made", "State"), rows)


@app.command()
def revoke(key_id: Annotated[str, typer.Argument(help="The key's id, or the key.")], data_dir: DataDir = None) -> None:
    """Stop a key, and the browser sessions made with it, within two seconds."""
    from aisoc_cost.ledger import keys

    _, database = open_ledger(data_dir)
    with database.write() as db:
        key = keys.revoke(db, key_id)
    typer.echo(f"Revoked key {key.id} of tenant {key.tenant_name}.")
