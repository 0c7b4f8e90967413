"""`budget`."""

from typing import Annotated

import typer

from aisoc_cost.cli.common import AsJson, DataDir, Opened, TenantName, group, open_tenant, print_table
from aisoc_cost.errors import UserError

app = group("budget", "Show and change a tenant's caps.")


@app.command("set")
def set_caps(
    tenant: TenantName,
    hard_usd: Annotated[str | None, typer.Option("--hard-usd", "--hard", help="Refuse hosted calls from here.")] = None,
    soft_usd: Annotated[str | None, typer.Option("--soft-usd", "--soft", help="Warn from here.")] = None,
    run_usd: Annotated[str | None, typer.Option("--run-usd", "--run", help="The cap for a single run.")] = None,
    hard_tokens: Annotated[str | None, typer.Option(help="A cap on hosted tokens, priced or not.")] = None,
    window: Annotated[str | None, typer.Option(help="rolling, day or month.")] = None,
    window_seconds: Annotated[str | None, typer.Option(help="The length of a rolling window.")] = None,
    time_zone: Annotated[str | None, typer.Option(help="For a day or month, such as Europe/Paris.")] = None,
    unpriced: Annotated[str | None, typer.Option(help="allow or refuse hosted models with no price.")] = None,
    data_dir: DataDir = None,
) -> None:
    """Change the caps that are given, at once. `none` removes a cap."""
    options = locals()
    from pydantic import ValidationError

    from aisoc_cost.budgets import caps
    from aisoc_cost.settings import first_problem

    given = {name: options[name] for name in caps.Caps.model_fields if options[name] is not None}
    if not given:
        raise UserError("Nothing to change. Give a cap, such as --hard-usd 25.")
    try:
        changes = caps.Caps.model_validate(
            {name: None if text.lower() == "none" else text for name, text in given.items()}
        )
    except ValidationError as error:
        field, problem = first_problem(error)
        raise UserError(f"--{field.replace('_', '-')} is malformed: {problem}.") from None
    opened = open_tenant(data_dir, tenant)
    with opened.database.write() as db:
        caps.change(db, opened.tenant.id, caps.Caps.defaults(opened.settings), changes)
    _show(opened)


@app.command()
def reset(tenant: TenantName, data_dir: DataDir = None) -> None:
    """Go back to the defaults in the server's environment."""
    from aisoc_cost.budgets import caps

    opened = open_tenant(data_dir, tenant)
    with opened.database.write() as db:
        caps.reset(db, opened.tenant.id)
    _show(opened)


@app.command()
def show(tenant: TenantName, as_json: AsJson = False, data_dir: DataDir = None) -> None:
    """Show the caps, and the spend against them. Defaults are read from this shell's environment."""
    _show(open_tenant(data_dir, tenant), as_json)


def _show(opened: Opened, as_json: bool = False) -> None:
    from aisoc_cost.budgets.caps import Caps
    from aisoc_cost.budgets.standing import Report

    with opened.database.read() as db:
        report = Report.read(db, opened.tenant.id, Caps.defaults(opened.settings))
    if as_json:
        from aisoc_cost.server.api.budget import Budget

        return typer.echo(Budget.of(report).model_dump_json(indent=2))
    rows = [("State", report.state), *report.standing.caps.described, ("Refused calls", sum(report.refusals.values()))]
    print_table(("Budget", opened.tenant.name), rows)
    return typer.echo(report.message)
