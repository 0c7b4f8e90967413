"""The `aisoc-cost` command. Most of a command's time goes on imports, so only the one that is run is loaded."""

import atexit
import gc
import os
import sys
from collections.abc import Collection
from importlib import import_module
from typing import Annotated

import typer

from aisoc_cost.cli.dependencies import with_dependencies
from aisoc_cost.errors import UserError

# Where each command or group of commands is, and its line in `--help`.
COMMANDS = {
    "up": ("serve.up", "Start the proxy, the API, the console and the gateway."),
    "gateway": ("serve.gateway", "The bundled LiteLLM gateway."),
    "doctor": ("doctor.doctor", "Show each alias's model, route and state."),
    "report": ("reports.report", "Show who spent what, or why it changed."),
    "savings": ("savings.savings", "Find waste, or price the same calls on another model."),
    "forecast": ("forecast.show_forecast", "Estimate this month's cost at its end."),
    "alerts": ("forecast.list_alerts", "Show the alerts that the server has raised."),
    "export": ("exports.app", "Write calls as CSV, FOCUS or Parquet."),
    "sign-in": ("tenants.sign_in", "Print a link that signs the operator in to the console."),
    "audit": ("tenants.list_changes", "Show who changed what, newest first."),
    "tenants": ("tenants.app", "List, rename and remove tenants, and set their terms."),
    "access": ("people.access", "Grant a group, a domain or an address a role."),
    "people": ("people.app", "List who has signed in, and stop someone."),
    "keys": ("keys.app", "Make, label, list and revoke keys."),
    "budget": ("budget.app", "Show and change a tenant's budgets, and its webhook."),
    "prices": ("prices.app", "Set your own prices, and update the published list."),
    "bills": ("bills.app", "Bring in what OpenAI and Anthropic billed."),
    "reconcile": ("bills.reconcile_bills", "Set the providers' bills beside the ledger."),
    "statement": ("statements.app", "A month's statement and charge, and closing it."),
    "import": ("history.app", "Bring in history from AiSOC or LiteLLM."),
    "db": ("db.app", "Back up, move, check and prune the ledger."),
}


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"aisoc-cost {version('aisoc-cost')}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def application(loaded: Collection[str]) -> typer.Typer:
    """The commands that are not `loaded` are only listed."""
    app = typer.Typer(
        help="What LLM calls cost: measured, estimated or not measured.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    for name, (place, summary) in COMMANDS.items():
        module, _, attribute = place.partition(".")
        command = getattr(import_module(f"{__name__}.{module}"), attribute) if name in loaded else lambda: None
        if isinstance(command, typer.Typer):
            for one in command.registered_commands:
                one.callback = one.callback and with_dependencies(one.callback)
            app.add_typer(command, name=name, help=summary, no_args_is_help=True)
        else:
            app.command(name, short_help=summary)(with_dependencies(command))
    return app


def main() -> None:
    # Files that the product makes are the owner's alone.
    os.umask(0o077)
    # Pydantic would search every installed package for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # What imports make lasts until the end, so searching it for garbage, now or at exit, would only take time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    app = application([word for word in sys.argv[1:] if word in COMMANDS][:1])
    try:
        app(prog_name="aisoc-cost")
    except UserError as error:
        sys.exit(f"aisoc-cost: {error}")
