"""`keys`."""

from typing import Annotated

import typer

from aisoc_cost.admin import keys
from aisoc_cost.cli.common import InTenantOrAll, Operator, TenantName, print_table, printable, sole_tenant, validated
from aisoc_cost.cli.dependencies import Depends
from aisoc_cost.cost.clock import written
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import Scope

app = typer.Typer()

KeyId = Annotated[str, typer.Argument(help="The key's id, or the key.")]
Scopes = Annotated[
    list[str] | None,
    typer.Option(help="call, ingest, own, read, admin or gateway.  [default: call, ingest, and own or read]"),
]


def _labels(
    name: Annotated[str | None, typer.Option(help="What to call the key in reports.")] = None,
    user: Annotated[str | None, typer.Option(help="The user of all of its calls.")] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A tag on all of its calls.")] = None,
    model: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="It may call only such models.")] = None,
    expires: Annotated[str | None, typer.Option(metavar="DAY", help="Its last day, such as 2027-06-30.")] = None,
) -> keys.KeyLabels:
    return keys.KeyLabels.typed(name, user, tag, model, expires)


Labels = Annotated[keys.KeyLabels, Depends(_labels)]


@app.command()
def create(
    who: Operator,
    labels: Labels,
    tenant: TenantName,
    operator: Annotated[bool, typer.Option("--operator", help="A key over all tenants, which makes no calls.")] = False,
    scope: Scopes = None,
    subscription: Annotated[bool, typer.Option("--subscription", help="A monthly plan covers its calls.")] = False,
) -> None:
    """Print a new key, and make its tenant if need be. The key cannot be shown again."""
    if operator and (tenant or scope):
        raise UserError("An operator key is for every tenant, so --operator takes no --tenant or --scope.")
    labels.subscription = subscription
    scopes = [Scope.OPERATOR] if operator else _scopes(scope) or keys.default_scopes(labels)
    if operator:
        made = keys.create(who, labels, scopes)
    else:
        made = keys.create_with_tenant(who, tenant or sole_tenant(who), labels, scopes)
    typer.echo(made.secret)


@app.command("set")
def relabel(
    who: Operator,
    key_id: KeyId,
    labels: Labels,
    scope: Annotated[list[str] | None, typer.Option(help="Repeat it for each scope that the key is to have.")] = None,
) -> None:
    """Replace some of a key's labels, its models, its scopes or its last day. An empty value removes them."""
    if not labels.model_fields_set and not scope:
        raise UserError("Give at least one of --scope, --name, --user, --tag, --model and --expires.")
    key = keys.relabel(who, key_id, labels, _scopes(scope) or None)
    typer.echo(printable(f"Key {key.title} has {keys.described(key)}."))


@app.command()
def rotate(
    who: Operator,
    key_id: KeyId,
    grace: Annotated[str, typer.Option(help="How long the old secret goes on working, such as 1h.")] = "0",
) -> None:
    """Print a new secret for a key. Its labels, budgets and history stay."""
    rotation = validated(keys.Rotation, {"grace_seconds": grace}, grace_seconds="grace")
    typer.echo(keys.rotate(who, key_id, rotation).secret)


@app.command("list")
def list_keys(who: InTenantOrAll) -> None:
    """Show each key's id, tenant, scopes and labels, and when it was last used."""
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
        for key in keys.listed(who)
    ]
    header = ("Id", "Tenant", "Scopes", "Made", "State", "Last used", "Name", "User", "Tags", "Models", "Last day")
    print_table(header, rows)


@app.command()
def revoke(who: Operator, key_id: KeyId) -> None:
    """Stop a key, and the browser sessions made with it, within two seconds."""
    key = keys.revoke(who, key_id)
    typer.echo(printable(f"Revoked key {key.id} of {keys.owner(key)}."))


def _scopes(names: list[str] | None) -> list[Scope]:
    for unknown in set(names or ()) - set(keys.ALLOWS):
        raise UserError(f"{unknown!r} is not a scope. Repeat --scope for each of: {', '.join(keys.ALLOWS)}.")
    return [Scope(name) for name in names or ()]
