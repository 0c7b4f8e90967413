"""`budget`."""

from typing import Annotated

import typer

from aisoc_cost.admin import budgets
from aisoc_cost.budgets import policy
from aisoc_cost.budgets.caps import Caps, Window
from aisoc_cost.cli.common import AsJson, InTenant, print_json, print_table, printable, validated
from aisoc_cost.cli.dependencies import Depends
from aisoc_cost.cost import clock
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.principal import Principal

app = typer.Typer()


def _covers(
    who: InTenant,
    key: Annotated[str | None, typer.Option(help="The budget for this key, by its id or name.")] = None,
    user: Annotated[str | None, typer.Option(help="The budget for this user.")] = None,
    tag: Annotated[str | None, typer.Option(help="The budget for calls with this tag, as name=value.")] = None,
    each: Annotated[str | None, typer.Option(help="The budget for each user, or each key.")] = None,
) -> str:
    return budgets.covers_of(who, key, user, tag, each)


Covers = Annotated[str, Depends(_covers)]
WhichWindow = Annotated[Window | None, typer.Option(help="Needed if there are budgets over several windows.")]


@app.command("set")
def set_caps(
    who: InTenant,
    covers: Covers,
    hard_usd: Annotated[str | None, typer.Option("--hard-usd", "--hard", help="Refuse hosted calls from here.")] = None,
    soft_usd: Annotated[str | None, typer.Option("--soft-usd", "--soft", help="Warn from here.")] = None,
    run_usd: Annotated[str | None, typer.Option("--run-usd", "--run", help="The cap for a single run.")] = None,
    hard_tokens: Annotated[str | None, typer.Option(help="A cap on hosted tokens, priced or not.")] = None,
    rpm: Annotated[str | None, typer.Option(help="The most calls in any minute.")] = None,
    tpm: Annotated[str | None, typer.Option(help="The most tokens in any minute.")] = None,
    window: Annotated[str | None, typer.Option(help="day, week, month or rolling. Each is its own budget.")] = None,
    window_seconds: Annotated[str | None, typer.Option(help="The length of a rolling window, such as 7d.")] = None,
    time_zone: Annotated[str | None, typer.Option(help="For a calendar window.  [default: the tenant's]")] = None,
    unpriced: Annotated[str | None, typer.Option(help="allow or refuse hosted models with no price.")] = None,
    expires: Annotated[str | None, typer.Option(metavar="DAY", help="Its last day, such as 2027-06-30.")] = None,
    contact: Annotated[str | None, typer.Option(help="The sentence in a refusal that says whom to ask.")] = None,
    locked: Annotated[bool | None, typer.Option("--locked/--unlocked", help="Against the tenant's admins.")] = None,
) -> None:
    """Change the caps that are given, at once. `none` removes a cap."""
    options = locals()
    given = {name: options[name] for name in Caps.model_fields if options[name] is not None}
    if not given and locked is None:
        raise UserError("Nothing to change. Give a cap, such as --hard-usd 25.")
    caps = validated(Caps, {name: None if text.lower() == "none" else text for name, text in given.items()})
    saved = budgets.save(who, covers, caps, locked)
    typer.echo(printable(saved.change))
    _show(who, *saved.id)


@app.command()
def reset(who: InTenant, covers: Covers, window: WhichWindow = None) -> None:
    """Remove a budget. The tenant's own goes back to the server's defaults, and a locked one stays locked."""
    typer.echo(printable(budgets.remove(who, covers, window).change))


@app.command()
def show(who: InTenant, covers: Covers, window: WhichWindow = None, as_json: AsJson = False) -> None:
    """Show the budgets of the tenant, or of one key, user or tag, and the spend against them."""
    if not as_json:
        several = [] if window else [budget.caps.window for budget in budgets.policy(who).of(covers)]
        for one in several or (window,):
            _show(who, covers, one)
        return
    from aisoc_cost.budgets import shapes

    if covers == policy.TENANT:
        print_json(shapes.Budget.of(budgets.check_tenant(who, window)))
    else:
        print_json(shapes.BudgetSummary.of(budgets.detail(who, covers, window).summary))


@app.command("list")
def list_budgets(who: InTenant, as_json: AsJson = False) -> None:
    """List the tenant's budgets of every kind."""
    found = budgets.listed(who)
    if as_json:
        from aisoc_cost.budgets import shapes

        return print_json(shapes.Budgets(items=list(map(shapes.BudgetSummary.of, found))))
    rows = []
    for one in found:
        caps = ", ".join(f"{name.lower()} {size}" for name, size in one.budget.caps.limits) or "none"
        locked = "yes" if one.budget.locked else "no"
        rows.append((one.budget.name, one.state, caps, one.budget.caps.label, locked, one.refusals.total()))
    return print_table(("For", "State", "Caps", "Window", "Locked", "Refused calls"), rows)


@app.command("events")
def list_events(
    who: InTenant, limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many to show.")] = 50
) -> None:
    """List caps that were crossed, and alerts. The newest come first."""
    found = budgets.history(who, limit).items
    print_table(("When", "Event", "Message"), [(clock.written(one.at), one.kind, one.message) for one in found])


@app.command("webhook")
def tenant_webhook(
    who: InTenant,
    url: Annotated[str | None, typer.Argument(help="`none` removes it, and `-` reads it from standard input.")] = None,
    test: Annotated[bool, typer.Option("--test", help="Have the running server send it an event.")] = False,
) -> None:
    """Send the tenant's events to an address of its own. With no address, show where they go."""
    url = typer.get_text_stream("stdin").readline() if url == "-" else url
    if url is not None:
        budgets.set_webhook(who, None if url.lower() == "none" else url)
    if test:
        budgets.test_webhook(who)
    webhook = budgets.webhook(who)
    host, problem = webhook.host, webhook.problem
    typer.echo(f"Events go to {f'a webhook at {host}' if host else 'AISOC_WEBHOOK_URL, if the server has one'}.")
    if test or problem:
        typer.echo(f"The last event did not get through: {problem}." if problem else "It took the test.")


def _show(who: Principal, covers: str, window: str | None) -> None:
    summary, sentences, relations, loophole = budgets.detail(who, covers, window)
    budget, notes = summary.budget, [*sentences, *relations, *filter(None, [loophole, budgets.refusing(who)])]
    rows = [("For", budget.name), ("State", summary.state), *budget.caps.described]
    rows += [("Locked", "yes" if budget.locked else "no"), ("Refused calls", f"{summary.refusals.total():,}")]
    print_table(("Budget", who.tenant_name), rows)
    typer.echo("\n".join(map(printable, notes)))
