"""`keys`."""

from typing import Annotated

import typer

from aisoc_cost.cli.common import (
    DataDir,
    OnlyTenant,
    TenantName,
    open_ledger,
    print_table,
    printable,
    sole_tenant,
    validated,
)
from aisoc_cost.cost.clock import written
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import Scope

app = typer.Typer()

KeyId = Annotated[str, typer.Argument(help="The key's id, or the key.")]
Name = Annotated[str | None, typer.Option(help="What to call the key in reports.")]
User = Annotated[str | None, typer.Option(help="The user of all of its calls.")]
Tags = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A tag on all of its calls.")]
Models = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="It may call only such models.")]
Scopes = Annotated[
    list[str] | None,
    typer.Option(help="call, ingest, own, read, admin or gateway.  [default: call, ingest, and own or read]"),
]
Expires = Annotated[str | None, typer.Option(metavar="DAY", help="Its last day, such as 2027-06-30.")]


@app.command()
def create(
    tenant: TenantName,
    operator: Annotated[bool, typer.Option("--operator", help="A key over all tenants, which makes no calls.")] = False,
    scope: Scopes = None,
    name: Name = None,
    user: User = None,
    tag: Tags = None,
    model: Models = None,
    expires: Expires = None,
    subscription: Annotated[bool, typer.Option("--subscription", help="A monthly plan covers its calls.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Print a new key, and make its tenant if need be. The key cannot be shown again."""
    from aisoc_cost.admin import keys

    if operator and (tenant or scope):
        raise UserError("An operator key is for every tenant, so --operator takes no --tenant or --scope.")
    labels = keys.KeyLabels.typed(name, user, tag, model, expires)
    labels.subscription = subscription
    scopes = [Scope.OPERATOR] if operator else _scopes(scope) or keys.default_scopes(labels)
    who = open_ledger(data_dir)
    if operator:
        made = keys.create(who, labels, scopes)
    else:
        made = keys.create_with_tenant(who, tenant or sole_tenant(who), labels, scopes)
    typer.echo(made.secret)


@app.command("set")
def relabel(
    key_id: KeyId,
    scope: Annotated[list[str] | None, typer.Option(help="Repeat it for each scope that the key is to have.")] = None,
    name: Name = None,
    user: User = None,
    tag: Tags = None,
    model: Models = None,
    expires: Expires = None,
    data_dir: DataDir = None,
) -> None:
    """Replace some of a key's labels, its models, its scopes or its last day. An empty value removes them."""
    from aisoc_cost.admin import keys

    labels = keys.KeyLabels.typed(name, user, tag, model, expires)
    if not labels.model_fields_set and not scope:
        raise UserError("Give at least one of --scope, --name, --user, --tag, --model and --expires.")
    key = keys.relabel(open_ledger(data_dir), key_id, labels, _scopes(scope) or None)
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
            " ".join(sorted(key.scopes)) + " (subscription)" * key.subscription,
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


def _scopes(names: list[str] | None) -> list[Scope]:
    from aisoc_cost.admin.keys import ALLOWS

    for unknown in set(names or ()) - set(ALLOWS):
        raise UserError(f"{unknown!r} is not a scope. Repeat --scope for each of: {', '.join(ALLOWS)}.")
    return [Scope(name) for name in names or ()]
