"""`bills` and `reconcile`."""

import typer

app = typer.Typer()
