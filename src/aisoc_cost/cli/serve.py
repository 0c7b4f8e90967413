"""`up` and `gateway install`."""

import asyncio
from typing import Annotated

import typer

from aisoc_cost.cli.common import DataDir
from aisoc_cost.errors import UserError
from aisoc_cost.settings import Settings

gateway = typer.Typer()


def up(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The port to listen on.")] = 8400,
    no_gateway: Annotated[bool, typer.Option("--no-gateway", help="Do not start the bundled gateway.")] = False,
    demo: Annotated[bool, typer.Option("--demo", help="Use sample data and a built-in provider.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Start the proxy, the API, the console and the gateway."""
    from aisoc_cost.server.run import serve

    if not demo:
        return serve(Settings.load(data_dir=data_dir), host, port, bundled_gateway=not no_gateway)
    if no_gateway or data_dir:
        raise UserError("The demo uses its own gateway and a throwaway data folder. Leave out the other option.")
    from aisoc_cost.demo import run

    return run(host, port)


@gateway.command()
def install() -> None:
    """Install the gateway ahead of time. `up` does it when needed."""
    from aisoc_cost.routing.litellm.install import install

    program = asyncio.run(install(Settings.load().cache_dir, lambda line: typer.echo(line, err=True)))
    typer.echo(program)


@gateway.command()
def hook() -> None:
    """Print the hook for a LiteLLM gateway that you run yourself."""
    from aisoc_cost.routing.litellm.process import HOOKS

    typer.echo((HOOKS / "aisoc_cost_hook.py").read_text("utf-8"), nl=False)
