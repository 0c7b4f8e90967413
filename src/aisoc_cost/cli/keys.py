"""`keys`."""

from typing import Annotated

import typer

from aisoc_cost.cli.common import DataDir, OnlyTenant, open_ledger, print_table, printable, validated
from aisoc_cost.cost.clock import written
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import DEFAULT_SCOPES, Scope

app = typer.Typer()

KeyId = Annotated[str, typer.Argument(help="The key's id, or the key.")]
Name = Annotated[str | None, typer.Option(help="What to call the key in reports.")]
User = Annotated[str | None, typer.Option(help="The user of all of its calls.")]
Tags = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A tag on all of its calls.")]
Models = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="It may call only such models.")]
Expires = Annotated[str | None, typer.Option(metavar="DAY", help="Its last day, such as 2027-06-30.")]


@app.command()
def create(
    tenant: Annotated[str | None, typer.Option(help="The tenant's name.")] = None,
    operator: Annotated[bool, typer.Option("--operator", help="A key over all tenants, which makes no calls.")] = False,
    scope: Annotated[
        list[str] | None, typer.Option(help="call, ingest, read, admin or gateway.  [default: the first three]")
    ] = None,
    name: Name = None,
    user: User = None,
    tag: Tags = None,
    model: Models = None,
    expires: Expires = None,
    data_dir: DataDir = None,
) -> None:
    """Print a new key, and make its tenant if need be. The key cannot be shown again."""
    from aisoc_cost.admin import keys

    if operator == (tenant is not None) or (operator and scope):
        raise UserError("Give either --tenant, with any --scope, or --operator.")
    for unknown in set(scope or ()) - set(keys.ALLOWS):
        raise UserError(f"{unknown!r} is not a scope. Repeat --scope for each of: {', '.join(keys.ALLOWS)}.")
    scopes = [Scope.OPERATOR] if operator else [Scope(one) for one in scope or DEFAULT_SCOPES]
    labels = keys.KeyLabels.typed(name, user, tag, model, expires)
    who = open_ledger(data_dir)
    made = keys.create(who, labels, scopes) if tenant is None else keys.create_with_tenant(who, tenant, labels, scopes)
    typer.echo(made.secret)


@app.command("set")
def relabel(
    key_id: KeyId,
    name: Name = None,
    user: User = None,
    tag: Tags = None,
    model: Models = None,
    expires: Expires = None,
    data_dir: DataDir = None,
) -> None:
    """Replace some of a key's labels, its models or its last day. An empty value removes them."""
    from aisoc_cost.admin import keys

    labels = keys.KeyLabels.typed(name, user, tag, model, expires)
    if not labels.model_fields_set:
        raise UserError("Give at least one of --name, --user, --tag, --model and --expires.")
    key = keys.relabel(open_ledger(data_dir), key_id, labels)
    typer.echo(printable(f"Key {key.title} has {keys.described(key)}."))


@app.command()
def rotate(
    key_id: KeyId,
    grace: Annotated[str, typer.Option(help="How long the old secret goes on working, such as 1h.")] = "0",
    data_dir: DataDir = None,
) -> None:
    """Print a new secret for a key. Its labels, budgets and history stay."""
    from aisoc_cost.admin import keys

    rotation = validated(keys.Rotation, {"grace_seconds": grace}, grace_seconds="grace")
    typer.echo(keys.rotate(open_ledger(data_dir), key_id, rotation).secret)


@app.command("list")
def list_keys(tenant: OnlyTenant = None, data_dir: DataDir = None) -> None:
    """Show each key's id, tenant, scopes and labels, and when it was last used."""
    from aisoc_cost.admin import keys

    rows = [
        (
            key.id,
            key.tenant_name or "(all)",
            " ".join(sorted(key.scopes)),
            written(key.created_at),
            "live" if key.is_live else "revoked" if key.revoked_at else "expired",
            written(key.used_at) if key.used_at else "",
            key.name or "",
            key.user or "",
            ", ".join(key.tag_pairs),
            ", ".join(key.models),
            key.expires or "",
        )
        for key in keys.listed(open_ledger(data_dir, tenant))
    ]
    header = ("Id", "Tenant", "Scopes", "Made", "State", "Last used", "Name", "User", "Tags", "Models", "Last day")
    print_table(header, rows)


@app.command()
def revoke(key_id: KeyId, data_dir: DataDir = None) -> None:
    """Stop a key, and the browser sessions made with it, within two seconds."""
    from aisoc_cost.admin import keys

    key = keys.revoke(open_ledger(data_dir), key_id)
    typer.echo(printable(f"Revoked key {key.id} of {keys.owner(key)}."))
