"""`db`."""

import typer

app = typer.Typer()
