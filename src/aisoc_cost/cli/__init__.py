"""The `aisoc-cost` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import sys

import typer

from aisoc_cost.cli import (
    bills,
    budget,
    db,
    doctor,
    forecast,
    history,
    keys,
    prices,
    reports,
    serve,
    statements,
    tenants,
)
from aisoc_cost.errors import UserError

app = typer.Typer(
    help="What LLM calls cost: measured, estimated or not measured.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (serve, doctor, forecast, reports, tenants, keys, budget, prices, bills, statements, history, db):
    app.add_typer(module.app)


def main() -> None:
    # Files that the product makes are the owner's alone.
    os.umask(0o077)
    try:
        app(prog_name="aisoc-cost")
    except UserError as error:
        sys.exit(f"aisoc-cost: {error}")
